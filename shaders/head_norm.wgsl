// RMSNorm of each query and key head, between the QKV product and its ending. A thread a head.
#include "shared/prelude.wgsl"
#include "shared/epilogue.wgsl"

@group(0) @binding({{ at.input }}) var<storage, read> input: array<vec4f>;
// One for each query and key column.
@group(0) @binding({{ at.gains }}) var<storage, read> gains: array<vec4f>;

const HEAD_QUADS = {{ HEAD_QUADS }}u;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let first = (me.group.x * {{ THREADS }}u + me.index) * HEAD_QUADS;
    if first >= params.quads {
        return;
    }
    let at = block() * params.quads;
    var squares = 0.0;
    for (var quad = first; quad < first + HEAD_QUADS; quad++) {
        squares += dot(input[at + quad], input[at + quad]);
    }
    let scale = inverseSqrt(squares / params.head_size + params.epsilon);
    for (var quad = first; quad < first + HEAD_QUADS; quad++) {
        var values = input[at + quad];
        if quad < params.normed_quads {
            values *= scale * gains[quad];
        }
        finish(block(), quad, values);
    }
}
