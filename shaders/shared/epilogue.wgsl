// `finish` takes four adjacent sums of a product to where the layer needs them. See `kernels::Ending`.

#if at.per_column
// The bias of each four columns; from `params.turns_at`, their two rotary frequencies.
@group(0) @binding({{ at.per_column }}) var<storage, read> per_column: array<vec4u>;
#endif
#if at.out
@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<{{ output }}{{ 2 if ending == "gate" else 4 }}>;
#endif
#if ending == "heads"
@group(0) @binding({{ at.cache }}) var<storage, read_write> cache: array<{{ output }}4>;
#endif
#if at.rows
#include "shared/row.wgsl"
@group(0) @binding({{ at.rows }}) var<storage, read> rows: array<Row>;
#endif
#include "shared/activation.wgsl"

#if rotary
// Frequencies are in turns / 2^32, so the product wraps exactly where the angle does, at any position.
fn rotate(pairs: vec4f, turns: vec2u, position: u32) -> vec4f {
    let angles = vec2f(bitcast<vec2i>(turns * position)) * 1.4629180792671596e-9;
    return pairs * cos(angles).xxyy + pairs.yxwz * sin(angles).xxyy * vec4f(-1.0, 1.0, -1.0, 1.0);
}
#endif

// `quad` counts columns in fours, within this part of the weights.
fn finish(row: u32, quad_in_part: u32, sums: vec4f) {
    if row >= count || quad_in_part >= params.quads {
        return;
    }
    let quad = params.first_quad + quad_in_part;
    var values = sums * params.gain;
#if bias
    values += bitcast<vec4f>(per_column[quad]);
#endif
#if ending == "store"
    out[row * params.stride + quad] = to_{{ output }}4(activate(values) * params.output_scale);
#elif ending == "gate"
    out[row * params.stride + quad] = to_{{ output }}2(activate(values).xz * params.output_scale * values.yw);
#elif ending == "add"
    out[row * params.stride + quad] += values;
#else
#if rotary
    values = rotate(values, per_column[params.turns_at + quad].xy, rows[row].position);
#endif
    let stored = to_{{ output }}4(values * params.output_scale);
#if at.out
    if quad < params.query_quads {
        out[row * params.query_quads + quad] = stored;
        return;
    }
#endif
    let slot = {{ "rows[row].slot" if paged else "row" }};
    cache[slot * (params.stride - params.query_quads) + quad - params.query_quads] = stored;
#endif
}
