//! Timing a call into the library.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Bench;

pub struct Timing {
    /// With compiling and allocating.
    pub first: Duration,
    pub median: Duration,
    pub dispatches: u64,
    pub host: Duration,
}

pub fn time(bench: &Bench<'_>, call: impl Fn() -> Result<()>) -> Result<Timing> {
    let timed = || {
        let started = Instant::now();
        call().map(|()| started.elapsed())
    };
    let first = timed()?;
    let (before, started, mut times) = (bench.device.statistics(), Instant::now(), Vec::new());
    while times.len() < 3 || (times.len() < 50 && started.elapsed() < Duration::from_secs(2)) {
        times.push(timed()?);
    }
    times.sort();
    let (after, calls) = (bench.device.statistics(), times.len() as u32);
    let (dispatches, host) =
        ((after.dispatches - before.dispatches) / u64::from(calls), (after.host_time - before.host_time) / calls);
    if bench.arguments.profile {
        for kernel in bench.device.profile(&call)?.1 {
            bench.report(
                &format!("  {}", kernel.kernel),
                &[
                    ("milliseconds", milliseconds(kernel.time), "ms"),
                    ("dispatches", kernel.dispatches as f64, "dispatches"),
                ],
            )?;
        }
    }
    Ok(Timing { first, median: times[times.len() / 2], dispatches, host })
}

pub fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}
