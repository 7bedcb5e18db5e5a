// One step of beam search, by the rules of transformers' `generate`.

const MAX_BEAMS = {{ MAX_BEAMS }}u;
// The score of a beam that holds nothing yet.
const DEAD = -1e9f;

// A beam's score minus its row's log-sum: added to a logit, it gives the candidate's score.
var<workgroup> offsets: array<f32, MAX_BEAMS>;
var<workgroup> next_parents: array<u32, MAX_BEAMS>;
var<workgroup> next_tokens: array<u32, MAX_BEAMS>;
var<workgroup> next_scores: array<f32, MAX_BEAMS>;

// Removes the best candidate of all beams. Its index is beam * vocabulary + token.
fn take_candidate(search: Search, first_row: u32) -> Best {
    let first_chunk = first_row * params.chunks;
    var own = Best(LOWEST, NO_TOKEN);
    for (var chunk = me.index; chunk < search.beams * params.chunks; chunk += THREADS) {
        let beam = chunk / params.chunks;
        let best = chunks[first_chunk + chunk].best;
        if best.value > LOWEST {
            own = better(own, Best(best.value + offsets[beam], beam * params.vocabulary + best.index));
        }
    }
    let winner = workgroup_best(own);
    if winner.index == NO_TOKEN {
        return winner;
    }

    // Its chunk is now stood for by the token that comes next in order.
    let beam = winner.index / params.vocabulary;
    let token = winner.index % params.vocabulary;
    let logits_at = (first_row + beam) * params.quads;
    let taken = vec4f(logits[logits_at + token / 4u][token % 4u]);
    let chunk = token / (CHUNK_QUADS * 4u);
    own = Best(LOWEST, NO_TOKEN);
    for (var quad = chunk * CHUNK_QUADS + me.index; quad < min((chunk + 1u) * CHUNK_QUADS, params.quads); quad += THREADS) {
        let values = logits[logits_at + quad];
        let later = (values < taken) | ((values == taken) & (token_ids(quad) > vec4u(token)));
        own = best_of_quad(own, select(vec4f(LOWEST), values, later), quad);
    }
    let runner_up = workgroup_best(own);
    // Written by the one thread that reads it, so no storage barrier is needed.
    if (beam * params.chunks + chunk) % THREADS == me.index {
        chunks[first_chunk + beam * params.chunks + chunk].best = runner_up;
    }
    return winner;
}

// Sorts a score into the finished ones, which keep the best `beams`. True if it is now the first.
fn insert_finished(search: Search, finished: u32, score: f32) -> bool {
    let at = search.scores_at + search.beams;
    var place = finished;
    for (; place > 0u && bitcast<f32>(state[at + place - 1u]) < score; place--) {
        if place < search.beams {
            state[at + place] = state[at + place - 1u];
        }
    }
    if place < search.beams {
        state[at + place] = bitcast<u32>(score);
    }
    return place == 0u;
}

fn cannot_improve(search: Search, finished: u32) -> bool {
    if finished < search.beams {
        return false;
    }
    let longest = search.early_stopping == NEVER && search.length_penalty > 0.0;
    let length = select(search.length + 1u, search.max_length, longest) - search.prompt_length;
    let worst = bitcast<f32>(state[search.scores_at + 2u * search.beams - 1u]);
    return search.early_stopping == ALWAYS || next_scores[0] / pow(f32(length), search.length_penalty) <= worst;
}

// Gives each beam its parent's tokens and slots. The keys and values stay where they are.
fn inherit(search: Search) {
    for (var position = search.prompt_length - 1u + me.index; position < search.length; position += THREADS) {
        var history: array<vec2u, MAX_BEAMS>;
        for (var beam = 0u; beam < search.beams; beam++) {
            let parent = next_parents[beam];
            history[beam] = vec2u(state[tokens_at(search, parent) + position], state[slots_at(search, parent) + position]);
        }
        for (var beam = 0u; beam < search.beams; beam++) {
            state[tokens_at(search, beam) + position] = history[beam].x;
            state[slots_at(search, beam) + position] = history[beam].y;
        }
    }
}

fn beam_step(search: Search, first_row: u32) {
    for (var beam = 0u; beam < search.beams; beam++) {
        var own = LogSum(LOWEST, 0.0);
        for (var chunk = me.index; chunk < params.chunks; chunk += THREADS) {
            let log_sum = chunks[(first_row + beam) * params.chunks + chunk].log_sum;
            own = log_sum_add(own, vec4f(log_sum, LOWEST, LOWEST, LOWEST));
        }
        let log_sum = workgroup_log_sum(own);
        if me.index == 0u {
            offsets[beam] = bitcast<f32>(state[search.scores_at + beam]) - log_sum;
            next_parents[beam] = 0u;
            next_tokens[beam] = 0u;
            next_scores[beam] = DEAD;
        }
    }
    workgroupBarrier();

    // Thread 0 keeps the books.
    let last_step = search.length + 1u == search.max_length;
    var finished = search.finished;
    var outcome = vec2u();
    var running = 0u;
    for (var rank = 0u; select(running, rank, last_step) < search.beams; rank++) {
        let candidate = take_candidate(search, first_row);
        if candidate.index == NO_TOKEN {
            break;
        }
        let parent = candidate.index / params.vocabulary;
        let token = candidate.index % params.vocabulary;
        if !last_step && !is_end(search, token) {
            if me.index == 0u {
                next_parents[running] = parent;
                next_tokens[running] = token;
                next_scores[running] = candidate.value;
            }
            running++;
        } else if rank < search.beams && me.index == 0u {
            let length = f32(search.length + 1u - search.prompt_length);
            if insert_finished(search, finished, candidate.value / pow(length, search.length_penalty)) {
                outcome = vec2u(NEW_BEST | (parent << 8u), token);
            }
            finished = min(finished + 1u, search.beams);
        }
    }
    workgroupBarrier();

    inherit(search);
    if me.index == 0u {
        let done = running == 0u || cannot_improve(search, finished);
        outcome.x |= select(0u, DONE, done);
        for (var beam = 0u; beam < search.beams; beam++) {
            state[tokens_at(search, beam) + search.length] = next_tokens[beam];
            state[search.scores_at + beam] = bitcast<u32>(next_scores[beam]);
            reports[first_row + beam] = vec4u(next_tokens[beam], next_parents[beam], outcome);
        }
        state[search.at + FINISHED] = finished;
        advance(search, done);
    }
}
