// Applies a search's penalties, bans and forced tokens to its logits, in place, and summarises them.
// A workgroup takes one chunk of one row.
#include "shared/prelude.wgsl"
#include "shared/reduce.wgsl"
#include "decoding/state.wgsl"
#include "decoding/chunks.wgsl"

@group(0) @binding({{ at.beams }}) var<storage, read> beams: array<vec2u>;
@group(0) @binding({{ at.logits }}) var<storage, read_write> logits: array<vec4f>;
#if at.log_sums
// Beam search penalises log-probabilities, not logits.
@group(0) @binding({{ at.log_sums }}) var<storage, read> log_sums: array<f32>;
#endif

const THREADS = {{ THREADS }}u;
// A bit for each token of the chunk that the beam has used, then one for each that it may not use.
const USED = 0u;
const BANNED = CHUNK_QUADS / 8u;
var<workgroup> marks: array<atomic<u32>, 2u * BANNED>;

fn mark(kind: u32, token: u32) {
    if token / (CHUNK_QUADS * 4u) == me.group.x {
        atomicOr(&marks[kind + token / 32u % BANNED], 1u << (token % 32u));
    }
}

fn marked(kind: u32, quad: u32) -> vec4<bool> {
    let bits = atomicLoad(&marks[kind + quad / 8u % BANNED]) >> (quad % 8u * 4u);
    return (vec4u(bits) & vec4u(1u, 2u, 4u, 8u)) != vec4u();
}

// Bans the last of the `size` tokens at `phrase` if the others are what the beam ends with.
fn ban_completion(phrase: u32, size: u32, history_end: u32) {
    var matches = true;
    for (var back = 1u; back < size && matches; back++) {
        matches = state[phrase + size - 1u - back] == state[history_end - back];
    }
    if matches {
        mark(BANNED, state[phrase + size - 1u]);
    }
}

fn mark_tokens(search: Search, history: u32) {
    let end = history + search.length;
    let ngram = search.no_repeat_ngram_size;
    if search.repetition_penalty != 1.0 || ngram > 0u {
        for (var at = history + me.index; at < end; at += THREADS) {
            mark(USED, state[at]);
            if ngram > 0u && ngram <= end - at {
                ban_completion(at, ngram, end);
            }
        }
    }
    for (var index = me.index; index < search.ban_count; index += THREADS) {
        let size = state[search.bans_at + index * 2u + 1u];
        if size <= search.length {
            ban_completion(state[search.bans_at + index * 2u], size, end);
        }
    }
    if search.length < search.min_length {
        for (var index = me.index; index < search.end_count; index += THREADS) {
            mark(BANNED, state[search.ends_at + index]);
        }
    }
}

fn penalised(search: Search, values: vec4f) -> vec4f {
#if at.log_sums
    if search.beams > 1u {
        return (values - log_sums[block()]) * search.repetition_penalty + log_sums[block()];
    }
#endif
    return select(values / search.repetition_penalty, values * search.repetition_penalty, values < vec4f());
}

@compute @workgroup_size(THREADS)
fn main(invocation: Invocation) {
    me = invocation;
    let search = open_search(beams[block()].x);
    for (var word = me.index; word < 2u * BANNED; word += THREADS) {
        atomicStore(&marks[word], 0u);
    }
    workgroupBarrier();
    mark_tokens(search, tokens_at(search, beams[block()].y));
    workgroupBarrier();

    var forced = select(NO_TOKEN, search.forced_first, search.length == 1u);
    if search.length + 1u == search.max_length && search.forced_last != NO_TOKEN {
        forced = search.forced_last;
    }
    let renormalize = search.renormalize != 0u || forced != NO_TOKEN;

    var best = Best(LOWEST, NO_TOKEN);
    var total = LogSum(LOWEST, 0.0);
    var invalid = 0.0;
    let end = min((me.group.x + 1u) * CHUNK_QUADS, params.quads);
    for (var quad = me.group.x * CHUNK_QUADS + me.index; quad < end; quad += THREADS) {
        let stored = logits[block() * params.quads + quad];
        // Compared as bits, which fast math cannot assume away: at least 2^96, or NaN.
        invalid += f32(any((bitcast<vec4u>(stored) & vec4u(0x7fffffffu)) >= vec4u(0x6f800000u)));
        let real = token_ids(quad) < vec4u(params.vocabulary);
        var values = select(stored, penalised(search, stored), marked(USED, quad));
        values = select(vec4f(LOWEST), values, real & !marked(BANNED, quad));
        if forced != NO_TOKEN {
            values = select(vec4f(LOWEST), vec4f(), token_ids(quad) == vec4u(forced));
        }
        if any(values != stored) {
            logits[block() * params.quads + quad] = values;
        }
        best = best_of_quad(best, values, quad);
        total = log_sum_add(total, select(select(vec4f(LOWEST), stored, real), values, renormalize));
    }

    let chunk = Chunk(workgroup_best(best), workgroup_log_sum(total), u32(workgroup_max(invalid)));
    if me.index == 0u {
        chunks[block() * params.chunks + me.group.x] = chunk;
    }
}
