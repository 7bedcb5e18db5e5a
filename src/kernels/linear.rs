//! A linear layer, with the norm before it and whatever follows it fused in.

use std::f64::consts::TAU;

use super::product::{self, Shape};
use super::rowwise::normed_input;
use super::{Format, Matrix, Norm, Storage, Tensor, normalize, threads};
use crate::error::Result;
use crate::gpu::{Buffer, Gpu};
use crate::scheduler::{Dispatch, Memory, Recorder};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[doc(hidden)]
pub enum Activation {
    Identity,
    Relu,
    Gelu,
    GeluTanh,
    Silu,
    Tanh,
}

impl Activation {
    fn name(self) -> &'static str {
        match self {
            Self::Identity => "identity",
            Self::Relu => "relu",
            Self::Gelu => "gelu",
            Self::GeluTanh => "gelu_tanh",
            Self::Silu => "silu",
            Self::Tanh => "tanh",
        }
    }
}

/// A frequency in radians a position, as the shaders take it.
pub fn turns(frequency: f64) -> u32 {
    ((frequency / TAU).fract() * 2f64.powi(32)).round() as u32
}

pub struct Weights {
    pub matrix: Matrix,
    /// Multiplies the product, before the bias.
    pub gain: f32,
    per_column: Option<Buffer>,
    bias: bool,
    rotary: bool,
}

impl Weights {
    /// `bias` has a value for each row of the matrix, and `turns` one for each pair of rows.
    pub fn new(gpu: &Gpu, matrix: Matrix, bias: Option<&[f32]>, turns: Option<&[u32]>) -> Result<Self> {
        let mut words = bias.map_or_else(|| vec![0; matrix.rows], |bias| bytemuck::cast_slice(bias).to_vec());
        words.extend(turns.unwrap_or_default().chunks(2).flat_map(|two| [two[0], two[1], 0, 0]));
        let (bias, rotary) = (bias.is_some(), turns.is_some());
        let per_column = (bias || rotary).then(|| gpu.constant(&words)).transpose()?;
        Ok(Self { matrix, gain: 1.0, per_column, bias, rotary })
    }
}

/// A product's input, and what must happen to it first.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub values: &'a Tensor,
    pub norm: Option<&'a Norm>,
    /// Receives the normed values.
    pub kept: Option<&'a Tensor>,
    /// How to store them where a dispatch of its own norms them.
    pub storage: Storage,
}

impl<'a> From<&'a Tensor> for Source<'a> {
    fn from(values: &'a Tensor) -> Self {
        Self { values, norm: None, kept: None, storage: values.storage }
    }
}

