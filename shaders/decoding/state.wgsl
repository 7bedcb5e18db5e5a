// The state of the running searches: one buffer of words, which the host changes only through patch.wgsl.

@group(0) @binding({{ at.state }}) var<storage, {{ "read_write" if changes_state else "read" }}> state: array<u32>;

// Mirrors `kernels::Search`, from which the fields are generated and which explains them.
struct Search {
    at: u32,
#for name, type in search_fields
    {{ name }}: {{ type }},
#endfor
}

#for name, type in search_fields
const {{ name | upper }} = {{ loop.index0 }}u;
#endfor
const NO_TOKEN = 0xffffffffu;

fn open_search(at: u32) -> Search {
    return Search(
        at,
#for name, type in search_fields
        bitcast<{{ type }}>(state[at + {{ name | upper }}]),
#endfor
    );
}

// Where a beam's tokens start, and the cache slots of their keys and values.
fn tokens_at(search: Search, beam: u32) -> u32 {
    return search.history_at + beam * 2u * search.max_length;
}

fn slots_at(search: Search, beam: u32) -> u32 {
    return tokens_at(search, beam) + search.max_length;
}
