// Linformer: mixes a sequence's keys and values into a fixed number of slots.
// A workgroup takes PIECES_AT_ONCE eights of one head's keys or values; a thread takes four slots.
#include "shared/prelude.wgsl"

// First row and length of each sequence.
@group(0) @binding({{ at.sequences }}) var<storage, read> sequences: array<vec2u>;
@group(0) @binding({{ at.cache }}) var<storage, read> cache: array<{{ operand }}8>;
#for name in ["key_mixes", "value_mixes"]
// [head, if each has its own][position][four slots]
@group(0) @binding({{ at[name] }}) var<storage, read> {{ name }}: array<vec4f>;
#endfor
@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<{{ operand }}8>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let slot_eights = 2u * params.heads * params.pieces;
    let columns = slot_eights / {{ PIECES_AT_ONCE }}u;
    let eight = me.group.x % columns * {{ PIECES_AT_ONCE }}u;
    let quad = me.group.x / columns * {{ THREADS }}u + me.index;
    let sequence = sequences[block()];
    let head = eight / params.pieces;
    let mixes_at = head % params.heads * params.head_stride + min(quad, params.quads - 1u);

#for slot in range(4)
#for piece in range(PIECES_AT_ONCE)
    var sums{{ slot }}_{{ piece }} = Eight();
#endfor
#endfor
    for (var position = 0u; position < sequence.y; position++) {
        // A CPU runs subgroups one after another; this makes them take turns while the rows are in its caches.
        if position % 128u == 127u {
            workgroupBarrier();
        }
        var mixes: vec4f;
        if head < params.heads {
            mixes = key_mixes[mixes_at + position * params.quads];
        } else {
            mixes = value_mixes[mixes_at + position * params.quads];
        }
#for piece in range(PIECES_AT_ONCE)
        let values{{ piece }} = from_{{ operand }}(cache[(sequence.x + position) * slot_eights + eight + {{ piece }}u]);
#for slot in range(4)
        sums{{ slot }}_{{ piece }} = add_scaled(sums{{ slot }}_{{ piece }}, mixes[{{ slot }}], values{{ piece }});
#endfor
#endfor
    }

#for slot in range(4)
    if quad * 4u + {{ slot }}u < params.slots {
        let at = (block() * params.slots + quad * 4u + {{ slot }}u) * slot_eights + eight;
#for piece in range(PIECES_AT_ONCE)
        out[at + {{ piece }}u] = to_{{ operand }}8(sums{{ slot }}_{{ piece }});
#endfor
    }
#endfor
}
