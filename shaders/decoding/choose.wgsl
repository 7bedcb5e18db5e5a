// Chooses each search's next tokens and appends them to the state, from which the next step starts.
// A workgroup a search.
#include "shared/prelude.wgsl"
#include "shared/reduce.wgsl"
#include "decoding/state.wgsl"
#include "decoding/chunks.wgsl"

// The address and first row of each search.
@group(0) @binding({{ at.searches }}) var<storage, read> searches: array<vec2u>;
@group(0) @binding({{ at.logits }}) var<storage, read> logits: array<vec4f>;
// One a row. Mirrors `kernels::Report`.
@group(0) @binding({{ at.reports }}) var<storage, read_write> reports: array<vec4u>;

const THREADS = {{ THREADS }}u;
const DONE = 1u;
const NEW_BEST = 2u;
const INVALID = 4u;
// Values of `early_stopping`.
const ALWAYS = 1u;
const NEVER = 2u;

fn is_end(search: Search, token: u32) -> bool {
    var found = false;
    for (var index = 0u; index < search.end_count; index++) {
        found = found || state[search.ends_at + index] == token;
    }
    return found;
}

// A search that is done stands still. Steps that the host queued before it knew repeat the last one, harmlessly.
fn advance(search: Search, done: bool) {
    state[search.at + STOPPED] = u32(done);
    state[search.at + LENGTH] = search.length + u32(!done);
}

#if with_sampling
#include "decoding/sample.wgsl"
#endif
#if with_beams
#include "decoding/beam.wgsl"
#endif

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    me = invocation;
    let search = open_search(searches[block()].x);
    let row = searches[block()].y;
    // Everyone has read the search before anyone changes it.
    storageBarrier();
    if search.stopped != 0u {
        return;
    }

    var own = Best(LOWEST, NO_TOKEN);
    var invalid = 0u;
    for (var index = me.index; index < search.beams * params.chunks; index += THREADS) {
        let chunk = chunks[row * params.chunks + index];
        own = better(own, chunk.best);
        invalid |= chunk.invalid;
    }
    let best = workgroup_best(own);
    if workgroup_max(f32(invalid)) > 0.0 || best.value <= LOWEST {
        if me.index == 0u {
            reports[row] = vec4u(0u, 0u, DONE | INVALID, 0u);
            advance(search, true);
        }
        return;
    }

#if with_beams
    if search.beams > 1u {
        beam_step(search, row);
        return;
    }
#endif
    var token = best.index;
#if with_sampling
    if search.temperature > 0.0 {
        // The next step indexes the embeddings with it.
        token = min(sample(search, row, best.value), params.vocabulary - 1u);
    }
#endif
    if me.index == 0u {
        let done = search.length + 1u == search.max_length || is_end(search, token);
        state[tokens_at(search, 0u) + search.length] = token;
        reports[row] = vec4u(token, 0u, select(0u, DONE, done), 0u);
        advance(search, done);
    }
}
