// The product for adapters that run on the CPU: out = finish(norm(input) * weights^T), with no barrier in the loop.
// A thread owns four columns of ROWS rows. All threads read the same input, which costs one scalar load;
// the weights are gathered, which is slow, and so serve as many rows as possible.
#include "shared/prelude.wgsl"
#include "shared/reduce.wgsl"
#include "shared/normed_input.wgsl"
#include "shared/epilogue.wgsl"

@group(0) @binding({{ at.weights }}) var<storage, read> weights: array<{{ weight }}8>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let first_row = block() * {{ ROWS }}u;
    open_rows(first_row);
    let quad = me.group.x * {{ THREADS }}u + me.index;
    let weights_at = min(quad, params.quads - 1u) * 4u * EIGHTS;

#for r in range(ROWS)
    var sums{{ r }} = vec4f();
#endfor
    for (var eight = 0u; eight < EIGHTS; eight++) {
#for column in range(4)
        let column{{ column }} = from_{{ weight }}(weights[weights_at + {{ column }}u * EIGHTS + eight]);
#endfor
        let low = transpose(mat4x4f(column0[0], column1[0], column2[0], column3[0]));
        let high = transpose(mat4x4f(column0[1], column1[1], column2[1], column3[1]));
#for r in range(ROWS)
        let x{{ r }} = read_input(sources[{{ r }}], eight);
        sums{{ r }} = add_product(add_product(sums{{ r }}, low, x{{ r }}[0]), high, x{{ r }}[1]);
#endfor
    }

    var sums = array({% for r in range(ROWS) %}sums{{ r }}, {% endfor %});
    for (var r = 0u; r < {{ ROWS }}u; r++) {
        finish(first_row + r, quad, sums[r]);
    }
}
