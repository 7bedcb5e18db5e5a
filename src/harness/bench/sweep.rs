//! The suite that looks for cliffs: sizes at which more work takes less time.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Bench;
use super::kernels::{checked, decoding, product, twelve_heads};
use super::models::{Loaded, Work};
use crate::checkpoint::Checkpoint;
use crate::harness::kernels::{AttentionCase, Case};
use crate::harness::shapes;

/// The share of its time that more work may save.
const TOLERATED: f64 = 0.1;
/// A suspected cliff is timed so often, its sides in turns, since a machine's speed drifts.
const TURNS: usize = 7;

/// The largest share of time that a later size saves over an earlier one, and their places.
fn worst_cliff(seconds: &[f64], time: impl Fn(usize) -> Result<f64>) -> Result<(f64, [usize; 2])> {
    let mut worst = (0.0, [0, 0]);
    for (less, more) in (0..seconds.len()).flat_map(|more| (0..more).map(move |less| (less, more))) {
        let mut saved = 1.0 - seconds[more] / seconds[less];
        if saved > TOLERATED.max(worst.0) {
            let mut turns = (0..TURNS).map(|_| Ok(1.0 - time(more)? / time(less)?)).collect::<Result<Vec<_>>>()?;
            saved = *turns.select_nth_unstable_by(TURNS / 2, f64::total_cmp).1;
        }
        if saved > worst.0 {
            worst = (saved, [less, more]);
        }
    }
    Ok(worst)
}

/// Reports the time of each of `sizes`, whose place `time` is given, and then the worst cliff.
fn series(bench: &Bench<'_>, name: &str, sizes: &[usize], time: impl Fn(usize) -> Result<Duration>) -> Result<()> {
    let time = |place| Ok(time(place)?.as_secs_f64());
    let seconds = (0..sizes.len()).map(time).collect::<Result<Vec<_>>>()?;
    for (size, seconds) in sizes.iter().zip(&seconds) {
        bench.report(&format!("{name} {size}"), &[("microseconds", seconds * 1e6, "µs")])?;
    }
    let (cliff, [less, more]) = worst_cliff(&seconds, time)?;
    let figures = [
        ("cliff_percent", cliff * 100.0, "% less time for more work, at worst"),
        ("from", sizes[less] as f64, "is the smaller size"),
        ("to", sizes[more] as f64, "the larger"),
    ];
    bench.report(name, &figures[..if cliff > 0.0 { 3 } else { 1 }])
}

fn kernel<C: Case>(bench: &Bench<'_>, name: &str, sizes: &[usize], case: impl Fn(usize) -> C) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    let trials = sizes.iter().map(|&size| checked(bench, name, &case(size))).collect::<Result<Vec<_>>>()?;
    series(bench, name, sizes, |place| Ok(trials[place].time(Duration::from_secs(1))?))
}

fn model(
    bench: &Bench<'_>,
    name: &str,
    checkpoint: &Checkpoint,
    sizes: &[usize],
    work: impl Fn(usize) -> Work,
) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    let loaded = Loaded::new(bench, checkpoint)?;
    series(bench, name, sizes, |place| {
        // The first call of a size compiles and allocates.
        (0..3).try_fold(Duration::MAX, |best, _| {
            let started = Instant::now();
            loaded.run(work(sizes[place])).map(|()| best.min(started.elapsed()))
        })
    })
}

/// Each power of two up to `limit`, one more than it, where the kernels change, and an odd size between.
fn sizes(from: usize, limit: usize) -> Vec<usize> {
    let around = |power: u32| [1 << power, (1 << power) + 1, ((13 << power) / 8) | 1];
    let mut sizes: Vec<_> = (from.ilog2()..=limit.ilog2()).flat_map(around).filter(|&size| size <= limit).collect();
    sizes.sort_unstable();
    sizes.dedup();
    sizes
}

pub(super) fn sweep(bench: &Bench<'_>) -> Result<()> {
    let rows = sizes(1, bench.size(16384, 256));
    for [outputs, inputs] in [[768, 768], [333, 1111], [520, 2600]] {
        kernel(bench, &format!("product {outputs}x{inputs}, rows"), &rows, |rows| product(rows, outputs, inputs))?;
    }
    let heads = [32, 48, 64, 80, 96, 128];
    kernel(bench, "attention 2x256, head size", &heads, |head_size| AttentionCase {
        head_size,
        ..twelve_heads(2, 256)
    })?;
    kernel(bench, "attention, length", &sizes(16, bench.size(8192, 512)), |length| twelve_heads(1, length))?;
    kernel(bench, "decoding at 500, head size", &heads, |head_size| AttentionCase { head_size, ..decoding(1, 500) })?;
    kernel(bench, "decoding, context", &sizes(16, 8192), |length| decoding(1, length))?;
    kernel(bench, "decoding at 100, batch", &sizes(1, 128), |sequences| decoding(sequences, 100))?;

    // Widths that no tile divides.
    let batches = sizes(1, bench.size(128, 32));
    let (encoder, decoder) = (shapes::bert([2, 312], 2)?, shapes::llama([2, 440, 2104, 5, 1, 9001])?);
    model(bench, "encoder at 19, batch", &encoder, &batches, |texts| Work::embedding(texts, 19))?;
    model(bench, "encoder, length", &encoder, &sizes(4, 512), |length| Work::embedding(1, length))?;
    model(bench, "decoder 5 -> 8, batch", &decoder, &batches, |texts| Work::greedy(texts, 5, 8))
}

#[cfg(test)]
mod tests {
    use super::worst_cliff;

    #[test]
    fn a_cliff_counts_only_if_it_shows_again() {
        let seconds = [1.0, 4.0, 3.5, 3.0, 8.0];
        assert_eq!(worst_cliff(&seconds, |place| Ok(seconds[place])).unwrap(), (0.25, [1, 3]));
        assert_eq!(worst_cliff(&seconds, |place| Ok(place as f64)).unwrap().0, 0.0);
    }
}
