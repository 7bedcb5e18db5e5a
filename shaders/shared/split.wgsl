// The part of a tiled product that this workgroup takes, and `finish`. With few tiles and a long inner dimension,
// several workgroups share a tile, and leave their sums to matmul_merge.wgsl.

#if at.shares
// [row][split][quad]
@group(0) @binding({{ at.shares }}) var<storage, read_write> shares: array<vec4f>;

fn column_tile() -> u32 {
    return me.group.x / params.splits;
}

// Its eights of the inner dimension: whole steps, but for the last share.
fn inner_range() -> vec2u {
    let first = me.group.x % params.splits * params.share;
    return vec2u(first, min(first + params.share, {{ EIGHTS }}u));
}

fn finish(row: u32, quad: u32, sums: vec4f) {
    if row < count && quad < params.quads {
        shares[(row * params.splits + me.group.x % params.splits) * params.quads + quad] = sums;
    }
}
#else
#include "shared/epilogue.wgsl"

fn column_tile() -> u32 {
    return me.group.x;
}

fn inner_range() -> vec2u {
    return vec2u(0u, {{ EIGHTS }}u);
}
#endif
