// Each row's token embedding, scaled, plus those of its position and segment. A workgroup a row.
#include "shared/prelude.wgsl"
#include "shared/row.wgsl"

@group(0) @binding({{ at.rows }}) var<storage, read> rows: array<Row>;
// The embeddings of `params.tokens` tokens from `params.first_token` on.
#if at.panels
#include "shared/panels.wgsl"
#else
@group(0) @binding({{ at.weights }}) var<storage, read> weights: array<{{ weight }}8>;
#endif
#if at.positions
@group(0) @binding({{ at.positions }}) var<storage, read> positions: array<Eight>;
#endif
#if at.segments
@group(0) @binding({{ at.segments }}) var<storage, read> segments: array<Eight>;
#endif
@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<Eight>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let row = rows[block()];
    // Wraps around for a token of an earlier part.
    let token = row.token - params.first_token;
    if token >= params.tokens {
        return;
    }
    for (var eight = me.index; eight < params.eights; eight += {{ THREADS }}u) {
#if at.panels
        var values = panel_weights(token / PANEL * params.eights + eight, token % PANEL) * params.gain;
#else
        var values = from_{{ weight }}(weights[token * params.eights + eight]) * params.gain;
#endif
#if at.segments
        values += segments[row.segment * params.eights + eight];
#endif
#if at.positions
        values += positions[row.embedded_position * params.eights + eight];
#endif
        out[block() * params.eights + eight] = values;
    }
}
