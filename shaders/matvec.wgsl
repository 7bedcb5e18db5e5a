// A product with at most eight rows, bound by reading the weights: out = finish(norm(input) * weights^T).
// A workgroup owns QUADS fours of columns, and its threads share out the inner dimension in 16-byte pieces.
#include "shared/prelude.wgsl"
#include "shared/reduce.wgsl"
#include "shared/normed_input.wgsl"
#include "shared/epilogue.wgsl"

@group(0) @binding({{ at.weights }}) var<storage, read> weights: array<{{ weight }}8>;

#macro fetch(declare, first)
#for step in range(STEPS)
#for column in range(QUADS * 4)
    {{ declare }} weight{{ step }}_{{ column }} =
        weights[(first_column + {{ column }}u) * EIGHTS + min({{ first }} + {{ step * THREADS }}u, EIGHTS - 1u)];
#endfor
#endfor
#endmacro

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let first_column = me.group.x * {{ QUADS * 4 }}u;
    // Asked for first, so that the norm hides their latency.
{{ fetch("var", "me.index") }}
    open_rows(0u);

    var sums: array<vec4f, {{ ROWS * QUADS }}>;
    for (var first = me.index; first < EIGHTS; first += {{ STEPS * THREADS }}u) {
#for step in range(STEPS)
        if first + {{ step * THREADS }}u < EIGHTS {
#for quad in range(QUADS)
#for half in range(2)
            let block{{ quad }}_{{ half }} = transpose(mat4x4f(
#for column in range(quad * 4, quad * 4 + 4)
                from_{{ weight }}(weight{{ step }}_{{ column }})[{{ half }}],
#endfor
            ));
#endfor
#endfor
#for r in range(ROWS)
            let x{{ r }} = read_input(sources[{{ r }}], first + {{ step * THREADS }}u);
#for quad in range(QUADS)
#set sum = "sums[" ~ (r * QUADS + quad) ~ "]"
            {{ sum }} = add_product(add_product({{ sum }}, block{{ quad }}_0, x{{ r }}[0]), block{{ quad }}_1, x{{ r }}[1]);
#endfor
#endfor
        }
#endfor
#if EIGHTS > STEPS * THREADS
        let next = first + {{ STEPS * THREADS }}u;
        if next < EIGHTS {
{{ fetch("", "next") }}
        }
#endif
    }

    // Each total goes to a thread of its own, so that the endings run side by side.
    var mine = vec4f();
#for index in range(ROWS * QUADS)
    mine = select(mine, workgroup_sum(sums[{{ index }}]), me.index == {{ index }}u);
#endfor
    if me.index < {{ ROWS * QUADS }}u {
        finish(me.index / {{ QUADS }}u, me.group.x * {{ QUADS }}u + me.index % {{ QUADS }}u, mine);
    }
}
