// Applies the host's changes to the state: admissions, and slots for the coming steps.
#include "shared/prelude.wgsl"

// Address, value.
@group(0) @binding({{ at.changes }}) var<storage, read> changes: array<vec2u>;
@group(0) @binding({{ at.state }}) var<storage, read_write> state: array<u32>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let index = block() * {{ THREADS }}u + me.index;
    if index < count {
        state[changes[index].x] = changes[index].y;
    }
}
