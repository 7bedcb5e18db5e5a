//! A linear layer with each of its endings.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

use super::{Case, Trial, dot, narrow, pad};
use crate::error::Result;
use crate::kernels::{self, Activation, Ending, Heads, Matrix, Row, Source, Storage, Tensor, Weights, padded};

#[derive(Debug, Clone, Copy)]
pub enum Finish {
    Store(Activation),
    Gate(Activation),
    Add,
    /// Fused QKV, with rotary positions and a write to shuffled cache slots.
    Heads,
}

#[derive(Debug, Clone, Copy)]
pub struct LinearCase {
    pub rows: usize,
    pub inputs: usize,
    /// For each of the two branches of a gate, or the three of QKV.
    pub outputs: usize,
    /// Whether there is a norm first, and then whether it is RMS.
    pub norm: Option<bool>,
    pub finish: Finish,
}

fn activate(activation: Activation, x: f64) -> f64 {
    match activation {
        Activation::Identity => x,
        Activation::Relu => x.max(0.0),
        Activation::Gelu => 0.5 * x * (1.0 + libm::erf(x * FRAC_1_SQRT_2)),
        Activation::GeluTanh => 0.5 * x * (1.0 + (FRAC_2_PI.sqrt() * (x + 0.044_715 * x.powi(3))).tanh()),
        Activation::Silu => x / (1.0 + (-x).exp()),
        Activation::Tanh => x.tanh(),
    }
}

/// Radians a position for a pair of columns.
fn frequency(pair: usize) -> f64 {
    0.7f64.powi(pair as i32 % 16)
}

fn rotate(values: &[f64], position: u32) -> Vec<f64> {
    let turn = |(pair, two): (usize, &[f64])| {
        let (sine, cosine) = (frequency(pair) * f64::from(position)).sin_cos();
        [two[0] * cosine - two[1] * sine, two[1] * cosine + two[0] * sine]
    };
    values.chunks(2).enumerate().flat_map(turn).collect()
}

impl Case for LinearCase {
    fn record(&self, trial: &mut Trial<'_>) -> Result<()> {
        let Self { rows, inputs, outputs, finish, .. } = *self;
        let (width, storage) = (padded(outputs), trial.storage());
        let (columns, real) = match finish {
            Finish::Store(_) | Finish::Add => (width, outputs),
            Finish::Gate(_) => (2 * width, 2 * outputs),
            Finish::Heads => (3 * width, 3 * width),
        };
        let matrix = trial.values(real, inputs, 3.0 / (inputs as f64).sqrt());
        let bias = trial.values(1, real, 1.0).remove(0);
        let fill = |row: usize, out: &mut [f32]| {
            matrix.get(row).into_iter().flatten().zip(out).for_each(|(value, out)| *out = *value as f32)
        };
        let (uploaded, _) =
            Matrix::upload(trial.gpu, &trial.plan.capabilities, [columns, padded(inputs)], trial.storage(), fill)?;
        let mut biases = narrow(std::slice::from_ref(&bias), 1.0);
        biases.resize(columns, 0.0);
        let turns: Vec<_> = (0..columns / 2).map(|pair| kernels::turns(frequency(pair))).collect();
        let weights =
            Weights::new(trial.gpu, uploaded, Some(&biases), matches!(finish, Finish::Heads).then_some(&turns))?;

        let count = trial.count(rows);
        let mut values = trial.values(rows, inputs, 1.0);
        let norm = self.norm.map(|rms| trial.norm(rms, inputs)).transpose()?;
        if self.norm == Some(false) {
            // A variance taken in one pass would lose its digits to this mean.
            values.iter_mut().flatten().for_each(|value| *value += 20.0);
        }
        let input = trial.tensor(count, &values, if norm.is_some() { Storage::FULL } else { storage })?;
        let kept = (self.norm == Some(false)).then(|| Tensor::scratch(&mut trial.plan, count, inputs, Storage::FULL));
        let source = Source { values: &input, norm: norm.as_ref().map(|(norm, _)| norm), kept: kept.as_ref(), storage };
        let normed =
            |row: usize| norm.as_ref().map_or_else(|| values[row].clone(), |(_, reference)| reference(&values[row]));
        let product = |row| -> Vec<f64> {
            let input = normed(row);
            matrix.iter().zip(&bias).map(|(weights, bias)| dot(weights, &input) + bias).collect()
        };

        let out = Tensor::scratch(&mut trial.plan, count, width, storage);
        match finish {
            Finish::Store(activation) => {
                kernels::linear(&mut trial.plan, source, &weights, Ending::Store(activation, &out));
                trial.expect_tensor("the output", &out, rows, |row| {
                    product(row).into_iter().map(|x| activate(activation, x)).collect()
                });
            }
            Finish::Gate(activation) => {
                kernels::linear(&mut trial.plan, source, &weights, Ending::Gate(activation, &out));
                trial.expect_tensor("the output", &out, rows, |row| {
                    product(row).chunks(2).map(|two| activate(activation, two[0]) * two[1]).collect()
                });
            }
            Finish::Add => {
                let before = trial.values(rows, outputs, 1.0);
                let stream = trial.tensor(count, &before, Storage::FULL)?;
                kernels::linear(&mut trial.plan, source, &weights, Ending::Add(&stream));
                trial.expect_tensor("the stream", &stream, rows, |row| {
                    product(row).iter().zip(&before[row]).map(|(a, b)| a + b).collect()
                });
            }
            Finish::Heads => {
                let mut slots: Vec<_> = (0..rows as u32).collect();
                trial.random.shuffle(&mut slots);
                let tokens: Vec<_> = slots
                    .iter()
                    .map(|&slot| Row { slot, position: trial.random.u32(..8192), ..Row::default() })
                    .collect();
                let (cache, list) = (
                    trial.plan.scratch(rows * 2 * width * storage.format.bytes()),
                    (&trial.gpu.constant(&tokens)?).into(),
                );
                let heads = Heads { queries: Some(&out), cache: &cache, storage, rows: &list, paged: true, norm: None };
                kernels::linear(&mut trial.plan, source, &weights, Ending::Heads(heads));
                let rotated = |row: usize| rotate(&product(row), tokens[row].position);
                trial.expect_tensor("the queries", &out, rows, |row| rotated(row)[..width].to_vec());
                trial.expect("the cache", (&cache, storage), rows, |row| {
                    (slots[row] as usize, pad(&rotated(row)[width..]))
                });
            }
        }
        kept.iter().for_each(|kept| trial.expect_tensor("the normed input", kept, rows, normed));
        trial.flops = 2 * rows * inputs * real;
        trial.bytes = real * inputs * trial.storage().format.bytes() + rows * (inputs + real) * storage.format.bytes();
        Ok(())
    }
}
