//! Norms, softmax, embedding and pooling.

use super::{Case, Trial, pad};
use crate::error::Result;
use crate::kernels::{self, Embedding, Matrix, Pick, Pooling, Row, Softmax, Storage, Tensor, padded};

#[derive(Debug, Clone, Copy)]
pub enum Operation {
    LayerNorm,
    RmsNorm,
    Softmax,
    LogSoftmax,
    Embed,
    Pool,
}

#[derive(Debug, Clone, Copy)]
pub struct RowwiseCase {
    pub operation: Operation,
    pub rows: usize,
    pub width: usize,
}

fn log_sum(row: &[f64]) -> f64 {
    row.iter().map(|value| value.exp()).sum::<f64>().ln()
}

impl Case for RowwiseCase {
    fn record(&self, trial: &mut Trial<'_>) -> Result<()> {
        let Self { operation, rows, width } = *self;
        let count = trial.count(rows);
        // Logits beyond 88 overflow an exponential that does not subtract the peak.
        let size = if matches!(operation, Operation::Softmax | Operation::LogSoftmax) { 95.0 } else { 1.0 };
        let values = trial.values(rows, width, size);
        let input = trial.tensor(count, &values, Storage::FULL)?;
        let pick = |row: usize| {
            let column = trial.random.u32(..width as u32);
            Pick { first_row: row as u32, rows: (rows - row).min(5) as u32, first_position: 2, column }
        };
        let picks: Vec<_> = (0..rows).map(pick).collect();
        let list = (&trial.gpu.constant(&picks)?).into();
        (trial.flops, trial.bytes) = (4 * rows * width, 8 * rows * width);
        match operation {
            Operation::LayerNorm | Operation::RmsNorm => {
                let ((norm, reference), storage) =
                    (trial.norm(matches!(operation, Operation::RmsNorm), width)?, trial.storage());
                let out = Tensor::scratch(&mut trial.plan, count, width, storage);
                kernels::normalize(&mut trial.plan, &input, Some(&norm), None, &out);
                trial.expect_tensor("the normed rows", &out, rows, |row| reference(&values[row]));
                trial.bytes = (4 + storage.format.bytes()) * rows * width;
            }
            Operation::Softmax => {
                let out = Tensor {
                    memory: kernels::softmax(&mut trial.plan, &input, width, Softmax::Probabilities),
                    ..input
                };
                trial.expect_tensor("the probabilities", &out, rows, |row| {
                    let log_sum = log_sum(&values[row]);
                    values[row].iter().map(|value| (value - log_sum).exp()).collect()
                });
            }
            Operation::LogSoftmax => {
                let out = kernels::softmax(&mut trial.plan, &input, width, Softmax::LogProbability(&list));
                let reference =
                    |row: usize| (row, vec![values[row][picks[row].column as usize] - log_sum(&values[row])]);
                trial.expect("the log-probabilities", (&out, Storage::FULL), rows, reference);
                trial.bytes /= 2;
            }
            Operation::Embed => embed(trial, &input, &values)?,
            Operation::Pool => {
                let out = kernels::pool(&mut trial.plan, &input, count, &list, &MODES);
                trial.expect_tensor("the pooled rows", &out, rows, |row| {
                    pool(&values[row..][..picks[row].rows as usize])
                });
                trial.bytes = 4 * (1 + MODES.len()) * rows * width;
            }
        }
        Ok(())
    }
}

fn embed(trial: &mut Trial<'_>, input: &Tensor, words: &[Vec<f64>]) -> Result<()> {
    let (rows, width) = (words.len(), words[0].len());
    let fill = |row: usize, out: &mut [f32]| {
        words.get(row).into_iter().flatten().zip(out).for_each(|(value, out)| *out = *value as f32)
    };
    let (matrix, _) =
        Matrix::upload(trial.gpu, &trial.plan.capabilities, [padded(rows), padded(width)], trial.storage(), fill)?;
    let (positions, segments) = (trial.values(9, width, 1.0), trial.values(2, width, 1.0));
    let table = |rows| trial.buffer(rows, Storage::FULL).map(Some);
    let embedding = Embedding { words: matrix, scale: 1.5, positions: table(&positions)?, segments: table(&segments)? };
    let random = &mut trial.random;
    let token = |_| Row {
        token: random.u32(..rows as u32),
        embedded_position: random.u32(..9),
        segment: random.u32(..2),
        ..Row::default()
    };
    let tokens: Vec<_> = (0..rows).map(token).collect();
    let out = kernels::embed(&mut trial.plan, input.rows, &(&trial.gpu.constant(&tokens)?).into(), &embedding);
    trial.expect_tensor("the embeddings", &out, rows, |row| {
        let [token, position, segment] =
            [tokens[row].token, tokens[row].embedded_position, tokens[row].segment].map(|id| id as usize);
        (0..width).map(|at| 1.5 * words[token][at] + positions[position][at] + segments[segment][at]).collect()
    });
    trial.bytes = (4 + trial.storage().format.bytes()) * rows * width;
    Ok(())
}

const MODES: [Pooling; 6] =
    [Pooling::First, Pooling::Last, Pooling::Max, Pooling::Mean, Pooling::SumOverRoot, Pooling::WeightedMean];

fn pool(rows: &[Vec<f64>]) -> Vec<f64> {
    let count = rows.len() as f64;
    let fold = |mode, at: usize| {
        let column = rows.iter().map(|row| row[at]);
        match mode {
            Pooling::First => rows[0][at],
            Pooling::Last => rows[rows.len() - 1][at],
            Pooling::Max => column.fold(f64::MIN, f64::max),
            Pooling::Mean => column.sum::<f64>() / count,
            Pooling::SumOverRoot => column.sum::<f64>() / count.sqrt(),
            Pooling::WeightedMean => {
                column.zip(3..).map(|(value, weight)| value * f64::from(weight)).sum::<f64>()
                    / (count * (count + 5.0) / 2.0)
            }
        }
    };
    MODES.into_iter().flat_map(|mode| pad(&(0..rows[0].len()).map(|at| fold(mode, at)).collect::<Vec<_>>())).collect()
}
