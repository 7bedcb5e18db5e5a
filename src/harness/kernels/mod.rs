//! Each kernel alone, on seeded random data, beside a plain f64 reference.

mod attention;
mod linear;
mod rowwise;

use std::time::{Duration, Instant};

pub use crate::kernels::Activation;
pub use attention::{AttentionCase, Pattern};
use half::f16;
pub use linear::{Finish, LinearCase};
pub use rowwise::{Operation, RowwiseCase};

use super::compare::{self, Verdict};
use crate::error::Result;
use crate::gpu::{Buffer, Capabilities, Gpu};
use crate::kernels::{Format, Norm, NormKind, Storage, Tensor, padded};
use crate::scheduler::{Count, Feed, Memory, Plan, Recorder, Submission, bucket};

/// References are slow, so large cases check this many rows, spread out and with both ends.
const CHECKED_ROWS: usize = 48;

pub trait Case: std::fmt::Debug {
    fn record(&self, trial: &mut Trial<'_>) -> Result<()>;
}

/// A case's plan, and what it must produce.
pub struct Trial<'a> {
    gpu: &'a Gpu,
    pub plan: Recorder,
    feed: Feed,
    random: fastrand::Rng,
    half: bool,
    expectations: Vec<Expectation>,
    pub flops: usize,
    /// The least that must be read and written.
    pub bytes: usize,
}

type RowReference = Box<dyn Fn(&[f64]) -> Vec<f64>>;

struct Expectation {
    what: &'static str,
    memory: Memory,
    storage: Storage,
    rows: usize,
    stride: usize,
    /// Some rows, and their values with the padding.
    expected: Vec<(usize, Vec<f64>)>,
}

fn pad<T: Clone + Default>(row: &[T]) -> Vec<T> {
    [row, &vec![T::default(); padded(row.len()) - row.len()]].concat()
}

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn narrow(rows: &[Vec<f64>], scale: f32) -> Vec<f32> {
    rows.iter().flat_map(|row| pad(row)).map(|value| value as f32 * scale).collect()
}

impl<'a> Trial<'a> {
    /// `half` is `auto`'s storage. `capabilities` are the device's own, unless the plan is only to be read.
    pub fn new(gpu: &'a Gpu, capabilities: Capabilities, half: bool, case: &dyn Case) -> Result<Self> {
        let (plan, random) = (Recorder::new(capabilities), fastrand::Rng::with_seed(7));
        let mut trial =
            Self { gpu, plan, feed: Feed::default(), random, half, expectations: Vec::new(), flops: 0, bytes: 0 };
        case.record(&mut trial)?;
        Ok(trial)
    }

    fn storage(&self) -> Storage {
        if self.half { Storage { format: Format::Half, scale: 4.0 } } else { Storage::FULL }
    }

    fn count(&mut self, value: usize) -> Count {
        let count = self.plan.count(bucket(value));
        self.feed.count(count, value);
        count
    }

    /// Uniform in `-size..size`.
    fn values(&mut self, rows: usize, columns: usize, size: f64) -> Vec<Vec<f64>> {
        (0..rows).map(|_| (0..columns).map(|_| (self.random.f64() * 2.0 - 1.0) * size).collect()).collect()
    }

    fn buffer(&self, rows: &[Vec<f64>], storage: Storage) -> Result<Buffer> {
        let values = narrow(rows, storage.scale);
        match storage.format {
            Format::Full => self.gpu.constant(&values),
            Format::Half => self.gpu.constant(&values.into_iter().map(f16::from_f32).collect::<Vec<_>>()),
        }
    }

    fn tensor(&self, count: Count, rows: &[Vec<f64>], storage: Storage) -> Result<Tensor> {
        Ok(Tensor { memory: (&self.buffer(rows, storage)?).into(), rows: count, width: padded(rows[0].len()), storage })
    }

