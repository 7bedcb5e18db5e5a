// An f16 matrix in workgroup memory, with functions that fill it and load cooperative matrices from it.
// Sixteen bytes of padding a row keep the rows in different banks.

#macro tile(name, rows, columns)
#set per_element = 1 if scalar_tiles else 4
#set stride = (columns + 8) // per_element
var<workgroup> {{ name }}: array<{{ "f16" if scalar_tiles else "vec4<f16>" }}, {{ rows * stride }}>;

fn put4_{{ name }}(row: u32, quad: u32, values: vec4<f16>) {
#if scalar_tiles
#for index in range(4)
    {{ name }}[row * {{ stride }}u + quad * 4u + {{ index }}u] = values[{{ index }}];
#endfor
#else
    {{ name }}[row * {{ stride }}u + quad] = values;
#endif
}

fn get_{{ name }}(row: u32, column: u32) -> f32 {
    return f32({{ name }}[row * {{ stride }}u + column / {{ per_element }}u]{{ "" if scalar_tiles else "[column % 4u]" }});
}

fn stage_{{ name | replace("_tile", "") }}(row: u32, eight: u32, values: Halves) {
    put4_{{ name }}(row, eight * 2u, values.low);
    put4_{{ name }}(row, eight * 2u + 1u, values.high);
}
#endmacro

// The matrix whose corner is at `row`, `column` of a tile; `transposed` if the tile holds its columns as rows.
#macro load(type, name, columns, row, column, transposed=false)
#set per_element = 1 if scalar_tiles else 4
#set stride = (columns + 8) // per_element
{{ "coopLoad" if transposed else "coopLoadT" }}<{{ type }}>(&{{ name }}[({{ row }}) * {{ stride }}u + ({{ column }}) / {{ per_element }}u], {{ stride }}u)
#endmacro
