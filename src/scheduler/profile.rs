//! Running a plan with a timestamp around every dispatch.

use std::time::Duration;

use super::plan::{Feed, Step};
use crate::error::Result;
use crate::gpu::{Gpu, lock};

pub(super) fn run(gpu: &Gpu, steps: &[&Step], feed: &Feed) -> Result<()> {
    for steps in steps.chunks(wgpu::QUERY_SET_MAX_QUERIES as usize / 2) {
        let stamps = timestamps(gpu, steps, feed)?;
        let period = f64::from(gpu.queue.get_timestamp_period());
        let mut profile = lock(&gpu.profile);
        let Some(profile) = profile.as_mut() else { continue };
        for (step, stamps) in steps.iter().zip(stamps.chunks(2)) {
            let entry = profile.entry(step.label.clone()).or_default();
            entry.kernel.clone_from(&step.label);
            entry.dispatches += 1;
            entry.time += Duration::from_nanos((stamps[1].saturating_sub(stamps[0]) as f64 * period) as u64);
        }
    }
    Ok(())
}

fn timestamps(gpu: &Gpu, steps: &[&Step], feed: &Feed) -> Result<Vec<u64>> {
    let count = steps.len() as u32 * 2;
    let bytes = count as usize * size_of::<u64>();
    let resolved = gpu.query_buffer(bytes)?;
    let readback = gpu.guard(|| {
        let queries = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count };
        let queries = gpu.device.create_query_set(&queries);
        let mut encoder = gpu.device.create_command_encoder(&Default::default());
        for (index, step) in (0..).zip(steps) {
            let timestamp_writes = Some(wgpu::ComputePassTimestampWrites {
                query_set: &queries,
                beginning_of_pass_write_index: Some(index * 2),
                end_of_pass_write_index: Some(index * 2 + 1),
            });
            let descriptor = wgpu::ComputePassDescriptor { label: None, timestamp_writes };
            step.encode(&mut encoder.begin_compute_pass(&descriptor), feed);
        }
        encoder.resolve_query_set(&queries, 0..count, resolved.raw(), 0);
        let readback = gpu.read_back(&mut encoder, &resolved, bytes);
        gpu.queue.submit([encoder.finish()]);
        readback
    })??;
    gpu.wait(None)?;
    readback.take(gpu)
}
