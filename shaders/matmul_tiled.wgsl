// The product with no optional feature: out = finish(input * weights^T).
// 16 x 16 threads own a tile of TILE_ROWS x TILE_COLUMNS, and keep up to 8 x 8 sums each in registers.
#include "shared/prelude.wgsl"
#include "shared/split.wgsl"
#from "shared/staging.wgsl" import fetch, stage
#set ROWS, QUADS = TILE_ROWS // 16, TILE_COLUMNS // 64

@group(0) @binding({{ at.input }}) var<storage, read> input: array<{{ operand }}8>;
@group(0) @binding({{ at.weights }}) var<storage, read> weights: array<{{ weight }}8>;

// Both are [four of the inner dimension][row], so that neighbouring threads read neighbouring vectors.
var<workgroup> input_tile: array<vec4f, {{ STEP * 2 * TILE_ROWS }}>;
var<workgroup> weight_tile: array<vec4f, {{ STEP * 2 * TILE_COLUMNS }}>;

fn stage_input(row: u32, eight: u32, stored: {{ operand }}8) {
    let values = from_{{ operand }}(stored);
    input_tile[eight * {{ 2 * TILE_ROWS }}u + row] = values[0];
    input_tile[eight * {{ 2 * TILE_ROWS }}u + {{ TILE_ROWS }}u + row] = values[1];
}

fn stage_weights(column: u32, eight: u32, stored: {{ weight }}8) {
    let values = from_{{ weight }}(stored);
    // A thread's four columns lie a quarter of a tile apart.
    let at = eight * {{ 2 * TILE_COLUMNS }}u + column % 4u * {{ TILE_COLUMNS // 4 }}u + column / 4u;
    weight_tile[at] = values[0];
    weight_tile[at + {{ TILE_COLUMNS }}u] = values[1];
}

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let first_row = block() * {{ TILE_ROWS }}u;
    let first_column = column_tile() * {{ TILE_COLUMNS }}u;
    let range = inner_range();
    let across = me.index % 16u;
    let down = me.index / 16u;

#for r in range(ROWS)
#for quad in range(QUADS)
    var sums{{ r }}_{{ quad }} = vec4f();
#endfor
#endfor
{{ fetch("var", "input", TILE_ROWS, "first_row", "count", "range.x") }}
{{ fetch("var", "weights", TILE_COLUMNS, "first_column", "params.quads * 4u", "range.x") }}
    for (var first = range.x; first < range.y; first += {{ STEP }}u) {
{{ stage("input", operand ~ "8", TILE_ROWS, "first") }}
{{ stage("weights", weight ~ "8", TILE_COLUMNS, "first") }}
        workgroupBarrier();
        let next = first + {{ STEP }}u;
{{ fetch("", "input", TILE_ROWS, "first_row", "count", "next") }}
{{ fetch("", "weights", TILE_COLUMNS, "first_column", "params.quads * 4u", "next") }}
        for (var four = 0u; four < {{ STEP * 2 }}u; four++) {
#for quad in range(QUADS)
            let block{{ quad }} = transpose(mat4x4f(
#for column in range(4)
                weight_tile[four * {{ TILE_COLUMNS }}u + {{ column * TILE_COLUMNS // 4 + quad * 16 }}u + across],
#endfor
            ));
#endfor
#for r in range(ROWS)
            let x{{ r }} = input_tile[four * {{ TILE_ROWS }}u + {{ r * 16 }}u + down];
#for quad in range(QUADS)
            sums{{ r }}_{{ quad }} = add_product(sums{{ r }}_{{ quad }}, block{{ quad }}, x{{ r }});
#endfor
#endfor
        }
        workgroupBarrier();
    }

#for r in range(ROWS)
#for quad in range(QUADS)
    finish(first_row + {{ r * 16 }}u + down, first_column / 4u + {{ quad * 16 }}u + across, sums{{ r }}_{{ quad }});
#endfor
#endfor
}
