//! The loop itself. Each turn submits one step and then reads the reports of the step before, so the GPU never waits.

use std::collections::VecDeque;
use std::sync::Arc;

use super::cache::Cache;
use super::passes::{Passes, Plans};
use super::search::{Running, Search};
use super::state::State;
use super::{Outcome, Request};
use crate::error::{Error, Result, ensure};
use crate::kernels::Report;
use crate::scheduler::{Pending, Submission};
use crate::transformer::Transformer;

const MAX_ROWS: usize = 256;
/// Steps for which slots are handed out at once. Between hand-outs a step needs no write from the host.
const SUPPLY_STEPS: usize = 16;
const KEPT_CONVERSATIONS: usize = 8;

pub struct Engine {
    model: Arc<Transformer>,
    waiting: VecDeque<Search>,
    running: Vec<Running>,
    /// Submitted steps, with the id and beams of each search in them.
    in_flight: VecDeque<(Pending, Vec<(u64, usize)>)>,
    admitted: u64,
    /// Shrink when the GPU runs out of memory, until the engine is next idle.
    limits: Limits,
    memory: Memory,
}

#[derive(Clone, Copy)]
struct Limits {
    rows: usize,
    tokens: usize,
}

impl Limits {
    fn new(model: &Transformer) -> Self {
        let tokens = model.token_budget();
        Self { rows: MAX_ROWS.min(model.max_result_rows()).min(tokens), tokens }
    }
}

/// All that the engine holds on the GPU.
struct Memory {
    /// For the decoder's own keys and values, and for the source's.
    caches: [Cache; 2],
    state: State,
    plans: Plans,
    /// Tokens and their slots, oldest first.
    kept: VecDeque<(Vec<u32>, Vec<u32>)>,
}

impl Memory {
    fn new(model: &Transformer) -> Self {
        let caches = model.slot_bytes().map(|bytes| Cache::new(&model.gpu, bytes));
        Self { caches, state: State::default(), plans: Plans::default(), kept: VecDeque::new() }
    }

    /// The slots of a kept conversation that `tokens` continue.
    fn resume(&mut self, tokens: &[u32]) -> Vec<u32> {
        let shared = |kept: &[u32]| kept.iter().zip(&tokens[..tokens.len() - 1]).take_while(|(a, b)| a == b).count();
        let candidates = self.kept.iter().enumerate().map(|(index, (kept, _))| (shared(kept), index, kept.len()));
        // A common system prompt alone is no reason to take over another conversation's cache.
        let Some((shared, index, _)) = candidates.filter(|&(shared, _, length)| 3 * shared >= length).max() else {
            return Vec::new();
        };
        let (_, mut slots) = self.kept.remove(index).unwrap_or_default();
        self.caches[0].release(slots.drain(shared..));
        slots
    }

    /// Forgets old conversations until `reserved` slots fit beside the rest.
    fn evict(&mut self, reserved: usize) {
        let held = |kept: &VecDeque<(_, Vec<_>)>| kept.iter().map(|(_, slots)| slots.len()).sum::<usize>();
        while self.kept.len() > KEPT_CONVERSATIONS || reserved + held(&self.kept) > self.caches[0].limit {
            let Some((_, slots)) = self.kept.pop_front() else { break };
            self.caches[0].release(slots);
        }
    }
}

impl Engine {
    pub fn new(model: Arc<Transformer>) -> Self {
        Self {
            waiting: VecDeque::new(),
            running: Vec::new(),
            in_flight: VecDeque::new(),
            admitted: 0,
            limits: Limits::new(&model),
            memory: Memory::new(&model),
            model,
        }
    }

