//! A Transformer as plain data: its shapes, its variants and the names of its tensors.

pub use super::blocks::BlockPattern;
pub use crate::kernels::{Activation, NormKind, Pooling};

#[derive(Debug, Clone)]
pub struct Architecture {
    pub width: usize,
    pub vocabulary: usize,
    pub encoder: Option<Stack>,
    pub decoder: Option<Stack>,
}

/// An encoder or a decoder. A decoder is causal.
#[derive(Debug, Clone)]
pub struct Stack {
    pub embedding: Embedding,
    pub heads: Heads,
    pub placement: Placement,
    pub layers: Vec<Layer>,
    pub final_norm: Option<Norm>,
    /// The longest sequence, if there is a limit.
    pub max_positions: Option<usize>,
    pub bias: Option<BucketedBias>,
    pub blocks: Option<BlockPattern>,
}

impl Stack {
    pub fn new(embedding: Embedding, heads: Heads, placement: Placement, layers: Vec<Layer>) -> Self {
        Self { embedding, heads, placement, layers, final_norm: None, max_positions: None, bias: None, blocks: None }
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Heads {
    pub count: usize,
    /// How many have keys and values of their own.
    pub key_count: usize,
    pub size: usize,
    /// Multiplies the scores.
    pub scale: f32,
}

/// Whether a sublayer's norm comes before it, or after its residual sum.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Placement {
    Before,
    After,
}

#[derive(Debug, Clone)]
pub struct Embedding {
    pub words: String,
    pub scale: f32,
    pub positions: Option<Positions>,
    /// A token that takes up no position, as fairseq's padding does.
    pub padding: Option<u32>,
    /// The table of segments, and its rows.
    pub segments: Option<(String, usize)>,
    pub norm: Option<Norm>,
}

impl Embedding {
    pub fn new(words: String) -> Self {
        Self { words, scale: 1.0, positions: None, padding: None, segments: None, norm: None }
    }
}

/// What is added to a token's embedding. The first token has row or position `offset`.
#[derive(Debug, Clone)]
pub enum Positions {
    Learned { table: String, offset: usize },
    Sinusoidal { layout: Sinusoid, offset: usize },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Sinusoid {
    /// Sines in even columns and cosines in odd ones, as in the paper.
    Interleaved,
    /// The same values, all sines first.
    Halves,
    /// All sines first, with frequencies that end at exactly 1/10,000, as in Tensor2Tensor.
    Inclusive,
}

#[derive(Debug, Clone)]
pub struct Layer {
    pub attention: Attention,
    pub cross_attention: Option<Attention>,
    pub feed_forward: FeedForward,
}

#[derive(Debug, Clone)]
pub struct Attention {
    pub norm: Option<Norm>,
    pub query: Linear,
    pub key: Linear,
    pub value: Linear,
    pub output: Linear,
    /// The greatest distance at which a key is seen.
    pub window: Option<usize>,
    /// Radians a position, for each pair of a head's column `i` and `i + size / 2`.
    pub rotary: Option<Vec<f64>>,
    /// RMS norms of each query head and each key head.
    pub head_norms: Option<[Norm; 2]>,
    pub relative: Option<RelativePositions>,
    pub low_rank: Option<LowRank>,
}

impl Attention {
    pub fn new(norm: Option<Norm>, [query, key, value]: [Linear; 3], output: Linear) -> Self {
        let (window, rotary, head_norms, relative, low_rank) = (None, None, None, None, None);
        Self { norm, query, key, value, output, window, rotary, head_norms, relative, low_rank }
    }
}

/// Shaw's embeddings of the clipped distance from a query to a key: tables of `[2 * clip + 1][head size]`.
#[derive(Debug, Clone)]
pub struct RelativePositions {
    pub clip: usize,
    pub keys: Option<String>,
    pub values: Option<String>,
    /// Whether the table of keys also meets each key, as if added to the query.
    pub to_queries: bool,
    /// Whether rows go by the distance from the key to the query instead.
    pub reversed: bool,
}

/// Linformer's projections along the sequence: `[positions][slots]`, for each head if `per_head`.
#[derive(Debug, Clone)]
pub struct LowRank {
    pub slots: usize,
    pub per_head: bool,
    pub keys: String,
    pub values: String,
}

/// T5's logit for each head and logarithmic bucket of distances, shared by a stack's layers.
#[derive(Debug, Clone)]
pub struct BucketedBias {
    pub table: String,
    pub buckets: usize,
    pub max_distance: usize,
}

#[derive(Debug, Clone)]
pub struct FeedForward {
    pub norm: Norm,
    pub activation: Activation,
    /// The branch that is activated.
    pub up: Linear,
    /// The branch that multiplies it, if it is gated.
    pub linear_up: Option<Linear>,
    pub down: Linear,
}

#[derive(Debug, Clone)]
pub struct Norm {
    pub kind: NormKind,
    pub weight: String,
    pub bias: Option<String>,
    pub epsilon: f32,
}

/// `outputs` rows of a stored matrix, from `first_output` on.
#[derive(Debug, Clone)]
pub struct Linear {
    pub weight: String,
    pub bias: Option<String>,
    pub outputs: usize,
    pub first_output: usize,
    pub stored_outputs: usize,
    /// Stored as `[inputs][outputs]`.
    pub transposed: bool,
}

impl Linear {
    pub fn new(weight: String, bias: Option<String>, outputs: usize) -> Self {
        Self { weight, bias, outputs, first_output: 0, stored_outputs: outputs, transposed: false }
    }

    /// The equal parts of a fused layer.
    pub fn split<const N: usize>(self) -> [Self; N] {
        let outputs = self.outputs / N;
        std::array::from_fn(|part| Self { outputs, first_output: part * outputs, ..self.clone() })
    }
}

/// What turns the last hidden states into a result.
#[derive(Debug, Clone)]
pub struct Head {
    /// How the picked rows become one; several modes stand side by side.
    pub pooling: Vec<Pooling>,
    pub steps: Vec<Dense>,
}

impl Head {
    pub fn new(steps: Vec<Dense>) -> Self {
        Self { pooling: vec![Pooling::First], steps }
    }
}

/// `activation(gain * linear(norm(x)) + bias)`.
#[derive(Debug, Clone)]
pub struct Dense {
    pub norm: Option<Norm>,
    pub linear: Linear,
    pub gain: f32,
    pub activation: Activation,
}

impl Linear {
    pub fn then(self, activation: Activation) -> Dense {
        Dense { norm: None, linear: self, gain: 1.0, activation }
    }
}

impl From<Linear> for Dense {
    fn from(linear: Linear) -> Self {
        linear.then(Activation::Identity)
    }
}