    /// A random norm, and its reference.
    fn norm(&mut self, rms: bool, width: usize) -> Result<(Norm, RowReference)> {
        let parameters = self.values(2, width, 1.0);
        let kind = if rms { NormKind::Rms } else { NormKind::Layer };
        let norm = Norm { kind, width, epsilon: 1e-3, parameters: self.buffer(&parameters, Storage::FULL)? };
        let reference = move |row: &[f64]| {
            let mean = if rms { 0.0 } else { row.iter().sum::<f64>() / width as f64 };
            let deviation = (row.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / width as f64 + 1e-3).sqrt();
            (0..width).map(|at| (row[at] - mean) / deviation * parameters[0][at] + parameters[1][at]).collect()
        };
        Ok((norm, Box::new(reference)))
    }

    /// `reference` gives a row's place in `memory`, and its values.
    fn expect(
        &mut self,
        what: &'static str,
        (memory, storage): (&Memory, Storage),
        rows: usize,
        reference: impl Fn(usize) -> (usize, Vec<f64>),
    ) {
        let checked = rows.min(CHECKED_ROWS);
        let expected: Vec<_> = (0..checked).map(|index| reference(index * (rows - 1) / (checked - 1).max(1))).collect();
        let (memory, stride) = (self.plan.output(memory.clone()), expected[0].1.len());
        self.expectations.push(Expectation { what, memory, storage, rows, stride, expected });
    }

    fn expect_tensor(
        &mut self,
        what: &'static str,
        tensor: &Tensor,
        rows: usize,
        reference: impl Fn(usize) -> Vec<f64>,
    ) {
        self.expect(what, (&tensor.memory, tensor.storage), rows, |row| (row, pad(&reference(row))));
    }

    fn build(&self, repeats: usize) -> Result<Plan> {
        let mut recorder = self.plan.clone();
        recorder.dispatches = std::iter::repeat_n(&self.plan.dispatches, repeats).flatten().cloned().collect();
        Plan::build(self.gpu, recorder)
    }

    pub fn check(&self) -> Result<Verdict> {
        let mut plan = self.build(1)?;
        let mut submission = Submission::new(self.gpu)?;
        submission.run(&mut plan, self.feed.clone())?;
        for Expectation { memory, storage, rows, stride, .. } in &self.expectations {
            submission.read(&plan, memory, rows * stride * storage.format.bytes())?;
        }
        let results = submission.submit()?.wait::<u32>(self.gpu)?;
        let verdict = |(expectation, words): (&Expectation, Vec<u32>)| {
            let Expectation { what, storage, stride, expected, .. } = expectation;
            let value = |at: usize| match storage.format {
                Format::Full => f32::from_bits(words[at]),
                Format::Half => bytemuck::cast_slice::<_, f16>(&words)[at].to_f32(),
            };
            let places = expected.iter().flat_map(|(row, _)| row * stride..(row + 1) * stride);
            let got: Vec<_> = places.map(|at| value(at) / storage.scale).collect();
            let expected: Vec<_> = expected.iter().flat_map(|(_, values)| values).copied().collect();
            // f16 rounds by 5e-4, and a result passes through it up to four times.
            compare::values(what, &got, &expected, if self.half { 3e-3 } else { 2e-5 })
        };
        Ok(self.expectations.iter().zip(results).try_for_each(verdict))
    }

    /// The time of one run among many in one submission: the best of five, or of what fits in `patience`.
    pub fn time(&self, patience: Duration) -> Result<Duration> {
        let run = |plan: &mut Plan| {
            let started = Instant::now();
            let mut submission = Submission::new(self.gpu)?;
            submission.run(plan, self.feed.clone())?;
            submission.submit()?.wait::<u32>(self.gpu)?;
            Ok(started.elapsed())
        };
        let once = run(&mut self.build(1)?)?;
        let repeats = ((0.02 / once.as_secs_f64()) as usize).clamp(1, 200);
        let mut plan = self.build(repeats)?;
        let rounds = (patience.div_duration_f64(once * repeats as u32) as usize).min(5);
        (0..rounds).try_fold(once, |best, _| run(&mut plan).map(|time| best.min(time / repeats as u32)))
    }

    /// The bytes of GPU memory that a run needs, inputs included.
    pub fn memory(&self) -> Result<u64> {
        let _plan = self.build(1)?;
        Ok(crate::gpu::lock(&self.gpu.statistics).bytes)
    }
}
