//! Running whole sequences: batches by a token budget, with the next one recorded while the GPU works.

use std::collections::VecDeque;
use std::sync::Mutex;

use super::forward::{Context, Pass, Taps};
use super::{Capacity, Packed, Ports, Sequence, Transformer};
use crate::error::{Error, Result, ensure};
use crate::gpu::lock;
use crate::kernels::{self, Pick, Softmax, Storage, Tensor, padded};
use crate::scheduler::{Count, Feed, Input, Memory, Pending, PlanCache, Pool, Recorder, Submission, bucket};

/// A sequence, and the rows of its last stack that go through the head.
pub struct Job {
    pub sequence: Sequence,
    /// Rows count from the start of the sequence.
    pub picks: Vec<Pick>,
}

/// What comes back for each pick.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Output {
    Values,
    Probabilities,
    /// The log-softmax at the pick's column.
    LogProbability,
}

pub struct Runner {
    pub model: Transformer,
    plans: Mutex<Plans>,
}

#[derive(Default)]
struct Plans {
    pool: Pool,
    bodies: PlanCache<Vec<Capacity>, Vec<Ports>>,
    heads: PlanCache<(usize, Output), (Count, Input, Memory)>,
}

/// A batch that the GPU has been given.
struct Started {
    pending: Pending,
    picks_per_job: Vec<usize>,
}

impl Transformer {
    /// A batch for each stack.
    pub(super) fn pack<'a>(&self, sequences: impl Iterator<Item = &'a Sequence>) -> Vec<Packed<'_>> {
        let stacks = [Some(self.first_stack()), self.target_stack()].into_iter().flatten();
        let mut packed: Vec<_> = stacks.map(|stack| Packed::new(stack, &self.gpu.capabilities)).collect();
        for sequence in sequences {
            let source = packed[0].push_input(sequence)[0];
            for row in
                packed.get_mut(1).into_iter().flat_map(|packed| packed.push(&sequence.target, 0..sequence.target.len()))
            {
                (row.source_at, row.source_count) = (source.own_at, source.own_count);
            }
        }
        packed
    }

    /// Records each stack in turn. Returns its ports, its stream and its taps.
    pub(super) fn record_whole(
        &self,
        plan: &mut Recorder,
        capacities: &[Capacity],
        taps: impl Fn() -> Taps,
    ) -> Vec<(Ports, Tensor, Taps)> {
        let mut source = None;
        let mut recorded = Vec::new();
        for (stack, capacity) in self.encoder.iter().chain(&self.decoder).zip(capacities) {
            let (ports, batch) = Ports::declare(plan, stack, *capacity);
            let mut taps = taps();
            let context = Context::Whole(source.as_ref().map(|(values, rows)| (values, rows)));
            let stream = Pass { plan, stack, batch: &batch, context, taps: &mut taps }.run();
            source = (recorded.len() + 1 < capacities.len()).then(|| (stack.operand(plan, &stream), batch.rows));
            recorded.push((ports, stream, taps));
        }
        recorded
    }
}

impl Runner {
    pub fn new(model: Transformer) -> Self {
        Self { model, plans: Mutex::default() }
    }

    /// Calls `deliver` with the results of each job's picks, end to end. Jobs are drawn only as they are needed.
    pub fn run(
        &self,
        jobs: impl Iterator<Item = Result<Job>>,
        output: Output,
        mut deliver: impl FnMut(Vec<f32>),
    ) -> Result<()> {
        let mut jobs = jobs.fuse();
        let mut waiting = VecDeque::new();
        let mut running = None;
        let mut budget = self.model.token_budget();
        loop {
            crate::interrupt::check()?;
            let batch = self.next_batch(budget, &mut waiting, &mut jobs)?;
            if batch.is_empty() {
                break;
            }
            match self.start(&batch, output) {
                Ok(started) => {
                    if let Some(earlier) = running.replace(started) {
                        self.finish(earlier, output, &mut deliver)?;
                    }
                }
                Err(Error::OutOfMemory(_)) if batch.len() > 1 => {
                    budget = batch.iter().map(|job| self.cost(job)).sum::<usize>() / 2;
                    // The driver gets memory back only once the work that used it is done.
                    self.model.gpu.wait(None)?;
                    batch.into_iter().rev().for_each(|job| waiting.push_front(job));
                }
                Err(error) => return Err(error),
            }
        }
        running.map_or(Ok(()), |last| self.finish(last, output, &mut deliver))
    }

    /// The most rows that a job adds to any buffer.
    fn cost(&self, job: &Job) -> usize {
        let projected = self.model.first_stack().projected_keys().unwrap_or(0);
        // Sequences are counted in buckets, which can double them.
        job.sequence.ids.len().max(job.sequence.target.len()).max(2 * projected)
    }

