//! One request's progress: where it lies on the GPU, and what the host has learnt from the reports.

use super::cache::Cache;
use super::state::State;
use super::{EarlyStopping, Finish, Outcome, Request};
use crate::error::{Result, error};
use crate::kernels::{self, Choice, NO_TOKEN, Report};

const RECORD_WORDS: usize = size_of::<kernels::Search>() / 4;

pub struct Search {
    pub request: Request,
    /// The prompt, and the new tokens that are certain.
    pub tokens: Vec<u32>,
    pub max_length: usize,
}

/// A search that has a place on the GPU.
pub struct Running {
    pub id: u64,
    pub search: Search,
    pub address: usize,
    history_at: usize,
    pub source_at: usize,
    /// The length that it has once the submitted steps have run, unless it stops.
    pub length: usize,
    /// The positions that have slots.
    supplied: usize,
    /// With one beam, these are in the order of their positions.
    pub slots: Vec<u32>,
    pub source_slots: Vec<u32>,
    pub cached: usize,
    /// Each step's token and parent for each beam.
    lattice: Vec<Vec<Report>>,
    best: Vec<u32>,
}

impl Search {
    pub fn beams(&self) -> usize {
        self.request.rules.beams
    }

    /// The most cache slots that it can come to need, of its own and for its source.
    pub fn reservation(&self) -> [usize; 2] {
        let prompt = self.request.prompt.len();
        [prompt - 1 + (self.max_length - prompt) * self.beams(), self.request.source.len()]
    }

    pub fn choice(&self) -> Choice {
        let (rules, beams) = (&self.request.rules, self.beams() > 1);
        Choice { sampling: rules.sampling.is_some(), beams, penalised_beams: beams && rules.repetition_penalty != 1.0 }
    }
}

impl Running {
    /// Lays the search out in `state`. `slots` already hold the keys and values of its first tokens.
    pub fn admit(
        id: u64,
        search: Search,
        mut slots: Vec<u32>,
        state: &mut State,
        [own, source]: &mut [Cache; 2],
    ) -> Self {
        let (rules, length, beams) = (&search.request.rules, search.tokens.len(), search.beams());
        let cached = slots.len();
        slots.extend(own.take(length - 1 - cached));
        let source_slots = source.take(search.request.source.len());

        // The record; scores, end tokens, the source's slots, the index of bans and their phrases; the history.
        let phrases = rules.banned.concat();
        let sizes = [
            RECORD_WORDS,
            2 * beams,
            rules.ends.len(),
            source_slots.len(),
            2 * rules.banned.len(),
            phrases.len(),
            2 * beams * search.max_length,
        ];
        let mut next = state.allocate(sizes.iter().sum());
        let [address, scores_at, ends_at, source_at, bans_at, phrases_at, history_at] = sizes.map(|size| {
            next += size;
            next - size
        });
        let [scores, ends, sources, bans, history] =
            [scores_at, ends_at, source_at, bans_at, history_at].map(|at| at as u32);
        let record = kernels::Search {
            scores_at: scores,
            ends_at: ends,
            source_at: sources,
            bans_at: bans,
            history_at: history,
            ..record(&search)
        };
        state.write(address, bytemuck::cast::<_, [u32; RECORD_WORDS]>(record));
        // Only the first beam is alive at the start, or all would find the same candidates.
        state.write(scores_at, (0..beams).map(|beam| if beam == 0 { 0.0f32 } else { -1e9 }.to_bits()));
        state.write(ends_at, rules.ends.iter().copied());
        state.write(source_at, source_slots.iter().copied());
        let index = rules.banned.iter().scan(phrases_at, |at, phrase| {
            *at += phrase.len();
            Some([(*at - phrase.len()) as u32, phrase.len() as u32])
        });
        state.write(bans_at, index.flatten());
        state.write(phrases_at, phrases);

        let (lattice, best) = (Vec::new(), Vec::new());
        let running = Self {
            id,
            search,
            address,
            history_at,
            source_at,
            length,
            supplied: length - 1,
            slots,
            source_slots,
            cached,
            lattice,
            best,
        };
        for beam in 0..beams {
            state.write(running.slots_at(beam) - running.search.max_length, running.search.tokens.iter().copied());
            state.write(running.slots_at(beam), running.slots.iter().copied());
        }
        running
    }

