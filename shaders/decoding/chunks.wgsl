// A row's logits are summarised in chunks, so that one workgroup can choose among them without reading them all.

const CHUNK_QUADS = {{ CHUNK // 4 }}u;

struct Chunk {
    // Of the tokens not yet taken.
    best: Best,
    // Subtracting the logarithm of the sum of these over a row gives a beam's log-probabilities.
    log_sum: f32,
    // Nonzero if a logit is infinite or NaN.
    invalid: u32,
}

@group(0) @binding({{ at.chunks }}) var<storage, read_write> chunks: array<Chunk>;

fn token_ids(quad: u32) -> vec4u {
    return quad * 4u + vec4u(0u, 1u, 2u, 3u);
}

fn best_of_quad(best: Best, values: vec4f, quad: u32) -> Best {
    let top = max4(values);
    let ids = select(vec4u(NO_TOKEN), token_ids(quad), values == vec4f(top));
    return better(best, Best(top, min(min(ids.x, ids.y), min(ids.z, ids.w))));
}
