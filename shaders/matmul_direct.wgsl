// The product for adapters that run on the CPU: out = finish(norm(input) * weights^T), with no barrier in the loop.
// A workgroup takes a panel of the weights, and a thread QUADS fours of its columns, for ROWS rows.
// All threads read the same input, which costs one scalar load.
#set each_reads_all = true
#include "shared/prelude.wgsl"
#include "shared/normed_input.wgsl"
#include "shared/panels.wgsl"
#include "shared/epilogue.wgsl"

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = blocks_first(invocation);
    let first_row = block() * {{ ROWS }}u;
    let live_rows = min(count - first_row, {{ ROWS }}u);
    open_rows(first_row);
    let first_quad = me.group.x * {{ QUADS * THREADS }}u + me.index;

#for index in range(ROWS * QUADS)
    var sums{{ index }} = vec4f();
#endfor
    for (var eight = 0u; eight < EIGHTS; eight++) {
#for quad in range(QUADS)
#for column in range(4)
        let column{{ quad }}_{{ column }} =
            panel_weights(me.group.x * EIGHTS + eight, (me.index + {{ quad * THREADS }}u) * 4u + {{ column }}u);
#endfor
#for half in range(2)
        let block{{ quad }}_{{ half }} = transpose(mat4x4f({% for column in range(4) %}column{{ quad }}_{{ column }}[{{ half }}], {% endfor %}));
#endfor
#endfor
        // Rows past the end are skipped, but for the first four, where asking costs more than it saves.
#for r in range(ROWS)
        if {{ "true" if r < 4 else r ~ "u < live_rows" }} {
            let x = read_input(sources[{{ r }}], eight);
#for quad in range(QUADS)
#set sums = "sums" ~ (r * QUADS + quad)
            {{ sums }} = add_product(add_product({{ sums }}, block{{ quad }}_0, x[0]), block{{ quad }}_1, x[1]);
#endfor
        }
#endfor
    }

    var sums = array({% for index in range(ROWS * QUADS) %}sums{{ index }}, {% endfor %});
    for (var index = 0u; index < live_rows * {{ QUADS }}u; index++) {
        finish(first_row + index / {{ QUADS }}u, first_quad + index % {{ QUADS }}u * {{ THREADS }}u, sums[index]);
    }
}
