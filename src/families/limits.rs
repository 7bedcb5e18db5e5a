//! Limits on what is computed from a configuration alone, which no tensor's size vouches for.

use crate::error::{Result, ensure};
use crate::transformer::architecture::{Architecture, Positions};

const MAX_HEADS: usize = 1024;
/// 256 MB.
const MAX_SINUSOID_VALUES: usize = 1 << 26;

pub fn check(model: &Architecture) -> Result<()> {
    for stack in model.encoder.iter().chain(&model.decoder) {
        let heads = stack.heads.count;
        ensure!(heads <= MAX_HEADS, Unsupported, "config.json: {heads} heads are more than the limit of {MAX_HEADS}");
        if let (Some(Positions::Sinusoidal { .. }), Some(rows)) = (&stack.embedding.positions, stack.max_positions) {
            let limit = MAX_SINUSOID_VALUES / model.width;
            ensure!(rows <= limit, Unsupported, "config.json: {rows} sinusoidal positions pass the limit of {limit}");
        }
    }
    Ok(())
}
