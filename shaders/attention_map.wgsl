// The attention weights of a batch of one sequence, for people to look at. A thread a query.
#include "shared/prelude.wgsl"
#include "shared/attention.wgsl"

// [head][query][key]
@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<f32>;

fn score_from_storage(query: Query, key: u32, at: u32) -> f32 {
    var sums = vec4f();
#for piece in range(PIECES)
    sums = add_products(sums, widen(queries[query.at + {{ piece }}u]), widen(cache[at + {{ piece }}u]));
#endfor
    return score(query, key, sum4(sums));
}

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    if me.index >= tiles[block()].y {
        return;
    }
    let tile = tiles[block()];
    let query = open_query(tile.x + me.index, me.group.x);
    let keys = query.row.{{ keys }}_count;
    let at = (query.head * params.queries + query.row.position) * keys;
    for (var key = 0u; key < keys; key++) {
        out[at + key] = 0.0;
    }

    // The first round finds the peak and the total; the second writes.
    var peak = LOWEST;
    var total = 0.0;
    for (var round = 0u; round < 2u; round++) {
        for (var index = 0u; index < span_count(tile); index++) {
            let range = span(tile, index);
            for (var key = range.x; key < range.y; key++) {
                if !sees(query, vec4u(key), range.y).x {
                    continue;
                }
                let logit = score_from_storage(query, key, key_at(query.row, query.head, key));
                if round == 0u {
                    let higher = max(peak, logit);
                    total = total * exp(peak - higher) + exp(logit - higher);
                    peak = higher;
                } else {
                    out[at + key] += exp(logit - peak) / total;
                }
            }
        }
    }
}
