// Draws a token after temperature, top-k, top-p and min-p, exactly and without sorting.
// A token's depth is its distance below the best logit in fixed point; each filter becomes a greatest depth.

// 2^24 steps a nat. Beyond 64 nats a token's odds are under 1e-27.
const DEPTH_PER_NAT = 16777216.0;
const DEEPEST = (1u << 30u) - 1u;
const BINS = 1024u;

var<workgroup> histogram: array<atomic<u32>, BINS>;
var<workgroup> strip_sums: array<u32, 32>;

struct Distribution {
    logits_at: u32,
    top: f32,
    temperature: f32,
}

fn nats_below_top(distribution: Distribution, quad: u32) -> vec4f {
    let below = distribution.top - logits[distribution.logits_at + min(quad, params.quads - 1u)];
    // Banned tokens and those past the end stay out, however high the temperature.
    let open = (below < vec4f(-0.5 * LOWEST)) & vec4<bool>(quad < params.quads);
    return select(vec4f(65.0), min(below / distribution.temperature, vec4f(65.0)), open);
}

// The least depth at which the tokens so far reach a goal, by a radix search over three digits.
// With `mass_scale` zero each token counts one, and the goal is `top_k`; otherwise it counts its odds times that,
// and the goal is `top_p` of the whole. Sums are integers, so their order does not matter.
fn depth_that_reaches(distribution: Distribution, limit: u32, search: Search, mass_scale: f32) -> u32 {
    var prefix = 0u;
    var goal = search.top_k;
    for (var shift = 20i; shift >= 0i; shift -= 10i) {
        for (var bin = me.index; bin < BINS; bin += THREADS) {
            atomicStore(&histogram[bin], 0u);
        }
        workgroupBarrier();
        for (var quad = me.index; quad < params.quads; quad += 2u * THREADS) {
#for load in range(2)
            let nats{{ load }} = nats_below_top(distribution, quad + {{ load }}u * THREADS);
#endfor
#for load in range(2)
#for lane in range(4)
            {
                let depth = u32(nats{{ load }}[{{ lane }}] * DEPTH_PER_NAT);
                if depth <= limit && depth >> u32(shift + 10i) == prefix {
                    let mass = u32(round(exp(-nats{{ load }}[{{ lane }}]) * mass_scale));
                    atomicAdd(&histogram[(depth >> u32(shift)) % BINS], select(mass, 1u, mass_scale == 0.0));
                }
            }
#endfor
#endfor
        }
        workgroupBarrier();
        for (var strip = me.index; strip < 32u; strip += THREADS) {
            var sum = 0u;
            for (var bin = 0u; bin < 32u; bin++) {
                sum += atomicLoad(&histogram[strip * 32u + (bin + strip) % 32u]);
            }
            strip_sums[strip] = sum;
        }
        workgroupBarrier();
        if mass_scale != 0.0 && shift == 20i {
            var whole = 0u;
            for (var strip = 0u; strip < 32u; strip++) {
                whole += strip_sums[strip];
            }
            goal = max(u32(f32(whole) * search.top_p), 1u);
        }
        // A goal that is never reached ends in the last bin, which keeps everything.
        var bin = 0u;
        for (; bin < BINS - 32u && strip_sums[bin / 32u] < goal; bin += 32u) {
            goal -= strip_sums[bin / 32u];
        }
        for (; bin < BINS - 1u && atomicLoad(&histogram[bin]) < goal; bin++) {
            goal -= atomicLoad(&histogram[bin]);
        }
        prefix = prefix * BINS + bin;
        workgroupBarrier();
    }
    return min(prefix, limit);
}

// An integer hash with good avalanche: the finaliser of MurmurHash3.
fn scramble(value: vec4u) -> vec4u {
    var bits = (value ^ (value >> vec4u(16u))) * 0x85ebca6bu;
    bits = (bits ^ (bits >> vec4u(13u))) * 0xc2b2ae35u;
    return bits ^ (bits >> vec4u(16u));
}

// Gumbel noise that depends on the seed, the step and the token alone.
fn noise(search: Search, quad: u32) -> vec4f {
    let stream = scramble(scramble(vec4u(search.seed_low)) + search.length - search.prompt_length);
    let bits = scramble(scramble(token_ids(quad) ^ vec4u(search.seed_high)) + stream);
    let uniform_draw = min((vec4f(bits) + 0.5) * 2.3283064e-10, vec4f(0.9999999));
    // Rare tokens win on small draws, for which 1 - u would lose digits.
    let series = uniform_draw * (1.0 + 0.5 * uniform_draw);
    return -log(select(-log(1.0 - uniform_draw), series, uniform_draw < vec4f(1e-2)));
}

fn sample(search: Search, row: u32, top: f32) -> u32 {
    let distribution = Distribution(row * params.quads, top, search.temperature);
    var limit = DEEPEST;
    // Top-k, then top-p. One loop, so that the search is compiled once.
    for (var by_mass = 0u; by_mass < 2u; by_mass++) {
        var mass_scale = 0.0;
        if by_mass == 1u && search.top_p < 1.0 {
            var odds = vec4f();
            for (var quad = me.index; quad < params.quads; quad += THREADS) {
                let nats = nats_below_top(distribution, quad);
                odds += select(vec4f(), exp(-nats), vec4u(nats * DEPTH_PER_NAT) <= vec4u(limit));
            }
            mass_scale = 2147483648.0 / sum4(workgroup_sum(odds));
        }
        if mass_scale != 0.0 || (by_mass == 0u && search.top_k != 0u) {
            limit = depth_that_reaches(distribution, limit, search, mass_scale);
        }
    }
    if search.min_p > 0.0 {
        limit = min(limit, u32(clamp(-log(search.min_p), 0.0, 64.0) * DEPTH_PER_NAT));
    }

    var best = Best(LOWEST, NO_TOKEN);
    for (var quad = me.index; quad < params.quads; quad += THREADS) {
        let nats = nats_below_top(distribution, quad);
        let kept = vec4u(nats * DEPTH_PER_NAT) <= vec4u(limit);
        if any(kept) {
            best = best_of_quad(best, select(vec4f(LOWEST), noise(search, quad) - nats, kept), quad);
        }
    }
    return workgroup_best(best).index;
}
