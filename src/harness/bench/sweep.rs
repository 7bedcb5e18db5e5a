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
/// How often both sides of a cliff are timed again before it counts. Noise only ever adds time.
const RETRIES: usize = 6;

/// The largest share of time that a later size saves over an earlier one, and their places.
fn worst_cliff(seconds: &[f64]) -> Option<(f64, [usize; 2])> {
    let pairs = (0..seconds.len()).flat_map(|more| (0..more).map(move |less| [less, more]));
    pairs.map(|pair| (1.0 - seconds[pair[1]] / seconds[pair[0]], pair)).max_by(|a, b| a.0.total_cmp(&b.0))
}

/// Reports the best time of each of `sizes`, whose place `time` is given, and then the worst cliff.
fn series(bench: &Bench<'_>, name: &str, sizes: &[usize], time: impl Fn(usize) -> Result<Duration>) -> Result<()> {
    let mut seconds = (0..sizes.len()).map(|place| Ok(time(place)?.as_secs_f64())).collect::<Result<Vec<_>>>()?;
    let mut retries = vec![0; sizes.len()];
    while let Some((cliff, pair)) = worst_cliff(&seconds)
        && cliff > TOLERATED
        && retries[pair[0]] < RETRIES
    {
        retries[pair[0]] += 1;
        for place in pair {
            seconds[place] = seconds[place].min(time(place)?.as_secs_f64());
        }
    }
    for (size, seconds) in sizes.iter().zip(&seconds) {
        bench.report(&format!("{name} {size}"), &[("microseconds", seconds * 1e6, "µs")])?;
    }
    let Some((cliff, [less, more])) = worst_cliff(&seconds) else { return Ok(()) };
    let figures = [
        ("cliff_percent", cliff.max(0.0) * 100.0, "% less time for more work, at worst: from"),
        ("from", sizes[less] as f64, "to"),
        ("to", sizes[more] as f64, ""),
    ];
    bench.report(name, &figures)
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
    fn a_cliff_is_measured_from_the_slowest_smaller_size() {
        assert_eq!(worst_cliff(&[1.0, 4.0, 3.5, 3.0, 8.0]), Some((0.25, [1, 3])));
        assert!(worst_cliff(&[1.0, 2.0, 3.0]).unwrap().0 < 0.0);
    }
}
