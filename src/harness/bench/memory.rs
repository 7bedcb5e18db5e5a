//! What a model's use of memory is held against: the least that its work needs, and the speed of a plain copy.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Bench;
use super::models::Work;
use crate::Precision;
use crate::scheduler::Submission;
use crate::transformer::architecture::{Architecture, Stack};

/// The bytes of the KV cache and of the largest live activations, from the shapes alone, for work that is one batch.
pub fn working_bytes(model: &Architecture, work: Work, precision: Precision) -> usize {
    let operand = if precision == Precision::Auto { 2 } else { 4 };
    // At the feed-forward layer: the f32 stream, its normed copy and the hidden values.
    let row = |stack: &Stack| model.width * (4 + operand) + stack.layers[0].feed_forward.up.outputs * operand;
    let reading = model.encoder.iter().chain(&model.decoder).take(1).map(row).sum::<usize>() * work.texts * work.length;
    let Some(decoder) = &model.decoder else { return reading };
    let stepping = (model.width + model.vocabulary) * 4 * work.texts * work.beams;
    let slot = decoder.layers.len() * 2 * decoder.heads.key_count * decoder.heads.size * operand;
    slot * work.texts * (work.length + work.new * work.beams) + reading.max(stepping)
}

/// Bytes read and written a second, in a copy between two buffers that no cache holds.
pub fn copy_bandwidth(bench: &Bench<'_>) -> Result<f64> {
    const COPIES: usize = 8;
    let gpu = &bench.device.0;
    let bytes = gpu.capabilities.max_binding.min(512 << 20);
    let (from, to) = (gpu.buffer(bytes)?, gpu.buffer(bytes)?);
    let mut best = Duration::MAX;
    for _ in 0..4 {
        let (started, mut submission) = (Instant::now(), Submission::new(gpu)?);
        (0..COPIES).for_each(|_| submission.copy(&from, &to));
        submission.submit()?.wait::<u32>(gpu)?;
        best = best.min(started.elapsed());
    }
    Ok((2 * COPIES * bytes) as f64 / best.as_secs_f64())
}
