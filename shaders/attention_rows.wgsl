// Attention for one query a sequence, as in decoding. A workgroup takes HEADS heads that share their keys and values,
// and one of `params.splits` shares of the keys.
// It scores a block of keys, a thread each, then regroups so that PIECES threads read each value.
#include "shared/prelude.wgsl"
#include "shared/reduce.wgsl"
#include "shared/attention.wgsl"

#if at.log_sums
// With split keys: each share's result and weight, for attention_merge.wgsl.
@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<Eight>;
@group(0) @binding({{ at.log_sums }}) var<storage, read_write> log_sums: array<f32>;
#else
@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<{{ operand }}8>;
#endif

const THREADS = {{ THREADS }}u;
const TEAMS = THREADS / PIECES;

// [head][key of the block]
var<workgroup> weights: array<f32, {{ HEADS }}u * THREADS>;
var<workgroup> places: array<u32, THREADS>;
var<workgroup> team_sums: array<Eight, THREADS>;

// Joins the teams' results for one head. The whole workgroup must call it.
fn write_head(query: Query, split: u32, own_sums: Eight, own_total: f32, peak: f32) {
    team_sums[me.index] = own_sums;
    // Only a share with no keys has a total below one.
    let total = max(workgroup_sum(vec4f(own_total, 0.0, 0.0, 0.0)).x, 1.0);
    workgroupBarrier();
    if me.index < PIECES {
        var sums = own_sums;
        for (var other = 1u; other < TEAMS; other++) {
            sums += team_sums[other * PIECES + me.index];
        }
#if at.log_sums
        let result = query.at / PIECES * params.splits + split;
        out[result * PIECES + me.index] = sums * (1.0 / total);
        if me.index == 0u {
            log_sums[result] = peak + log(total);
        }
#else
        out[query.at + me.index] = to_{{ operand }}8(sums * (1.0 / total));
#endif
    }
#if HEADS > 1
    workgroupBarrier();
#endif
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    me = invocation;
    let split = me.group.x % params.splits;
    let bundle = me.group.x / params.splits;
    let first_head = bundle / params.bundles * params.group_size;
#for h in range(HEADS)
    // The last bundle of a key head may repeat its last head.
    let query{{ h }} = open_query(block(), first_head + min(bundle % params.bundles * {{ HEADS }}u + {{ h }}u, params.group_size - 1u));
    var peak{{ h }} = LOWEST;
    var total{{ h }} = 0.0;
    var sums{{ h }} = Eight();
#endfor
    let range = visible_keys(query0.row, 0u);
    let share = (range.y - range.x + params.splits - 1u) / params.splits;
    let end = min(range.x + (split + 1u) * share, range.y);
    // Spelt out for one team, so that a CPU reads the weights as scalars.
    let team = {{ "0u" if THREADS < 2 * PIECES else "me.index / PIECES" }};
    let piece = me.index % PIECES;

    for (var first = range.x + split * share; first < end; first += THREADS) {
        let key = first + me.index;
        var logits = vec4f(LOWEST);
        if key < end {
            let at = key_at(query0.row, first_head, key);
            places[me.index] = at + value_offset();
            var products: array<vec4f, {{ HEADS }}>;
#for piece in range(PIECES)
            let key{{ piece }} = widen(cache[at + {{ piece }}u]);
#for h in range(HEADS)
            products[{{ h }}] = add_products(products[{{ h }}], widen(queries[query{{ h }}.at + {{ piece }}u]), key{{ piece }});
#endfor
#endfor
#for h in range(HEADS)
            logits[{{ h }}] = score(query{{ h }}, key, sum4(products[{{ h }}]));
#endfor
        }
#for h in range(HEADS)
        {
            let higher = max(peak{{ h }}, workgroup_max(logits[{{ h }}]));
            let keep = exp(peak{{ h }} - higher);
            let weight = exp(logits[{{ h }}] - higher);
            peak{{ h }} = higher;
            total{{ h }} = total{{ h }} * keep + weight;
            sums{{ h }} *= keep;
            weights[{{ h }}u * THREADS + me.index] = weight;
        }
#endfor
        workgroupBarrier();
        for (var index = team; index < min(THREADS, end - first) && team < TEAMS; index += TEAMS) {
            var value = widen(cache[places[index] + piece]);
#if relative_values
            value += relative_value(relation(query0, first + index), piece);
#endif
#for h in range(HEADS)
            sums{{ h }} = add_scaled(sums{{ h }}, weights[{{ h }}u * THREADS + index], value);
#endfor
        }
        workgroupBarrier();
    }
#for h in range(HEADS)
    write_head(query{{ h }}, split, sums{{ h }}, total{{ h }}, peak{{ h }});
#endfor
}