    fn next_batch(
        &self,
        budget: usize,
        waiting: &mut VecDeque<Job>,
        jobs: &mut impl Iterator<Item = Result<Job>>,
    ) -> Result<Vec<Job>> {
        let (mut batch, mut tokens) = (Vec::<Job>::new(), 0);
        while let Some(job) = waiting.pop_front().map(Ok).or_else(|| jobs.next()).transpose()? {
            self.model.check(&job.sequence)?;
            tokens += self.cost(&job);
            let alone = |job: &Job| job.sequence.relations.is_some();
            if batch.first().is_some_and(|first| tokens > budget || alone(first) || alone(&job)) {
                waiting.push_front(job);
                break;
            }
            batch.push(job);
        }
        Ok(batch)
    }

    fn start(&self, jobs: &[Job], output: Output) -> Result<Started> {
        let packed = self.model.pack(jobs.iter().map(|job| &job.sequence));
        let (mut picks, mut first_row) = (Vec::new(), 0);
        for job in jobs {
            let rows = if packed.len() > 1 { job.sequence.target.len() } else { job.sequence.ids.len() } as u32;
            for pick in &job.picks {
                let inside = pick.rows > 0 && pick.first_row + pick.rows <= rows;
                assert!(
                    inside && (pick.column as usize) < self.model.result_width(),
                    "tasks pick within their sequence"
                );
                picks.push(Pick { first_row: first_row + pick.first_row, first_position: pick.first_row, ..*pick });
            }
            first_row += rows;
        }
        let mut plans = lock(&self.plans);
        let pending = plans.submit(&self.model, &packed, &picks, output).inspect_err(|_| *plans = Plans::default())?;
        Ok(Started { pending, picks_per_job: jobs.iter().map(|job| job.picks.len()).collect() })
    }

    fn finish(&self, started: Started, output: Output, deliver: impl FnMut(Vec<f32>)) -> Result<()> {
        let (mut values, mut width) = (started.pending.wait(&self.model.gpu)?.concat(), 1);
        if output != Output::LogProbability {
            (values, width) = (self.model.head.result.gather(&values), self.model.result_width());
        }
        check_finite(&values)?;
        let mut rest = &values[..];
        started
            .picks_per_job
            .iter()
            .filter_map(|picks| rest.split_off(..picks * width))
            .map(<[f32]>::to_vec)
            .for_each(deliver);
        Ok(())
    }
}

pub(super) fn check_finite(values: &[f32]) -> Result<()> {
    ensure!(values.iter().all(|value| value.is_finite()), Checkpoint, "the model's output is NaN or infinite");
    Ok(())
}

impl Plans {
    fn submit(
        &mut self,
        model: &Transformer,
        packed: &[Packed<'_>],
        picks: &[Pick],
        output: Output,
    ) -> Result<Pending> {
        let (gpu, width) = (&*model.gpu, padded(model.width));
        let capacities: Vec<_> = packed.iter().map(|packed| packed.capacity(model.max_rows)).collect();
        // The last hidden states pass from the body to as many runs of the head as its picks need.
        let hidden = |memory, rows| Tensor { memory, rows, width, storage: Storage::FULL };

        let (body, ports) = self.bodies.get(gpu, &mut self.pool, capacities.clone(), |plan| {
            let recorded = model.record_whole(plan, &capacities, Taps::default);
            let (_, stream, _) = &recorded[recorded.len() - 1];
            let last = hidden(plan.carried(stream.rows.capacity * width * 4), stream.rows);
            model.target_stack().unwrap_or(model.first_stack()).exit.apply(plan, stream, &last);
            recorded.into_iter().map(|(ports, ..)| ports).collect()
        })?;
        let mut feed = Feed::default();
        ports.iter().zip(packed).for_each(|(ports, packed)| ports.feed(&mut feed, packed));
        let mut submission = Submission::new(gpu)?;
        submission.run(body, feed)?;

        for picks in picks.chunks(model.max_result_rows()) {
            let capacity = bucket(picks.len());
            let (head, (count, input, result)) = self.heads.get(gpu, &mut self.pool, (capacity, output), |plan| {
                let (count, input) = (plan.count(capacity), plan.input::<Pick>(capacity));
                let last = hidden(plan.carried(0), count);
                let pooled = kernels::pool(plan, &last, count, &input.into(), &model.head.pooling);
                let values = model.head.run(plan, pooled, None);
                let mut softmax = |result| kernels::softmax(plan, &values, model.result_width(), result);
                let picks = input.into();
                let result = match output {
                    Output::Values => values.memory.clone(),
                    Output::Probabilities => softmax(Softmax::Probabilities),
                    Output::LogProbability => softmax(Softmax::LogProbability(&picks)),
                };
                (count, input, plan.output(result))
            })?;
            let mut feed = Feed::default();
            feed.count(*count, picks.len());
            feed.set(*input, picks);
            submission.run(head, feed)?;
            let row = if output == Output::LogProbability { 1 } else { model.head.result.padded() };
            submission.read(head, result, picks.len() * row * 4)?;
        }
        submission.submit()
    }
}
