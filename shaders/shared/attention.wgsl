// Who may attend to whom, and with what score. Every attention kernel is built on this, so a variant is added here.
#include "shared/row.wgsl"

// The eights in a head.
const PIECES = {{ PIECES }}u;

@group(0) @binding({{ at.rows }}) var<storage, read> rows: array<Row>;
// [row][head][piece]
@group(0) @binding({{ at.queries }}) var<storage, read> queries: array<{{ stored }}>;
// [slot][keys, then values][key head][piece]
@group(0) @binding({{ at.cache }}) var<storage, read> cache: array<{{ stored }}>;
#if at.slots
@group(0) @binding({{ at.slots }}) var<storage, read> slots: array<u32>;
#endif
#if at.tiles
// Mirrors `kernels::Tile`: first row, rows, first span, spans. The spans follow the tiles: first key, end.
@group(0) @binding({{ at.tiles }}) var<storage, read> tiles: array<vec4u>;
#endif
#if at.bias
// [head][relation]
@group(0) @binding({{ at.bias }}) var<storage, read> bias: array<f32>;
#endif
#if at.relative
// [keys, then values][relation][piece]
@group(0) @binding({{ at.relative }}) var<storage, read> relative: array<Eight>;
#endif
#if at.relations
@group(0) @binding({{ at.relations }}) var<storage, read> relations: array<u32>;
#endif

fn widen(values: {{ stored }}) -> Eight {
#if stored == "Halves"
    return Eight(vec4f(values.low), vec4f(values.high));
#else
    return from_{{ operand }}(values);
#endif
}

struct Query {
    row: Row,
    head: u32,
    // Where it is in `queries` and in the output.
    at: u32,
    // Its products with the first and last relative key, which all distant keys share.
    distant: vec2f,
}

#if relative_keys
fn relative_product(query_at: u32, relation: u32) -> f32 {
    var sums = vec4f();
    for (var piece = 0u; piece < PIECES; piece++) {
        sums = add_products(sums, widen(queries[query_at + piece]), relative[relation * PIECES + piece]);
    }
    return sum4(sums);
}
#endif

fn open_query(row: u32, head: u32) -> Query {
    var query = Query(rows[row], head, (row * params.heads + head) * PIECES, vec2f());
#if relative_keys
    query.distant = vec2f(relative_product(query.at, 0u), relative_product(query.at, 2u * params.reach));
#endif
    return query;
}

// Where a key of this row's sequence is in `cache`. Its value is `value_offset()` further on.
fn key_at(row: Row, head: u32, key: u32) -> u32 {
    let slot = {{ "slots[row." ~ keys ~ "_at + key]" if at.slots else "row." ~ keys ~ "_at + key" }};
    return (slot * 2u * params.key_heads + head / params.group_size) * PIECES;
}

fn value_offset() -> u32 {
    return params.key_heads * PIECES;
}

// The range of keys that the queries from `row` to `later` rows after it may see. All else is skipped.
fn visible_keys(row: Row, later: u32) -> vec2u {
    var range = vec2u(0u, row.{{ keys }}_count);
#if windowed
    range = vec2u(row.position - min(row.position, params.window), min(range.y, row.position + later + params.window + 1u));
#endif
#if causal
    range.y = row.position + later + 1u;
#endif
    return range;
}

#if at.tiles
fn span_count(tile: vec4u) -> u32 {
    return {{ "tile.w" if sparse else "1u" }};
}

// A key that lies in two spans counts twice.
fn span(tile: vec4u, index: u32) -> vec2u {
    return {{ "tiles[tile.z + index].xy" if sparse else "visible_keys(rows[tile.x], tile.y - 1u)" }};
}
#endif

// Which of four keys the query sees, in a span that stops at `end`.
fn sees(query: Query, keys: vec4u, end: u32) -> vec4<bool> {
    let range = visible_keys(query.row, 0u);
    return (keys >= vec4u(range.x)) & (keys < vec4u(min(range.y, end)));
}

#if at.bias or at.relative
fn relation(query: Query, key: u32) -> u32 {
#if at.relations
    return relations[query.row.relations_at + key];
#else
    return u32(clamp(i32(key + params.reach) - i32(query.row.position), 0, i32(2u * params.reach)));
#endif
}
#endif

// The logit of a key of this sequence, given its product with the query.
fn score(query: Query, key: u32, product: f32) -> f32 {
    var sum = product;
#if relative_keys
    let related = relation(query, key);
    if related == 0u || related == 2u * params.reach {
        sum += select(query.distant.y, query.distant.x, related == 0u);
    } else {
        sum += relative_product(query.at, related);
    }
#endif
#if relative_queries
    let at = key_at(query.row, query.head, key);
    for (var piece = 0u; piece < PIECES; piece++) {
        sum += sum4(add_products(vec4f(), widen(cache[at + piece]), relative[related * PIECES + piece]));
    }
#endif
    sum *= params.scale;
#if at.bias
    sum += bias[query.head * (2u * params.reach + 1u) + relation(query, key)];
#endif
    return sum;
}

#if at.relative
// Whether all keys from `first` to `last` are clipped for all of a tile's queries, so that no table need be read.
fn all_distant(first_position: u32, queries: u32, first: u32, last: u32) -> bool {
#if at.relations or relative_queries
    return false;
#else
    return last + params.reach <= first_position || first + 1u >= first_position + queries + params.reach;
#endif
}

fn relative_value(relation: u32, piece: u32) -> Eight {
    return relative[(2u * params.reach + 1u + relation) * PIECES + piece];
}
#endif
