// Attention for many queries, with no optional feature. A workgroup takes one head of a tile of queries.
// A thread keeps its query and its output in registers, and all threads read the same four keys at a time.
#include "shared/prelude.wgsl"
#include "shared/attention.wgsl"

@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<{{ operand }}8>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = blocks_first(invocation);
    let tile = tiles[block()];
    let leader = rows[tile.x];
    let head = me.group.x;
    let query = open_query(tile.x + min(me.index, tile.y - 1u), head);
#for piece in range(PIECES)
    let query{{ piece }} = widen(queries[query.at + {{ piece }}u]);
    var sums{{ piece }} = Eight();
#endfor
    var peak = LOWEST;
    var total = 0.0;
#if relative_values
    // The weight of the distant keys before and after the query.
    var distant = vec2f();
#endif

    for (var index = 0u; index < span_count(tile); index++) {
        let range = span(tile, index);
        for (var first = range.x; first < range.y; first += 4u) {
            let keys = min(first + vec4u(0u, 1u, 2u, 3u), vec4u(range.y - 1u));
            var logits: vec4f;
#for key in range(4)
            let at{{ key }} = key_at(leader, head, keys[{{ key }}]);
            var products{{ key }} = vec4f();
#for piece in range(PIECES)
            products{{ key }} = add_products(products{{ key }}, query{{ piece }}, widen(cache[at{{ key }} + {{ piece }}u]));
#endfor
            logits[{{ key }}] = sum4(products{{ key }});
#endfor
#if at.relative
            let before = first < leader.position;
            let far = all_distant(leader.position, tile.y, first, keys.w);
            if far {
                logits = (logits + select(query.distant.y, query.distant.x, before)) * params.scale;
            } else {
                for (var key = 0u; key < 4u; key++) {
                    logits[key] = score(query, keys[key], logits[key]);
                }
            }
#else
#for key in range(4)
            logits[{{ key }}] = score(query, keys[{{ key }}], logits[{{ key }}]);
#endfor
#endif
            let seen = sees(query, first + vec4u(0u, 1u, 2u, 3u), range.y);
            let higher = max(peak, max4(select(vec4f(LOWEST), logits, seen)));
            let keep = exp(peak - higher);
            let weights = select(vec4f(), exp(logits - higher), seen);
            peak = higher;
            total = total * keep + sum4(weights);
#for piece in range(PIECES)
            sums{{ piece }} *= keep;
#for key in range(4)
            sums{{ piece }} = add_scaled(sums{{ piece }}, weights[{{ key }}], widen(cache[at{{ key }} + value_offset() + {{ piece }}u]));
#endfor
#endfor
#if relative_values
            distant *= keep;
            if far {
                distant += select(vec2f(0.0, 1.0), vec2f(1.0, 0.0), before) * sum4(weights);
            } else {
                for (var key = 0u; key < 4u; key++) {
                    let related = relation(query, keys[key]);
#for piece in range(PIECES)
                    sums{{ piece }} = add_scaled(sums{{ piece }}, weights[key], relative_value(related, {{ piece }}u));
#endfor
                }
            }
#endif
        }
    }

    if me.index < tile.y {
#for piece in range(PIECES)
#if relative_values
        sums{{ piece }} += relative_value(0u, {{ piece }}u) * distant.x + relative_value(2u * params.reach, {{ piece }}u) * distant.y;
#endif
        out[query.at + {{ piece }}u] = to_{{ operand }}8(sums{{ piece }} * (1.0 / total));
#endfor
    }
}
