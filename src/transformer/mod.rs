//! One Transformer for every family: its description, its weights on the GPU and its forward pass.

pub mod architecture;
mod batch;
mod blocks;
mod bounds;
mod forward;
mod incremental;
mod inspect;
mod layers;
mod load;
mod load_attention;
mod runner;
mod tables;
pub mod tiles;
mod upload;

use std::sync::Arc;

pub use crate::kernels::Pick;
pub use batch::{Capacity, Packed, Ports, Sequence};
pub use forward::Caches;
pub use inspect::{AttentionMaps, HiddenStates, Maps, Matrix};
pub use runner::{Job, Output, Runner};

use crate::checkpoint::Tensors;
use crate::error::{Result, ensure};
use crate::gpu::Gpu;
use architecture::Architecture;
use layers::{Head, Stack};

/// The number formats that a model runs in.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// f16 weights and matrix operands, scaled or widened where they could overflow; all else f32.
    #[default]
    Auto,
    /// f32 throughout.
    F32,
}

impl std::fmt::Display for Precision {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.pad(if *self == Self::Auto { "auto" } else { "f32" })
    }
}

impl std::str::FromStr for Precision {
    type Err = crate::Error;

    fn from_str(name: &str) -> Result<Self> {
        ensure!(["auto", "f32"].contains(&name), Options, "the precision `{name}` is not auto or f32");
        Ok(if name == "auto" { Self::Auto } else { Self::F32 })
    }
}

pub struct Transformer {
    pub gpu: Arc<Gpu>,
    pub width: usize,
    pub vocabulary: usize,
    pub encoder: Option<Stack>,
    pub decoder: Option<Stack>,
    head: Head,
    /// The most tokens that fit this GPU's bindings at once.
    pub max_rows: usize,
}

impl Transformer {
    pub fn load(
        gpu: Arc<Gpu>,
        model: &Architecture,
        head: &architecture::Head,
        tensors: &Tensors,
        precision: Precision,
    ) -> Result<Self> {
        let mut uploader = upload::Uploader::new(&gpu, tensors, precision);
        let encoder = model.encoder.as_ref().map(|stack| uploader.stack(model, stack, false, None));
        let (encoder, source) = encoder.transpose()?.unzip();
        let decoder = model.decoder.as_ref().map(|stack| uploader.stack(model, stack, true, source.as_ref()));
        let (decoder, hidden) = decoder.transpose()?.unzip();
        let hidden = hidden
            .or(source)
            .ok_or_else(|| crate::error::error!(Checkpoint, "the model has neither an encoder nor a decoder"))?;
        let head = uploader.head(head, &hidden)?;
        drop(uploader);
        let widest = encoder.iter().chain(&decoder).map(Stack::widest_row).fold(256, usize::max);
        let max_rows = gpu.capabilities.max_binding / widest;
        Ok(Self { gpu, width: model.width, vocabulary: model.vocabulary, encoder, decoder, head, max_rows })
    }

    /// The stack that reads the input.
    pub fn first_stack(&self) -> &Stack {
        self.encoder.as_ref().or(self.decoder.as_ref()).expect("loading found a stack")
    }

    /// The decoder of an encoder-decoder.
    pub fn target_stack(&self) -> Option<&Stack> {
        self.encoder.as_ref().and(self.decoder.as_ref())
    }

    pub fn max_length(&self, stack: &Stack) -> usize {
        stack.max_positions.unwrap_or(usize::MAX).min(self.max_rows)
    }

    /// The tokens of one batch: enough to fill a GPU, or on a CPU, to stay near its caches.
    pub fn token_budget(&self) -> usize {
        let budget = if self.gpu.capabilities.software { 1024 } else { 16384 };
        1 << self.max_rows.clamp(1, budget).ilog2()
    }

    /// The most rows of the head's results in one buffer: a power of two.
    pub fn max_result_rows(&self) -> usize {
        let widths = self.head.steps.iter().flat_map(|step| [step.weights.matrix.rows, step.weights.matrix.width]);
        let widest = widths.fold(self.head.result.padded(), usize::max) * 4;
        1 << (self.gpu.capabilities.max_binding.min(64 << 20) / widest).max(1).ilog2()
    }

    /// The values in one result of the head.
    pub fn result_width(&self) -> usize {
        self.head.result.len()
    }
}
