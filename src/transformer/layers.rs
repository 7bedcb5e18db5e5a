//! A Transformer's parts as they lie on the GPU.

use super::architecture::{BlockPattern, Heads};
use super::upload::Layout;
use crate::kernels::{
    Activation, Embedding, HeadNorm, Mixes, Norm, Pooling, Relative, Storage, Visibility, Weights, padded,
};

pub struct Stack {
    pub embedding: Embedding,
    /// The token that takes up no position, and its row of the position table.
    pub padding: Option<(u32, u32)>,
    pub segments: Option<usize>,
    pub max_positions: Option<usize>,
    pub blocks: Option<BlockPattern>,
    pub heads: Heads,
    pub layers: Vec<Layer>,
    /// Gives the last hidden states.
    pub exit: Entry,
}

/// How a sublayer reads the residual stream.
///
/// A norm that follows a sublayer is applied by the next one, so both placements fuse into the next product.
#[derive(Clone)]
pub struct Entry {
    /// A norm of the stream that cannot be fused, because another follows it.
    pub settle: Option<Norm>,
    pub norm: Option<Norm>,
    /// Whether the normed values replace the stream.
    pub replaces_stream: bool,
    pub storage: Storage,
}

pub struct Layer {
    pub attention: SelfAttention,
    pub cross_attention: Option<CrossAttention>,
    pub feed_forward: FeedForward,
}

pub struct SelfAttention {
    pub entry: Entry,
    /// Queries, keys and values.
    pub projection: Weights,
    pub storage: Storage,
    pub head_norm: Option<HeadNorm>,
    pub visibility: Visibility,
    pub relative: Option<Relative>,
    pub mixes: Option<Mixes>,
    pub output: Weights,
}

pub struct CrossAttention {
    pub entry: Entry,
    pub query: Weights,
    pub query_storage: Storage,
    /// Keys and values, of the source.
    pub projection: Weights,
    pub storage: Storage,
    pub output: Weights,
}

pub struct FeedForward {
    pub entry: Entry,
    pub up: Weights,
    pub activation: Activation,
    pub gated: bool,
    pub storage: Storage,
    pub down: Weights,
}

pub struct Head {
    pub pooling: Vec<Pooling>,
    pub steps: Vec<Dense>,
    pub result: Layout,
}

pub struct Dense {
    pub entry: Entry,
    pub weights: Weights,
    pub activation: Activation,
}

impl Stack {
    pub fn query_width(&self) -> usize {
        self.heads.count * padded(self.heads.size)
    }

    /// The bytes of one token's keys and values.
    pub fn slot_bytes(&self, storage: Storage) -> usize {
        2 * self.heads.key_count * padded(self.heads.size) * storage.format.bytes()
    }

    /// Linformer's number of slots.
    pub fn projected_keys(&self) -> Option<usize> {
        self.layers.iter().find_map(|layer| Some(layer.attention.mixes.as_ref()?.slots))
    }

    /// The rows of the tables that relation ids index.
    pub fn relation_count(&self) -> Option<usize> {
        self.layers.iter().find_map(|layer| match layer.attention.relative {
            Some(Relative::Vectors { reach, .. }) => Some(2 * reach + 1),
            _ => None,
        })
    }

    /// The most bytes that one token takes in any one buffer.
    pub fn widest_row(&self) -> usize {
        let widths = self.layers.iter().flat_map(|Layer { attention, feed_forward, .. }| {
            [attention.projection.matrix.rows * 4, feed_forward.down.matrix.width * feed_forward.storage.format.bytes()]
        });
        widths.fold(self.embedding.words.width * 4, usize::max)
    }
}
