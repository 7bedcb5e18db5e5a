// Attention on matrix units. A workgroup takes one head of a tile of QUERIES queries, and KEYS keys at a time.
// Both products land in workgroup memory, where TEAM threads a query do the online softmax and keep the output.
#include "shared/cooperative.wgsl"
#include "shared/prelude.wgsl"
#include "shared/attention.wgsl"
#from "shared/tile.wgsl" import tile, load
#set TEAM = THREADS // QUERIES
#set KEY_QUADS = KEYS // 4 // TEAM
#set OWN_PIECES = (PIECES + TEAM - 1) // TEAM

@group(0) @binding({{ at.out }}) var<storage, read_write> out: array<half8>;

// HEAD is the head's size in whole matrices. Keys and values take turns in one tile.
{{ tile("query_tile", QUERIES, HEAD) }}
{{ tile("cache_tile", KEYS, HEAD) }}
{{ tile("weight_tile", QUERIES, KEYS) }}
const STRIDE = {{ ([KEYS, HEAD] | max) + 4 }}u;
var<workgroup> products: array<f32, {{ QUERIES }}u * STRIDE>;

fn product_quad(row: u32, quad: u32) -> vec4f {
    let at = row * STRIDE + quad * 4u;
    return vec4f(products[at], products[at + 1u], products[at + 2u], products[at + 3u]);
}

// products = left * cache_tile, with the columns of the result dealt out to the subgroups.
#macro multiply(left, inner, columns, transposed)
    for (var column = me.subgroup * {{ SIDE }}u; column < {{ columns }}u; column += me.subgroups * {{ SIDE }}u) {
#for row in range(0, QUERIES, SIDE)
        var sums{{ row }} = Sums();
#endfor
#for step in range(0, inner, SIDE)
#set corner = ["column", step ~ "u"] if transposed else [step ~ "u", "column"]
        let right{{ step }} = {{ load("Right", "cache_tile", HEAD, corner[0], corner[1], transposed) }};
#for row in range(0, QUERIES, SIDE)
        let left{{ row }}_{{ step }} = {{ load("Left", left, inner, row ~ "u", step ~ "u") }};
        sums{{ row }} = coopMultiplyAdd(left{{ row }}_{{ step }}, right{{ step }}, sums{{ row }});
#endfor
#endfor
#for row in range(0, QUERIES, SIDE)
        {
            let result = sums{{ row }};
            let stride = STRIDE;
            let corner = &products[{{ row }}u * STRIDE + column];
            coopStoreT(result, corner, stride);
        }
#endfor
    }
#endmacro

// Keys past the end repeat the last one, and get no weight.
fn stage_keys(leader: Row, first: u32, end: u32, offset: u32) {
    for (var index = me.index; index < {{ KEYS * HEAD // 8 }}u; index += {{ THREADS }}u) {
        let key = index / {{ HEAD // 8 }}u;
        let piece = index % {{ HEAD // 8 }}u;
        var values = Halves();
        if piece < PIECES {
            values = cache[key_at(leader, me.group.x, min(first + key, end - 1u)) + offset + piece];
        }
        stage_cache(key, piece, values);
    }
}

#macro across_team(name, combine)
#for distance in [1, 2, 4] if distance < TEAM
    {{ name }} = {{ combine }}({{ name }}, subgroupShuffleXor({{ name }}, {{ distance }}u));
#endfor
#endmacro

fn plus(a: f32, b: f32) -> f32 {
    return a + b;
}

@compute @workgroup_size({{ THREADS }})
fn main(invocation: Invocation) {
    me = invocation;
    let tile = tiles[block()];
    let leader = rows[tile.x];
    // Numbered by lane, so that a team lies within one subgroup.
    let thread = me.subgroup * me.lanes + me.lane;
    let line = thread / {{ TEAM }}u;
    let member = thread % {{ TEAM }}u;
    let query = open_query(tile.x + min(line, tile.y - 1u), me.group.x);
    for (var piece = member; piece < {{ HEAD // 8 }}u; piece += {{ TEAM }}u) {
        var values = Halves();
        if piece < PIECES {
            values = queries[query.at + piece];
        }
        stage_query(line, piece, values);
    }

    var peak = LOWEST;
    var total = 0.0;
#for own in range(OWN_PIECES)
    let piece{{ own }} = min(member + {{ own * TEAM }}u, PIECES - 1u);
    var output{{ own }} = Eight();
#endfor
    for (var index = 0u; index < span_count(tile); index++) {
        let range = span(tile, index);
        for (var first = range.x; first < range.y; first += {{ KEYS }}u) {
            stage_keys(leader, first, range.y, 0u);
            workgroupBarrier();
{{ multiply("query_tile", HEAD, KEYS, true) }}
            workgroupBarrier();
            stage_keys(leader, first, range.y, value_offset());

            var logits: array<vec4f, {{ KEY_QUADS }}>;
            var higher = peak;
            for (var own = 0u; own < {{ KEY_QUADS }}u; own++) {
                let quad = member + own * {{ TEAM }}u;
                let keys = first + quad * 4u + vec4u(0u, 1u, 2u, 3u);
                var values = product_quad(line, quad);
#for key in range(4)
                values[{{ key }}] = score(query, min(keys[{{ key }}], range.y - 1u), values[{{ key }}]);
#endfor
                logits[own] = select(vec4f(LOWEST), values, sees(query, keys, range.y));
                higher = max(higher, max4(logits[own]));
            }
{{ across_team("higher", "max") }}
            let keep = exp(peak - higher);
            peak = higher;
            var added = 0.0;
            for (var own = 0u; own < {{ KEY_QUADS }}u; own++) {
                let weights = select(vec4f(), exp(logits[own] - peak), logits[own] > vec4f(LOWEST));
                added += sum4(weights);
                put4_weight_tile(line, member + own * {{ TEAM }}u, vec4<f16>(weights));
            }
{{ across_team("added", "plus") }}
            total = total * keep + added;
            workgroupBarrier();
{{ multiply("weight_tile", KEYS, HEAD, false) }}
            workgroupBarrier();
#for own in range(OWN_PIECES)
            output{{ own }} = output{{ own }} * keep
                + Eight(product_quad(line, piece{{ own }} * 2u), product_quad(line, piece{{ own }} * 2u + 1u));
#endfor
#if relative_values
            // A block of distant keys has one relation, and so counts as one key with all their weight.
            let last = min(first + {{ KEYS }}u, range.y) - 1u;
            let far = all_distant(query.row.position, 1u, first, last);
            for (var key = first; key <= select(last, first, far); key++) {
                let weight = select(get_weight_tile(line, key - first), added, far);
#for own in range(OWN_PIECES)
                output{{ own }} = add_scaled(output{{ own }}, weight, relative_value(relation(query, key), piece{{ own }}));
#endfor
            }
#endif
        }
    }

#for own in range(OWN_PIECES)
    if line < tile.y && member + {{ own * TEAM }}u < PIECES {
        out[query.at + piece{{ own }}] = to_half8(output{{ own }} * (1.0 / total));
    }
#endfor
}
