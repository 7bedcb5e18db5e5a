// Makes the batch of a decoding step from the state: one row for the last token of each beam.
#include "shared/prelude.wgsl"
#include "shared/row.wgsl"
#include "decoding/state.wgsl"

// The search and beam of each row.
@group(0) @binding({{ at.beams }}) var<storage, read> beams: array<vec2u>;
@group(0) @binding({{ at.rows }}) var<storage, read_write> rows: array<Row>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let index = block() * {{ THREADS }}u + me.index;
    if index >= count {
        return;
    }
    let search = open_search(beams[index].x);
    let beam = beams[index].y;
    var row = Row();
    row.position = search.length - 1u;
    row.embedded_position = row.position;
    row.token = state[tokens_at(search, beam) + row.position];
    row.own_at = slots_at(search, beam);
    row.own_count = search.length;
    row.slot = state[row.own_at + row.position];
    row.source_at = search.source_at;
    row.source_count = search.source_count;
    rows[index] = row;
}
