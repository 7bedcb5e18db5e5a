//! The GPU work of the loop, each kind from its own cached plans.

use super::cache::Cache;
use super::search::Running;
use crate::error::Result;
use crate::kernels::{self, Choice, Report};
use crate::scheduler::{Count, Feed, Input, Memory, PlanCache, Pool, Submission, bucket};
use crate::transformer::{Caches, Capacity, Packed, Ports, Transformer};

/// Changes to the state in one dispatch.
const MAX_CHANGES: usize = 1 << 16;

/// Plans bind the caches and the state, and are dropped when one of those is replaced.
#[derive(Default)]
pub struct Plans {
    pool: Pool,
    patches: PlanCache<usize, (Count, Input)>,
    sources: PlanCache<Capacity, Ports>,
    prefills: PlanCache<Capacity, Ports>,
    steps: PlanCache<(usize, [usize; 2], Choice), StepPorts>,
}

impl Plans {
    pub fn clear(&mut self) {
        *self = Self { pool: std::mem::take(&mut self.pool).without_plans(), ..Self::default() };
    }
}

struct StepPorts {
    beams: (Count, Input),
    searches: (Count, Input),
    reports: Memory,
}

/// One turn's submission.
pub struct Passes<'a> {
    pub model: &'a Transformer,
    pub plans: &'a mut Plans,
    pub caches: &'a [Cache; 2],
    pub state: &'a crate::gpu::Buffer,
    pub token_budget: usize,
    pub submission: Submission<'a>,
}

fn caches<'a>([own, source]: &'a [Cache; 2], slots: &'a Memory) -> Caches<'a> {
    Caches { own: &own.layers, source: &source.layers, slots }
}

impl Passes<'_> {
    pub fn patch(&mut self, changes: &[[u32; 2]]) -> Result<()> {
        for changes in changes.chunks(MAX_CHANGES) {
            let capacity = changes.len().next_power_of_two().max(4096);
            let (plan, (count, input)) =
                self.plans.patches.get(&self.model.gpu, &mut self.plans.pool, capacity, |plan| {
                    let (count, input) = (plan.count(capacity), plan.input::<[u32; 2]>(capacity));
                    kernels::patch(plan, count, &input.into(), self.state);
                    (count, input)
                })?;
            let mut feed = Feed::default();
            feed.count(*count, changes.len());
            feed.set(*input, changes);
            self.submission.run(plan, feed)?;
        }
        Ok(())
    }

    /// Encodes the sources of newly admitted searches.
    pub fn encode(&mut self, admitted: &[Running]) -> Result<()> {
        let Some(encoder) = &self.model.encoder else { return Ok(()) };
        let empty = || Packed::new(encoder, &self.model.gpu.capabilities);
        let mut packed = empty();
        for running in admitted {
            let source = &running.search.request.source;
            if packed.rows.len() + source.len() > self.token_budget {
                self.run(&std::mem::replace(&mut packed, empty()), true)?;
            }
            let rows = packed.push(source, 0..source.len());
            rows.iter_mut().zip(&running.source_slots).for_each(|(row, slot)| row.slot = *slot);
        }
        self.run(&packed, true)
    }

    /// Caches all of their prompts but the last token, with which the first step starts.
    pub fn prefill(&mut self, admitted: &[Running]) -> Result<()> {
        let empty = || Packed::new(self.model.decoding_stack(), &self.model.gpu.capabilities);
        let mut packed = empty();
        for running in admitted {
            let (tokens, mut first) = (&running.search.tokens, running.cached);
            while first + 1 < tokens.len() {
                let end = (tokens.len() - 1).min(first + self.token_budget - packed.rows.len());
                for row in packed.push(tokens, first..end) {
                    (row.slot, row.own_at) = (running.slots[row.position as usize], running.slots_at(0) as u32);
                    (row.source_at, row.source_count) = (running.source_at as u32, running.source_slots.len() as u32);
                }
                if packed.rows.len() == self.token_budget {
                    self.run(&std::mem::replace(&mut packed, empty()), false)?;
                }
                first = end;
            }
        }
        self.run(&packed, false)
    }

    fn run(&mut self, packed: &Packed<'_>, of_source: bool) -> Result<()> {
        if packed.rows.is_empty() {
            return Ok(());
        }
        let (model, slots) = (self.model, self.state.into());
        let (capacity, caches) = (packed.capacity(model.max_rows), caches(self.caches, &slots));
        let (plan, ports) = if of_source {
            self.plans
                .sources
                .get(&model.gpu, &mut self.plans.pool, capacity, |plan| model.record_source(plan, capacity, caches))?
        } else {
            self.plans
                .prefills
                .get(&model.gpu, &mut self.plans.pool, capacity, |plan| model.record_prefill(plan, capacity, caches))?
        };
        let mut feed = Feed::default();
        ports.feed(&mut feed, packed);
        self.submission.run(plan, feed)
    }

    /// One step of these searches. Reads back a [`Report`] for each of their beams.
    pub fn step(&mut self, stepping: &[&Running]) -> Result<()> {
        let (mut beams, mut searches) = (Vec::new(), Vec::new());
        let (mut keys, mut choice) = ([512; 2], Choice::default());
        for running in stepping {
            let address = running.address as u32;
            searches.push([address, beams.len() as u32]);
            beams.extend((0..running.search.beams() as u32).map(|beam| [address, beam]));
            keys = [keys[0].max(running.length), keys[1].max(running.source_slots.len())];
            choice = choice.union(running.search.choice());
        }
        let (rows, keys) = (bucket(beams.len()), keys.map(usize::next_power_of_two));
        let (model, state, slots) = (self.model, self.state, self.state.into());
        let (plan, ports) = self.plans.steps.get(&model.gpu, &mut self.plans.pool, (rows, keys, choice), |plan| {
            let [beams, searches] = [(); 2].map(|()| (plan.count(rows), plan.input::<[u32; 2]>(rows)));
            let next = kernels::next_rows(plan, beams.0, &beams.1.into(), state);
            let logits = model.record_step(plan, beams.0, next, keys, caches(self.caches, &slots));
            let list = (searches.0, &searches.1.into());
            let reports = kernels::choose(plan, (&logits, model.vocabulary), &beams.1.into(), list, state, choice);
            StepPorts { beams, searches, reports: plan.output(reports) }
        })?;
        let mut feed = Feed::default();
        for ((count, input), values) in [(ports.beams, &beams), (ports.searches, &searches)] {
            feed.count(count, values.len());
            feed.set(input, values);
        }
        self.submission.run(plan, feed)?;
        self.submission.read(plan, &ports.reports, beams.len() * size_of::<Report>())
    }
}
