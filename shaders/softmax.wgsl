// Softmax of each row, or a part of it: see `kernels::Softmax`. A workgroup a row.
#include "shared/prelude.wgsl"
#include "shared/reduce.wgsl"

@group(0) @binding({{ at.input }}) var<storage, read> input: array<vec4f>;
#if at.picks
// The last of each four is the column.
@group(0) @binding({{ at.picks }}) var<storage, read> picks: array<vec4u>;
#endif
@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<{{ "vec4f" if result == "probabilities" else "f32" }}>;

fn logits(quad: u32) -> vec4f {
    let real = quad * 4u + vec4u(0u, 1u, 2u, 3u) < vec4u(params.columns);
    return select(vec4f(LOWEST), input[block() * params.quads + quad], real);
}

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    var own = LogSum(LOWEST, 0.0);
    for (var quad = me.index; quad < params.quads; quad += {{ THREADS }}u) {
        own = log_sum_add(own, logits(quad));
    }
    let log_sum = workgroup_log_sum(own);
#if result == "probabilities"
    for (var quad = me.index; quad < params.quads; quad += {{ THREADS }}u) {
        out[block() * params.quads + quad] = exp(logits(quad) - log_sum);
    }
#else
    if me.index == 0u {
#if at.picks
        let column = picks[block()].w;
        out[block()] = logits(column / 4u)[column % 4u] - log_sum;
#else
        out[block()] = log_sum;
#endif
    }
#endif
}
