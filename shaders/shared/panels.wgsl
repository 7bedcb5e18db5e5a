// Weights as a CPU reads them: in a texture, by panels of PANEL rows. See `kernels::Matrix`.

@group(0) @binding({{ at.panels }}) var panels: texture_storage_2d<rgba32uint, read>;

const PANEL = {{ PANEL }}u;

fn panel_texel(piece: u32, row: u32) -> vec4u {
    return textureLoad(panels, vec2u(piece * PANEL % {{ LINE_TEXELS }}u + row, piece * PANEL / {{ LINE_TEXELS }}u));
}

// `eight` counts on through the panels before this one, and `row` is within the panel.
fn panel_weights(eight: u32, row: u32) -> Eight {
#if weight == "half"
    return from_half(panel_texel(eight, row));
#else
    return Eight(bitcast<vec4f>(panel_texel(2u * eight, row)), bitcast<vec4f>(panel_texel(2u * eight + 1u, row)));
#endif
}