    pub fn slots_at(&self, beam: usize) -> usize {
        self.history_at + (2 * beam + 1) * self.search.max_length
    }

    pub fn has_steps_left(&self) -> bool {
        self.length < self.search.max_length
    }

    pub fn lacks_slots(&self) -> bool {
        self.has_steps_left() && self.supplied < self.length
    }

    /// Gives each beam slots for the next `steps` steps.
    pub fn supply(&mut self, steps: usize, state: &mut State, cache: &mut Cache) {
        let end = (self.length - 1 + steps).min(self.search.max_length - 1);
        for beam in 0..self.search.beams() {
            let slots = cache.take(end - self.supplied);
            state.write(self.slots_at(beam) + self.supplied, slots.iter().copied());
            self.slots.extend(slots);
        }
        self.supplied = end;
    }

    /// Takes in one step's reports, one a beam. Returns the outcome once there is one.
    pub fn learn(&mut self, reports: &[Report]) -> Option<Result<Outcome>> {
        let report = reports[0];
        if report.invalid() {
            return Some(Err(error!(
                Checkpoint,
                "no next token can be chosen: the logits are not finite, or every token is banned"
            )));
        }
        let certain = if let [single] = reports {
            vec![single.token]
        } else {
            if let Some((beam, token)) = report.new_best() {
                self.best = self.trace(beam, token);
            }
            self.lattice.push(reports.to_vec());
            if report.done() { std::mem::take(&mut self.best) } else { Vec::new() }
        };
        let Search { request, tokens, max_length } = &mut self.search;
        let stopped = certain.into_iter().any(|token| {
            tokens.push(token);
            request.listener.token(token)
        });
        (stopped || report.done()).then(|| {
            let ids = tokens[request.prompt.len()..].to_vec();
            // An end token that was forced on the last place did not end the text.
            let forced = request.rules.forced_last.is_some() && tokens.len() == *max_length;
            let ended = !forced && ids.last().is_some_and(|last| request.rules.ends.contains(last));
            Ok(Outcome {
                ids,
                finish: if stopped || ended { Finish::Stop } else { Finish::Length },
                cached: self.cached,
            })
        })
    }

    /// The hypothesis that extends `beam` by `token`.
    fn trace(&self, mut beam: u32, token: u32) -> Vec<u32> {
        let mut tokens = vec![token];
        for step in self.lattice.iter().rev() {
            tokens.push(step[beam as usize].token);
            beam = step[beam as usize].parent;
        }
        tokens.reverse();
        tokens
    }
}

/// All of a search's record but its addresses.
fn record(search: &Search) -> kernels::Search {
    let (rules, prompt) = (&search.request.rules, search.request.prompt.len());
    let mut record = kernels::Search {
        beams: rules.beams as u32,
        length: search.tokens.len() as u32,
        prompt_length: prompt as u32,
        min_length: prompt.saturating_add(rules.min_new_tokens).min(search.max_length) as u32,
        max_length: search.max_length as u32,
        source_count: search.request.source.len() as u32,
        end_count: rules.ends.len() as u32,
        ban_count: rules.banned.len() as u32,
        forced_first: rules.forced_first.unwrap_or(NO_TOKEN),
        forced_last: rules.forced_last.unwrap_or(NO_TOKEN),
        no_repeat_ngram_size: rules.no_repeat_ngram_size,
        repetition_penalty: rules.repetition_penalty,
        length_penalty: rules.length_penalty,
        early_stopping: match rules.early_stopping {
            EarlyStopping::Heuristic => 0,
            EarlyStopping::Always => 1,
            EarlyStopping::Never => 2,
        },
        renormalize: rules.renormalize.into(),
        ..Default::default()
    };
    if let Some(sampling) = rules.sampling {
        (record.temperature, record.top_k) = (sampling.temperature, sampling.top_k);
        (record.top_p, record.min_p) = (sampling.top_p, sampling.min_p);
        (record.seed_low, record.seed_high) = (sampling.seed as u32, (sampling.seed >> 32) as u32);
    }
    record
}
