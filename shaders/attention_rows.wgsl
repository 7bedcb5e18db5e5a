// Attention for one query a sequence, as in decoding. A workgroup takes one head and one of SPLITS shares of the keys.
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

var<workgroup> weights: array<f32, THREADS>;
var<workgroup> places: array<u32, THREADS>;
var<workgroup> team_sums: array<Eight, THREADS>;

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    me = invocation;
    let split = me.group.x % params.splits;
    let query = open_query(block(), me.group.x / params.splits);
    let range = visible_keys(query.row, 0u);
    let share = (range.y - range.x + params.splits - 1u) / params.splits;
    let end = min(range.x + (split + 1u) * share, range.y);
    let team = me.index / PIECES;
    let piece = me.index % PIECES;

    var peak = LOWEST;
    var total = 0.0;
    var sums = Eight();
    for (var first = range.x + split * share; first < end; first += THREADS) {
        let key = first + me.index;
        var logit = LOWEST;
        if key < end {
            let at = key_at(query.row, query.head, key);
            places[me.index] = at + value_offset();
            logit = score_from_storage(query, key, at);
        }
        let higher = max(peak, workgroup_max(logit));
        let keep = exp(peak - higher);
        let weight = exp(logit - higher);
        peak = higher;
        total = total * keep + weight;
        sums *= keep;
        weights[me.index] = weight;
        workgroupBarrier();
        for (var index = team; index < min(THREADS, end - first) && team < TEAMS; index += TEAMS) {
            var value = widen(cache[places[index] + piece]);
#if relative_values
            value += relative_value(relation(query, first + index), piece);
#endif
            sums = add_scaled(sums, weights[index], value);
        }
        workgroupBarrier();
    }

    team_sums[me.index] = sums;
    // Only a share with no keys has a total below one.
    total = max(workgroup_sum(vec4f(total, 0.0, 0.0, 0.0)).x, 1.0);
    workgroupBarrier();
    if team == 0u {
        for (var other = 1u; other < TEAMS; other++) {
            sums += team_sums[other * PIECES + piece];
        }
#if at.log_sums
        let result = query.at / PIECES * params.splits + split;
        out[result * PIECES + piece] = sums * (1.0 / total);
        if piece == 0u {
            log_sums[result] = peak + log(total);
        }
#else
        out[query.at + piece] = to_{{ operand }}8(sums * (1.0 / total));
#endif
    }
}