/// What becomes of a product after its bias.
#[derive(Clone, Copy)]
pub enum Ending<'a> {
    Store(Activation, &'a Tensor),
    /// Columns come in pairs; the first of each is activated and multiplies the second.
    Gate(Activation, &'a Tensor),
    /// Adds to the residual stream.
    Add(&'a Tensor),
    Heads(Heads<'a>),
}

/// Columns are queries, keys and values. Adjacent pairs rotate, if the weights have frequencies.
#[derive(Clone, Copy)]
pub struct Heads<'a> {
    pub queries: Option<&'a Tensor>,
    /// Takes the keys and values.
    pub cache: &'a Memory,
    pub storage: Storage,
    pub rows: &'a Memory,
    /// Whether a row goes to its own slot of the cache rather than to its place in the batch.
    pub paged: bool,
    pub norm: Option<&'a HeadNorm>,
}

/// RMSNorm of each head of the first `columns` columns.
pub struct HeadNorm {
    pub head_size: usize,
    pub columns: usize,
    pub epsilon: f32,
    pub gains: Buffer,
}

pub fn linear(plan: &mut Recorder, source: Source<'_>, weights: &Weights, ending: Ending<'_>) {
    if let Ending::Heads(Heads { norm: Some(norm), .. }) = ending {
        let raw = Tensor::scratch(plan, source.values.rows, weights.matrix.rows, Storage::FULL);
        linear(plan, source, weights, Ending::Store(Activation::Identity, &raw));
        return norm_heads(plan, &raw, norm, weights, ending);
    }
    let rows = source.values.rows;
    let prepared;
    let mut source = source;
    if !product::fuses_norm(&plan.capabilities, rows)
        && (source.norm.is_some() || source.storage != source.values.storage)
    {
        prepared = Tensor::scratch(plan, rows, source.values.width, source.storage);
        normalize(plan, source.values, source.norm, source.kept, &prepared);
        source = Source::from(&prepared);
    }
    let (input, matrix) = (source.values, &weights.matrix);
    for part in &matrix.parts {
        let halves = [input.storage.format, matrix.storage.format] == [Format::Half; 2];
        let shape =
            Shape { rows, columns: part.rows, eights: matrix.width / 8, halves, splits: 1 }.split(&plan.capabilities);
        let of_part = |dispatch: Dispatch| {
            dispatch.detail(format_args!("{}x{}", part.rows, matrix.width)).integer("quads", part.rows / 4)
        };
        let product = normed_input(product::dispatch(&plan.capabilities, shape), input, source.norm, source.kept);
        let mut last = of_part(matrix.bind(part, product)).flops_per_item(2 * part.rows * matrix.width);
        if shape.splits > 1 {
            let shares = plan.scratch(rows.capacity * shape.splits * part.rows * 4);
            plan.push(last.integer("splits", shape.splits).integer("share", shape.share()).write("shares", &shares));
            last = of_part(Dispatch::new("matmul_merge", rows))
                .grid((part.rows / 4).div_ceil(64), 1)
                .constant("THREADS", 64)
                .integer("splits", shape.splits)
                .read("shares", shares);
        }
        let last = last
            .constant("bias", weights.bias)
            .float("gain", weights.gain / input.storage.scale / matrix.storage.scale)
            .integer("first_quad", part.first_row / 4);
        plan.push(epilogue(last, weights, ending));
    }
}

fn norm_heads(plan: &mut Recorder, raw: &Tensor, norm: &HeadNorm, weights: &Weights, ending: Ending<'_>) {
    let head = super::padded(norm.head_size);
    let threads = threads(&plan.capabilities, 32);
    let dispatch = Dispatch::new("head_norm", raw.rows)
        .grid((raw.width / head).div_ceil(threads), 1)
        .constant("THREADS", threads)
        .constant("HEAD_QUADS", head / 4)
        .float("gain", 1.0)
        .float("head_size", norm.head_size as f32)
        .float("epsilon", norm.epsilon)
        .integer("first_quad", 0)
        .integer("quads", raw.width / 4)
        .integer("normed_quads", norm.columns / 4)
        .read("input", &raw.memory)
        .read("gains", &norm.gains);
    plan.push(epilogue(dispatch, weights, ending));
}

/// Binds what `shared/epilogue.wgsl` needs.
fn epilogue(dispatch: Dispatch, weights: &Weights, ending: Ending<'_>) -> Dispatch {
    let quads = weights.matrix.rows / 4;
    let (name, activation, out, storage) = match ending {
        Ending::Store(activation, out) => ("store", activation, Some(out), out.storage),
        Ending::Gate(activation, out) => ("gate", activation, Some(out), out.storage),
        Ending::Add(out) => ("add", Activation::Identity, Some(out), out.storage),
        Ending::Heads(heads) => ("heads", Activation::Identity, heads.queries, heads.storage),
    };
    let dispatch = dispatch
        .constant("ending", name)
        .constant("activation", activation.name())
        .constant("output", storage.format.name())
        .float("output_scale", storage.scale)
        .integer("stride", quads)
        .with(weights.per_column.as_ref(), |dispatch, buffer| dispatch.read("per_column", buffer))
        .with(out, |dispatch, out| dispatch.write("out", &out.memory));
    let Ending::Heads(heads) = ending else { return dispatch };
    dispatch
        .constant("rotary", weights.rotary)
        .constant("paged", heads.paged)
        .integer("turns_at", quads)
        .integer("query_quads", out.map_or(0, |queries| queries.width / 4))
        .read("rows", heads.rows)
        .write("cache", heads.cache)
}
