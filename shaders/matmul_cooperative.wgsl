// The product on matrix units: out = finish(input * weights^T).
// Four subgroups own the quarters of a square tile, FRAGMENTS x FRAGMENTS matrices each.
#include "shared/cooperative.wgsl"
#include "shared/prelude.wgsl"
#include "shared/split.wgsl"
#from "shared/staging.wgsl" import fetch, stage
#from "shared/tile.wgsl" import tile, load
#set QUARTER = FRAGMENTS * SIDE
#set TILE = 2 * QUARTER
// A whole step of small matrices takes lavapipe over a minute to compile.
#set UNROLLED = STEP * 8 if SIDE == 16 else SIDE
#set STRIP = [FRAGMENTS, 2] | min

@group(0) @binding({{ at.input }}) var<storage, read> input: array<Halves>;
@group(0) @binding({{ at.weights }}) var<storage, read> weights: array<Halves>;

{{ tile("input_tile", TILE, STEP * 8) }}
{{ tile("weights_tile", TILE, STEP * 8) }}

// Matrices have no element access, so sums pass through here, one strip from each quarter at a time.
const STRIP_COLUMNS = {{ STRIP * SIDE }}u;
const STRIP_STRIDE = STRIP_COLUMNS + 4u;
var<workgroup> strips: array<f32, {{ 4 * SIDE }}u * STRIP_STRIDE>;

fn finish_strips(first_row: u32, first_column: u32) {
    workgroupBarrier();
    for (var index = me.index; index < {{ SIDE }}u * STRIP_COLUMNS; index += {{ THREADS }}u) {
        let line = index / (STRIP_COLUMNS / 4u);
        let column = index % (STRIP_COLUMNS / 4u) * 4u;
        let quarter = line / {{ SIDE }}u;
        let at = line * STRIP_STRIDE + column;
        finish(
            first_row + quarter / 2u * {{ QUARTER }}u + line % {{ SIDE }}u,
            (first_column + quarter % 2u * {{ QUARTER }}u + column) / 4u,
            vec4f(strips[at], strips[at + 1u], strips[at + 2u], strips[at + 3u]),
        );
    }
    workgroupBarrier();
}

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let first_row = block() * {{ TILE }}u;
    let first_column = column_tile() * {{ TILE }}u;
    let range = inner_range();
    // If the driver chose narrower subgroups than it could, the extra ones repeat the work of the first four.
    let quarter = me.subgroup % 4u;
    let down = quarter / 2u * {{ QUARTER }}u;
    let across = quarter % 2u * {{ QUARTER }}u;

#for i in range(FRAGMENTS)
#for j in range(FRAGMENTS)
    var sums{{ i }}_{{ j }}: Sums;
#endfor
#endfor
{{ fetch("var", "input", TILE, "first_row", "count", "range.x") }}
{{ fetch("var", "weights", TILE, "first_column", "params.quads * 4u", "range.x") }}
    for (var first = range.x; first < range.y; first += {{ STEP }}u) {
{{ stage("input", "Halves", TILE, "first") }}
{{ stage("weights", "Halves", TILE, "first") }}
        workgroupBarrier();
        let next = first + {{ STEP }}u;
{{ fetch("", "input", TILE, "first_row", "count", "next") }}
{{ fetch("", "weights", TILE, "first_column", "params.quads * 4u", "next") }}
        for (var inner = 0u; inner < {{ STEP * 8 }}u; inner += {{ UNROLLED }}u) {
#for offset in range(0, UNROLLED, SIDE)
            {
                let column = inner + {{ offset }}u;
#for j in range(FRAGMENTS)
                let right{{ j }} = {{ load("Right", "weights_tile", STEP * 8, "across + " ~ (j * SIDE) ~ "u", "column", true) }};
#endfor
#for i in range(FRAGMENTS)
                let left{{ i }} = {{ load("Left", "input_tile", STEP * 8, "down + " ~ (i * SIDE) ~ "u", "column") }};
#for j in range(FRAGMENTS)
                sums{{ i }}_{{ j }} = coopMultiplyAdd(left{{ i }}, right{{ j }}, sums{{ i }}_{{ j }});
#endfor
#endfor
            }
#endfor
        }
        workgroupBarrier();
    }

    let stride = STRIP_STRIDE;
#for i in range(FRAGMENTS)
#for strip in range(FRAGMENTS) | batch(STRIP)
#for j in strip
    {
        let sums = sums{{ i }}_{{ j }};
        let corner = &strips[quarter * {{ SIDE }}u * stride + {{ loop.index0 * SIDE }}u];
        coopStoreT(sums, corner, stride);
    }
#endfor
    finish_strips(first_row + {{ i * SIDE }}u, first_column + {{ strip[0] * SIDE }}u);
#endfor
#endfor
}
