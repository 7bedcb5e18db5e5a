//! One launcher an operation: shapes and capabilities choose a shader variant and a grid. Knows nothing of models.

mod attention;
mod decoding;
mod linear;
mod matrix;
mod probe;
mod product;
mod rowwise;

pub use attention::{Attention, Keys, Mixes, Queries, Relative, Tile, Tiles, Visibility, project_keys};
pub use decoding::{Choice, MAX_BEAMS, NO_TOKEN, Report, Search, choose, next_rows, patch};
pub use linear::{Activation, Ending, HeadNorm, Heads, Source, Weights, linear, turns};
pub use matrix::Matrix;
pub use probe::multiplies_correctly;
pub use rowwise::{Embedding, Norm, NormKind, Pick, Pooling, Softmax, embed, normalize, pool, softmax};

use crate::gpu::Capabilities;
use crate::scheduler::{Count, Memory, Recorder};

/// The length of a stored row. The padding is always zero.
pub fn padded(width: usize) -> usize {
    width.next_multiple_of(8)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    Full,
    Half,
}

impl Format {
    pub fn bytes(self) -> usize {
        match self {
            Self::Full => 4,
            Self::Half => 2,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Full => "full",
            Self::Half => "half",
        }
    }
}

/// How a tensor is stored: in `format`, after multiplying by `scale`, a power of two.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Storage {
    pub format: Format,
    pub scale: f32,
}

impl Storage {
    pub const FULL: Self = Self { format: Format::Full, scale: 1.0 };
}

/// A matrix of activations, a row a token.
#[derive(Clone)]
pub struct Tensor {
    pub memory: Memory,
    pub rows: Count,
    /// With the padding.
    pub width: usize,
    pub storage: Storage,
}

impl Tensor {
    pub fn scratch(plan: &mut Recorder, rows: Count, width: usize, storage: Storage) -> Self {
        let width = padded(width);
        Self { memory: plan.scratch(rows.capacity * width * storage.format.bytes()), rows, width, storage }
    }
}

/// One token of a batch. Mirrors `shared/row.wgsl`.
#[derive(Debug, Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Row {
    pub token: u32,
    /// Its place in its sequence.
    pub position: u32,
    /// The row of the position table, which in RoBERTa differs from `position`.
    pub embedded_position: u32,
    pub segment: u32,
    /// Where its key and value go in a cache.
    pub slot: u32,
    /// The keys of its own sequence: their first row, or with a cache, the address of their slots.
    pub own_at: u32,
    pub own_count: u32,
    /// Likewise, the keys that cross-attention sees.
    pub source_at: u32,
    pub source_count: u32,
    /// The start of its row of relation ids.
    pub relations_at: u32,
}

/// A workgroup's size: `on_gpu`, or on the CPU one vector of lanes, which needs no barriers.
fn threads(capabilities: &Capabilities, on_gpu: usize) -> usize {
    if capabilities.software { 8 } else { on_gpu }
}
