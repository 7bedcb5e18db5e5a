// Joins the shares of attention_rows.wgsl, weighting each by its sum of exponentials. A thread an eight of the output.
#include "shared/prelude.wgsl"

@group(0) @binding({{ at.shares }}) var<storage, read> shares: array<Eight>;
@group(0) @binding({{ at.log_sums }}) var<storage, read> log_sums: array<f32>;
@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<{{ operand }}8>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let eight = me.group.x * {{ THREADS }}u + me.index;
    if eight >= params.heads * params.pieces {
        return;
    }
    let at = block() * params.heads * params.pieces + eight;
    let first = at / params.pieces * params.splits;
    var peak = LOWEST;
    for (var share = first; share < first + params.splits; share++) {
        peak = max(peak, log_sums[share]);
    }
    var total = 0.0;
    var sums = Eight();
    for (var share = first; share < first + params.splits; share++) {
        let weight = exp(log_sums[share] - peak);
        total += weight;
        sums = add_scaled(sums, weight, shares[share * params.pieces + eight % params.pieces]);
    }
    out[at] = to_{{ operand }}8(sums * (1.0 / total));
}
