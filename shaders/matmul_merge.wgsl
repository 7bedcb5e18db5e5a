// Adds up the shares of a product whose inner dimension was split, and finishes it. A thread a four of the output.
#include "shared/prelude.wgsl"
#include "shared/epilogue.wgsl"

// [row][split][quad]
@group(0) @binding({{ at.shares }}) var<storage, read> shares: array<vec4f>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let quad = me.group.x * {{ THREADS }}u + me.index;
    let first = block() * params.splits * params.quads + min(quad, params.quads - 1u);
    var sums = vec4f();
    for (var split = 0u; split < params.splits; split++) {
        sums += shares[first + split * params.quads];
    }
    finish(block(), quad, sums);
}
