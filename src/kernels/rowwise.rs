//! The kernels that treat each row alone: embedding, norms, pooling and softmax.

use super::{Matrix, Storage, Tensor, threads};
use crate::gpu::Buffer;
use crate::scheduler::{Count, Dispatch, Memory, Recorder};

/// One thread for each eight of a row, within reason.
fn row_threads(plan: &Recorder, width: usize) -> usize {
    threads(&plan.capabilities, (width / 16).next_power_of_two().clamp(32, 256))
}

pub struct Embedding {
    pub words: Matrix,
    pub scale: f32,
    pub positions: Option<Buffer>,
    pub segments: Option<Buffer>,
}

pub fn embed(plan: &mut Recorder, count: Count, rows: &Memory, embedding: &Embedding) -> Tensor {
    let words = &embedding.words;
    let out = Tensor::scratch(plan, count, words.width, Storage::FULL);
    for part in &words.parts {
        let dispatch = Dispatch::new("embed", count)
            .constant("THREADS", row_threads(plan, words.width))
            .integer("eights", words.width / 8)
            .integer("first_token", part.first_row)
            .integer("tokens", part.rows)
            .float("gain", embedding.scale / words.storage.scale)
            .read("rows", rows)
            .with(embedding.positions.as_ref(), |dispatch, table| dispatch.read("positions", table))
            .with(embedding.segments.as_ref(), |dispatch, table| dispatch.read("segments", table))
            .write("out", &out.memory);
        plan.push(words.bind(part, dispatch));
    }
    out
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum NormKind {
    Layer,
    Rms,
}

#[derive(Clone)]
pub struct Norm {
    pub kind: NormKind,
    pub width: usize,
    pub epsilon: f32,
    /// A padded row of gains, then one of biases.
    pub parameters: Buffer,
}

/// Binds what `shared/normed_input.wgsl` needs.
pub(super) fn normed_input(dispatch: Dispatch, input: &Tensor, norm: Option<&Norm>, kept: Option<&Tensor>) -> Dispatch {
    dispatch
        .constant("EIGHTS", input.width / 8)
        .constant("norm", false)
        .constant("operand", input.storage.format.name())
        .read("input", &input.memory)
        .with(norm, |dispatch, norm| {
            dispatch
                .constant("norm", if norm.kind == NormKind::Layer { "layer" } else { "rms" })
                .constant("WIDTH", norm.width)
                .float("epsilon", norm.epsilon)
                .read("norm", &norm.parameters)
        })
        .with(kept, |dispatch, kept| dispatch.write("kept", &kept.memory))
}

/// Norms `input` into `out`, and into `kept` as f32. With no norm it only converts.
pub fn normalize(plan: &mut Recorder, input: &Tensor, norm: Option<&Norm>, kept: Option<&Tensor>, out: &Tensor) {
    let dispatch = normed_input(Dispatch::new("norm", input.rows), input, norm, kept)
        .constant("THREADS", row_threads(plan, input.width))
        .constant("ROWS", 1)
        .constant("output", out.storage.format.name())
        .float("output_scale", out.storage.scale / input.storage.scale)
        .write("out", &out.memory);
    plan.push(dispatch);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pooling {
    First,
    Last,
    Max,
    Mean,
    /// The sum divided by the square root of the number of rows.
    SumOverRoot,
    /// The mean with weights that grow with the position.
    WeightedMean,
}

/// The rows that become one result. Mirrors `pool.wgsl`.
#[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Pick {
    pub first_row: u32,
    pub rows: u32,
    pub first_position: u32,
    /// For [`Softmax::LogProbability`].
    pub column: u32,
}

/// A row for each pick, with the modes side by side.
pub fn pool(plan: &mut Recorder, input: &Tensor, count: Count, picks: &Memory, modes: &[Pooling]) -> Tensor {
    let out = Tensor::scratch(plan, count, input.width * modes.len(), Storage::FULL);
    let name = |mode: &Pooling| match mode {
        Pooling::First => "first",
        Pooling::Last => "last",
        Pooling::Max => "max",
        Pooling::Mean => "mean",
        Pooling::SumOverRoot => "sum_over_root",
        Pooling::WeightedMean => "weighted_mean",
    };
    let threads = threads(&plan.capabilities, 32);
    let dispatch = Dispatch::new("pool", count)
        .grid((input.width / 8).div_ceil(threads), 1)
        .constant("THREADS", threads)
        .constant("modes", modes.iter().map(name).collect::<Vec<_>>())
        .integer("eights", input.width / 8)
        .read("input", &input.memory)
        .read("picks", picks)
        .write("out", &out.memory);
    plan.push(dispatch);
    out
}

#[derive(Clone, Copy)]
pub enum Softmax<'a> {
    /// A padded row for each row.
    Probabilities,
    /// One value a row: the log-softmax at each pick's column.
    LogProbability(&'a Memory),
    /// One value a row: what log-softmax subtracts.
    LogSum,
}

pub fn softmax(plan: &mut Recorder, logits: &Tensor, columns: usize, result: Softmax<'_>) -> Memory {
    let (name, width, picks) = match result {
        Softmax::Probabilities => ("probabilities", logits.width, None),
        Softmax::LogProbability(picks) => ("scalar", 1, Some(picks)),
        Softmax::LogSum => ("scalar", 1, None),
    };
    let out = plan.scratch(logits.rows.capacity * width * 4);
    let dispatch = Dispatch::new("softmax", logits.rows)
        .constant("THREADS", row_threads(plan, logits.width))
        .constant("result", name)
        .integer("columns", columns)
        .integer("quads", logits.width / 4)
        .read("input", &logits.memory)
        .with(picks, |dispatch, picks| dispatch.read("picks", picks))
        .write("out", &out);
    plan.push(dispatch);
    out
}
