// LayerNorm or RMSNorm of each row, stored as f32 or as a scaled f16 operand. Without a norm it only converts.
// A workgroup a row.
#include "shared/prelude.wgsl"
#include "shared/reduce.wgsl"
#include "shared/normed_input.wgsl"

@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<{{ output }}8>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    open_rows(block());
    for (var eight = me.index; eight < EIGHTS; eight += {{ THREADS }}u) {
        out[block() * EIGHTS + eight] = to_{{ output }}8(read_input(sources[0], eight) * params.output_scale);
    }
}