    pub fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.running.is_empty() && self.in_flight.is_empty()
    }

    pub fn add(&mut self, request: Request) {
        if self.is_idle() {
            self.limits = Limits::new(&self.model);
        }
        match self.max_length(&request) {
            Ok(max_length) => self.waiting.push_back(Search { tokens: request.prompt.clone(), request, max_length }),
            Err(error) => request.listener.done(Err(error)),
        }
    }

    /// Checks a request, and returns the length at which it must stop.
    fn max_length(&self, request: &Request) -> Result<usize> {
        let (model, rules, prompt) = (&self.model, &request.rules, request.prompt.len());
        model.encoder.iter().try_for_each(|encoder| model.check_ids(encoder, &request.source))?;
        model.check_vocabulary(&request.prompt)?;
        model.check_vocabulary(&[rules.forced_first, rules.forced_last].into_iter().flatten().collect::<Vec<_>>())?;
        let [own, source] = &self.memory.caches;
        let limit =
            model.decoding_stack().max_positions.unwrap_or(usize::MAX).min(own.limit.saturating_sub(rules.beams - 1));
        ensure!(
            (1..=limit).contains(&prompt),
            Input,
            "the prompt has {prompt} tokens, but this model takes 1 to {limit}"
        );
        ensure!(request.source.len() <= source.limit, Input, "this GPU holds at most {} source tokens", source.limit);
        // The last token is never read, so it needs neither a position nor a slot.
        let room = (limit + 1 - prompt).min((own.limit + 1 - prompt) / rules.beams);
        Ok(prompt + rules.max_new_tokens.min(room))
    }

    pub fn turn(&mut self) {
        let cancelled = |search: &Search| search.request.wanted.strong_count() == 0;
        while let Some(index) = self.running.iter().position(|running| cancelled(&running.search)) {
            self.retire(index);
        }
        self.waiting.retain(|search| !cancelled(search));
        let advanced = self.submit().and_then(|submitted| {
            while self.in_flight.len() > usize::from(submitted) {
                self.collect()?;
            }
            Ok(())
        });
        if let Err(error) = advanced {
            self.recover(&error);
        }
    }

    fn reserved(&self) -> [usize; 2] {
        let reservations = self.running.iter().map(|running| running.search.reservation());
        reservations.fold([0; 2], |sum, next| [sum[0] + next[0], sum[1] + next[1]])
    }

    fn admit(&mut self) {
        let mut rows: usize = self.running.iter().map(|running| running.search.beams()).sum();
        // Encoding one source at a time would cost as much as the steps, so a long queue waits for several places.
        let room = self.limits.rows.saturating_sub(rows);
        if room < self.limits.rows / 4 && self.waiting.iter().take(room + 1).map(Search::beams).sum::<usize>() > room {
            return;
        }
        let mut reserved = self.reserved();
        while let Some(search) = self.waiting.pop_front() {
            rows += search.beams();
            reserved = [0, 1].map(|kind| reserved[kind] + search.reservation()[kind]);
            let fits = rows <= self.limits.rows
                && self.memory.caches.iter().zip(reserved).all(|(cache, slots)| slots <= cache.shared_limit());
            if !fits && !self.running.is_empty() {
                self.waiting.push_front(search);
                break;
            }
            let slots = if search.request.keep_cache { self.memory.resume(&search.tokens) } else { Vec::new() };
            self.memory.evict(reserved[0]);
            self.admitted += 1;
            self.running.push(Running::admit(
                self.admitted,
                search,
                slots,
                &mut self.memory.state,
                &mut self.memory.caches,
            ));
        }
    }

    /// Admits what fits and submits one step. Returns whether there was a step to take.
    fn submit(&mut self) -> Result<bool> {
        let established = self.running.len();
        self.admit();
        let (model, gpu) = (&*self.model, &*self.model.gpu);
        let Memory { caches, state, plans, .. } = &mut self.memory;
        if self.running.iter().any(Running::lacks_slots) {
            self.running.iter_mut().for_each(|running| running.supply(SUPPLY_STEPS, state, &mut caches[0]));
        }
        let stepping: Vec<_> = self.running.iter().filter(|running| running.has_steps_left()).collect();
        if stepping.is_empty() {
            return Ok(false);
        }
        if [caches[0].grow(gpu)?, caches[1].grow(gpu)?, state.grow(gpu)?].contains(&true) {
            plans.clear();
        }
        let changes = std::mem::take(&mut state.changes);
        let state = state.buffer.as_ref().expect("the state has grown");
        let submission = Submission::new(gpu)?;
        let mut passes = Passes { model, plans, caches, state, token_budget: self.limits.tokens, submission };
        passes.patch(&changes)?;
        passes.encode(&self.running[established..])?;
        passes.prefill(&self.running[established..])?;
        passes.step(&stepping)?;
        let members = stepping.iter().map(|running| (running.id, running.search.beams())).collect();
        self.in_flight.push_back((passes.submission.submit()?, members));
        self.running.iter_mut().for_each(|running| running.length += usize::from(running.has_steps_left()));
        Ok(true)
    }

    /// Reads the oldest step in flight. What it computed for searches that have ended is dropped.
    fn collect(&mut self) -> Result<()> {
        let Some((pending, members)) = self.in_flight.pop_front() else { return Ok(()) };
        let reports: Vec<Report> = pending.wait(&self.model.gpu)?.concat();
        let mut first = 0;
        for (id, beams) in members {
            first += beams;
            let Ok(index) = self.running.binary_search_by_key(&id, |running| running.id) else { continue };
            if let Some(outcome) = self.running[index].learn(&reports[first - beams..first]) {
                self.conclude(index, outcome);
            }
        }
        Ok(())
    }

    fn conclude(&mut self, index: usize, outcome: Result<Outcome>) {
        let Running { search, slots, .. } = &mut self.running[index];
        if search.request.keep_cache && search.beams() == 1 && outcome.is_ok() {
            let read = search.tokens.len() - 1;
            self.memory.kept.push_back((search.tokens[..read].to_vec(), slots.drain(..read).collect()));
        }
        self.retire(index).request.listener.done(outcome);
    }

    /// Frees a search's memory. Steps in flight may still use it, but all that reuses it is queued behind them.
    fn retire(&mut self, index: usize) -> Search {
        let running = self.running.remove(index);
        self.memory.state.release(running.address);
        self.memory.caches[0].release(running.slots);
        self.memory.caches[1].release(running.source_slots);
        running.search
    }

    /// Starts afresh. After a lack of memory, the searches go on from their certain tokens, fewer at a time.
    fn recover(&mut self, error: &Error) {
        self.in_flight.clear();
        self.memory = Memory::new(&self.model);
        // The driver gets memory back only once the work that used it is done. A failure here shows in the next turn.
        let _ = self.model.gpu.wait(None);
        let searches: Vec<_> = self.running.drain(..).map(|running| running.search).collect();
        if matches!(error, Error::OutOfMemory(_)) && (searches.len() > 1 || self.limits.tokens > 64) {
            self.limits.rows = (searches.iter().map(Search::beams).sum::<usize>() / 2).max(1);
            self.limits.tokens = (self.limits.tokens / 2).max(1);
            searches.into_iter().rev().for_each(|search| self.waiting.push_front(search));
        } else {
            searches.into_iter().for_each(|search| search.request.listener.done(Err(error.clone())));
        }
    }
}
