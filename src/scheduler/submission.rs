//! Running plans: few command buffers, each of bounded length.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Instant;

use super::plan::{FLOPS_PER_SUBMISSION, Feed, Plan};
use super::profile;
use super::recorder::Memory;
use crate::error::{Result, error};
use crate::gpu::{Buffer, Gpu, Readback, lock};

static COMMAND_BUFFERS: AtomicU64 = AtomicU64::new(0);

pub struct Submission<'a> {
    gpu: &'a Gpu,
    encoder: wgpu::CommandEncoder,
    id: u64,
    flops: f64,
    reads: Vec<Readback>,
}

impl<'a> Submission<'a> {
    pub fn new(gpu: &'a Gpu) -> Result<Self> {
        let encoder = gpu.guard(|| gpu.device.create_command_encoder(&Default::default()))?;
        Ok(Self { gpu, encoder, id: COMMAND_BUFFERS.fetch_add(1, Ordering::Relaxed), flops: 0.0, reads: Vec::new() })
    }

    pub fn run(&mut self, plan: &mut Plan, feed: Feed) -> Result<()> {
        if feed.0 != plan.fed {
            // A write lands before the whole command buffer, so an earlier run must leave first.
            if plan.last_run == Some(self.id) {
                self.flush()?;
            }
            self.gpu.write(&plan.inputs, 0, &feed.0)?;
            plan.fed.clone_from(&feed.0);
        }
        let steps: Vec<_> = plan.steps.iter().filter(|step| step.live_blocks(&feed) > 0).collect();
        self.gpu.count(|statistics| statistics.dispatches += steps.len() as u64);
        if lock(&self.gpu.profile).is_some() {
            self.flush()?;
            return profile::run(self.gpu, &steps, &feed);
        }
        let mut steps = steps.into_iter().peekable();
        while steps.peek().is_some() {
            if self.flops >= FLOPS_PER_SUBMISSION {
                self.flush()?;
            }
            let started = Instant::now();
            let mut pass = self.encoder.begin_compute_pass(&Default::default());
            while let Some(step) = steps.next_if(|_| self.flops < FLOPS_PER_SUBMISSION) {
                self.flops += step.flops(&feed);
                step.encode(&mut pass, &feed);
            }
            drop(pass);
            self.gpu.count(|statistics| statistics.host_time += started.elapsed());
        }
        plan.last_run = Some(self.id);
        Ok(())
    }

    /// Asks for the first `bytes` of one of a plan's outputs.
    pub fn read(&mut self, plan: &Plan, memory: &Memory, bytes: usize) -> Result<()> {
        self.reads.push(self.gpu.read_back(&mut self.encoder, plan.buffer(memory), bytes)?);
        Ok(())
    }

    /// Copies all of `from` to the start of `to`.
    pub fn copy(&mut self, from: &Buffer, to: &Buffer) {
        self.encoder.copy_buffer_to_buffer(from.raw(), 0, to.raw(), 0, from.size() as u64);
    }

    fn flush(&mut self) -> Result<()> {
        self.reads = std::mem::replace(self, Self::new(self.gpu)?).submit()?.reads;
        Ok(())
    }

    pub fn submit(self) -> Result<Pending> {
        let Self { gpu, encoder, reads, .. } = self;
        let started = Instant::now();
        let (index, finishing) = gpu.guard(|| {
            let commands = encoder.finish();
            let finishing = started.elapsed();
            (gpu.queue.submit([commands]), finishing)
        })?;
        let Some(index) = index else {
            // If the device is lost, waiting says so.
            gpu.wait(None)?;
            return Err(error!(Gpu, "a submission failed"));
        };
        let mut statistics = lock(&gpu.statistics);
        statistics.submissions += 1;
        statistics.host_time += finishing;
        Ok(Pending { index, ordinal: statistics.submissions, reads })
    }
}

/// Work that the GPU has been given.
pub struct Pending {
    index: wgpu::SubmissionIndex,
    ordinal: u64,
    reads: Vec<Readback>,
}

impl Pending {
    /// The data of each [`Submission::read`], in order.
    pub fn wait<T: bytemuck::Pod>(self, gpu: &Gpu) -> Result<Vec<Vec<T>>> {
        gpu.count(|statistics| statistics.stalls += u64::from(statistics.submissions == self.ordinal));
        gpu.wait(Some(self.index))?;
        self.reads.into_iter().map(|read| read.take(gpu)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels;
    use crate::scheduler::Recorder;

    #[test]
    fn long_work_is_cut_into_several_submissions() {
        let gpu = &crate::Device::open(&Default::default()).unwrap().0;
        let state = gpu.buffer(4000).unwrap();
        let mut recorder = Recorder::new(gpu.capabilities);
        let (count, changes) = (recorder.count(1024), recorder.input::<[u32; 2]>(1024));
        kernels::patch(&mut recorder, count, &changes.into(), &state);
        recorder.dispatches[0] = recorder.dispatches[0].clone().flops_per_item(FLOPS_PER_SUBMISSION as usize / 256);
        let mut plan = Plan::build(gpu, recorder).unwrap();
        let mut feed = Feed::default();
        feed.count(count, 700);
        feed.set(changes, &(0..700u32).map(|address| [address; 2]).collect::<Vec<_>>());

        let before = lock(&gpu.statistics).submissions;
        let mut submission = Submission::new(gpu).unwrap();
        submission.run(&mut plan, feed).unwrap();
        submission.read(&plan, &(&state).into(), 2800).unwrap();
        assert_eq!(submission.submit().unwrap().wait::<u32>(gpu).unwrap(), [(0..700).collect::<Vec<_>>()]);
        assert_eq!(lock(&gpu.statistics).submissions - before, 3);
    }
}
