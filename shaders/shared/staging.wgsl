// Moves a product's operands from storage to workgroup memory through registers, so that the next step's loads
// overlap this step's arithmetic. A step is STEP eights of the inner dimension. Rows past the end repeat the last.

// `assign` is "var" to declare the registers, and nothing to refill them.
#macro fetch(assign, source, tile_rows, first_row, rows, first_eight)
#for load in range((tile_rows * STEP + THREADS - 1) // THREADS)
    {{ assign }} {{ source }}{{ load }} = {{ source }}[
        min({{ first_row }} + me.index / {{ STEP }}u + {{ load * THREADS // STEP }}u, {{ rows }} - 1u) * {{ EIGHTS }}u
        + min({{ first_eight }} + me.index % {{ STEP }}u, {{ EIGHTS - 1 }}u)];
#endfor
#endmacro

// Calls `stage_<source>(row, eight, values)` for each register, with zeros past the inner dimension.
#macro stage(source, type, tile_rows, first_eight)
#for load in range((tile_rows * STEP + THREADS - 1) // THREADS)
    {
        let row = me.index / {{ STEP }}u + {{ load * THREADS // STEP }}u;
        var values = {{ source }}{{ load }};
#if EIGHTS % STEP
        if {{ first_eight }} + me.index % {{ STEP }}u >= {{ EIGHTS }}u {
            values = {{ type }}();
        }
#endif
        if {{ "true" if tile_rows * STEP % THREADS == 0 else "row < " ~ tile_rows ~ "u" }} {
            stage_{{ source }}(row, me.index % {{ STEP }}u, values);
        }
    }
#endfor
#endmacro
