//! The kernels that keep the token loop on the GPU: constraints, greedy choice, sampling and the beam step.

use super::{Row, Softmax, Tensor, softmax, threads};
use crate::gpu::Buffer;
use crate::scheduler::{Count, Dispatch, Memory, Recorder};

pub const MAX_BEAMS: usize = 32;
pub const NO_TOKEN: u32 = u32::MAX;
/// Logits that one workgroup summarises.
const CHUNK: usize = 1024;

/// Declares a struct of words, and the list from which `decoding/state.wgsl` declares its twin.
macro_rules! shared_with_wgsl {
    ($(#[$doc:meta])* $name:ident { $($(#[$field_doc:meta])* $field:ident: $type:ident,)* }) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
        #[repr(C)]
        pub struct $name { $($(#[$field_doc])* pub $field: $type,)* }

        const FIELDS: &[[&str; 2]] = &[$([stringify!($field), stringify!($type)],)*];
    };
}

shared_with_wgsl! {
    /// One request in the state buffer. Lengths count the prompt; names that end in `_at` are addresses.
    Search {
        beams: u32,
        length: u32,
        prompt_length: u32,
        min_length: u32,
        max_length: u32,
        stopped: u32,
        /// For each beam, `max_length` tokens and then as many cache slots.
        history_at: u32,
        /// The cache slots of the encoded source.
        source_at: u32,
        source_count: u32,
        /// The score of each running beam, then those of the `finished` best hypotheses.
        scores_at: u32,
        finished: u32,
        ends_at: u32,
        end_count: u32,
        /// The address and size of each banned phrase.
        bans_at: u32,
        ban_count: u32,
        forced_first: u32,
        forced_last: u32,
        no_repeat_ngram_size: u32,
        repetition_penalty: f32,
        length_penalty: f32,
        /// 0 for the heuristic, 1 for always, 2 for never.
        early_stopping: u32,
        renormalize: u32,
        /// Zero for no sampling.
        temperature: f32,
        top_k: u32,
        top_p: f32,
        min_p: f32,
        seed_low: u32,
        seed_high: u32,
    }
}

/// What one step did to one beam. The outcome of a search is in the report of its first beam.
#[derive(Debug, Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Report {
    pub token: u32,
    pub parent: u32,
    flags: u32,
    best_token: u32,
}

impl Report {
    pub fn done(self) -> bool {
        self.flags & 1 != 0
    }

    /// The beam and the last token of a finished hypothesis that beats all earlier ones.
    pub fn new_best(self) -> Option<(u32, u32)> {
        (self.flags & 2 != 0).then_some((self.flags >> 8, self.best_token))
    }

    /// The logits were not finite, or every token was banned.
    pub fn invalid(self) -> bool {
        self.flags & 4 != 0
    }
}

fn with_state(shader: &'static str, count: Count) -> Dispatch {
    let fields: Vec<_> = FIELDS.iter().map(|field| field.to_vec()).collect();
    Dispatch::new(shader, count).constant("search_fields", fields)
}

/// Writes `changes`, pairs of an address and a value.
pub fn patch(plan: &mut Recorder, count: Count, changes: &Memory, state: &Buffer) {
    let dispatch = Dispatch::new("decoding/patch", count).grid(1, 64).constant("THREADS", 64);
    plan.push(dispatch.read("changes", changes).write("state", state));
}

/// A [`Row`] for each of `beams`, pairs of a search's address and a beam.
pub fn next_rows(plan: &mut Recorder, count: Count, beams: &Memory, state: &Buffer) -> Memory {
    let rows = plan.scratch(count.capacity * size_of::<Row>());
    let dispatch = with_state("decoding/next_rows", count).grid(1, 32).constant("THREADS", 32);
    plan.push(dispatch.read("state", state).read("beams", beams).write("rows", &rows));
    rows
}

/// Which kinds of search a step must serve, beyond greedy ones.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Choice {
    pub sampling: bool,
    pub beams: bool,
    pub penalised_beams: bool,
}

impl Choice {
    pub fn union(self, other: Self) -> Self {
        Self {
            sampling: self.sampling || other.sampling,
            beams: self.beams || other.beams,
            penalised_beams: self.penalised_beams || other.penalised_beams,
        }
    }
}

/// Advances each of `searches`, pairs of an address and a first row. Returns a [`Report`] for each row.
pub fn choose(
    plan: &mut Recorder,
    (logits, vocabulary): (&Tensor, usize),
    beams: &Memory,
    (search_count, searches): (Count, &Memory),
    state: &Buffer,
    choice: Choice,
) -> Memory {
    let rows = logits.rows;
    let chunk_count = logits.width.div_ceil(CHUNK);
    let chunks = plan.scratch(rows.capacity * chunk_count * 16);
    let reports = plan.scratch(rows.capacity * size_of::<Report>());
    let log_sums = choice.penalised_beams.then(|| softmax(plan, logits, vocabulary, Softmax::LogSum));
    let capabilities = plan.capabilities;
    let over_chunks = |shader, count, on_gpu| {
        with_state(shader, count)
            .constant("THREADS", threads(&capabilities, on_gpu))
            .constant("CHUNK", CHUNK)
            .integer("vocabulary", vocabulary)
            .integer("quads", logits.width / 4)
            .integer("chunks", chunk_count)
            .write("chunks", &chunks)
    };
    plan.push(
        over_chunks("decoding/constrain", rows, 64)
            .grid(chunk_count, 1)
            .read("state", state)
            .read("beams", beams)
            .with(log_sums, |dispatch, log_sums| dispatch.read("log_sums", log_sums))
            .write("logits", &logits.memory),
    );
    plan.push(
        over_chunks("decoding/choose", search_count, if choice.sampling { 256 } else { 64 })
            .constant("changes_state", true)
            .constant("with_sampling", choice.sampling)
            .constant("with_beams", choice.beams)
            .constant("MAX_BEAMS", MAX_BEAMS)
            .read("searches", searches)
            .read("logits", &logits.memory)
            .write("state", state)
            .write("reports", &reports),
    );
    reports
}
