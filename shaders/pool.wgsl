// Folds a range of rows into one, once for each of `modes`, side by side. A range of one row is a gather.
#include "shared/prelude.wgsl"

@group(0) @binding({{ at.input }}) var<storage, read> input: array<Eight>;
// Mirrors `kernels::Pick`.
struct Pick {
    first_row: u32,
    rows: u32,
    first_position: u32,
    column: u32,
}
@group(0) @binding({{ at.picks }}) var<storage, read> picks: array<Pick>;
@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<Eight>;

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let eight = me.group.x * {{ THREADS }}u + me.index;
    if eight >= params.eights {
        return;
    }
    let pick = picks[block()];
    let at = pick.first_row * params.eights + eight;
#for mode in modes
    {
#if mode == "first"
        let result = input[at];
#elif mode == "last"
        let result = input[at + (pick.rows - 1u) * params.eights];
#elif mode == "max"
        var result = input[at];
        for (var row = 1u; row < pick.rows; row++) {
            let values = input[at + row * params.eights];
            result = Eight(max(result[0], values[0]), max(result[1], values[1]));
        }
#else
        var sums = Eight();
        var total = 0.0;
        for (var row = 0u; row < pick.rows; row++) {
            let weight = {{ "f32(pick.first_position + row + 1u)" if mode == "weighted_mean" else "1.0" }};
            sums = add_scaled(sums, weight, input[at + row * params.eights]);
            total += weight;
        }
        let result = sums * {{ "inverseSqrt(total)" if mode == "sum_over_root" else "(1.0 / total)" }};
#endif
        out[(block() * {{ modes | length }}u + {{ loop.index0 }}u) * params.eights + eight] = result;
    }
#endfor
}
