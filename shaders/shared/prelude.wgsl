// What every kernel starts with. Lines that begin with a hash, and double braces, are MiniJinja.

// The scalars that the launcher names with `integer` and `float`.
struct Params {
    first_block: u32,
#for name, type in params
    {{ name }}: {{ type }},
#endfor
}

@group(0) @binding({{ at.params }}) var<uniform> params: Params;
// How many rows, tiles or items there are in this run.
@group(0) @binding({{ at.count }}) var<uniform> count: u32;

struct Invocation {
    @builtin(workgroup_id) group: vec3u,
    @builtin(num_workgroups) groups: vec3u,
    @builtin(local_invocation_index) index: u32,
#if subgroups
    @builtin(subgroup_id) subgroup: u32,
    @builtin(num_subgroups) subgroups: u32,
    @builtin(subgroup_invocation_id) lane: u32,
    @builtin(subgroup_size) lanes: u32,
#endif
}

var<private> me: Invocation;

// This workgroup's place along `count`. The scheduler cuts a long dispatch into several.
fn block() -> u32 {
    return params.first_block + me.group.y;
}

// Renumbers the workgroups so that neighbours share `group.x`. A CPU deals them to its threads in long runs, which then
// reuse the same weights or keys, and get an equal share of the blocks that are cheap.
fn blocks_first(invocation: Invocation) -> Invocation {
    var renumbered = invocation;
    let index = invocation.group.y * invocation.groups.x + invocation.group.x;
    renumbered.group = vec3u(index / invocation.groups.y, index % invocation.groups.y, 0u);
    return renumbered;
}

// Stands for minus infinity, which Metal's fast math does not keep.
const LOWEST = -1e30f;

// Tensors are stored `full` (f32) or `half` (f16, packed so that no feature is needed), and rows are padded with
// zeros to a multiple of eight values. Kernels compute in f32.
alias Eight = mat2x4f;
alias full8 = Eight;
alias full4 = vec4f;
alias full2 = vec2f;
alias half8 = vec4u;
alias half4 = vec2u;
alias half2 = u32;

fn from_full(values: full8) -> Eight {
    return values;
}

fn from_half(values: half8) -> Eight {
    return Eight(
        vec4f(unpack2x16float(values.x), unpack2x16float(values.y)),
        vec4f(unpack2x16float(values.z), unpack2x16float(values.w)),
    );
}

fn to_full2(values: vec2f) -> full2 {
    return values;
}

fn to_full4(values: vec4f) -> full4 {
    return values;
}

fn to_full8(values: Eight) -> full8 {
    return values;
}

fn to_half2(values: vec2f) -> half2 {
    return pack2x16float(values);
}

fn to_half4(values: vec4f) -> half4 {
    return half4(to_half2(values.xy), to_half2(values.zw));
}

fn to_half8(values: Eight) -> half8 {
    return half8(to_half4(values[0]), to_half4(values[1]));
}

fn sum4(values: vec4f) -> f32 {
    return (values.x + values.y) + (values.z + values.w);
}

fn max4(values: vec4f) -> f32 {
    return max(max(values.x, values.y), max(values.z, values.w));
}

// sums + a * b, leaving the last four terms apart.
fn add_products(sums: vec4f, a: Eight, b: Eight) -> vec4f {
    return fma(a[1], b[1], fma(a[0], b[0], sums));
}

fn add_scaled(sums: Eight, factor: f32, values: Eight) -> Eight {
    return Eight(fma(vec4f(factor), values[0], sums[0]), fma(vec4f(factor), values[1], sums[1]));
}

// sums + matrix * x, as four fused operations.
fn add_product(sums: vec4f, matrix: mat4x4f, x: vec4f) -> vec4f {
    let two = fma(matrix[1], x.yyyy, fma(matrix[0], x.xxxx, sums));
    return fma(matrix[3], x.wwww, fma(matrix[2], x.zzzz, two));
}
