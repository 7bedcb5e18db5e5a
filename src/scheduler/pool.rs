//! Plans that never run at the same time, and the scratch buffers that they share.

use super::{Plan, Recorder};
use crate::error::Result;
use crate::gpu::{Buffer, Gpu};

/// Holds what its largest plan needs, in whatever order the plans came.
#[derive(Default)]
pub struct Pool {
    buffers: Vec<Buffer>,
    plans: Vec<Plan>,
}

impl Pool {
    /// Returns the new plan's index.
    pub(super) fn add(&mut self, gpu: &Gpu, recorder: Recorder) -> Result<usize> {
        let plan = Plan::unbound(gpu, recorder)?;
        let sizes = plan.scratch_sizes();
        if self.buffers.iter().zip(sizes).any(|(buffer, &size)| buffer.size() < size) {
            // So that an outgrown buffer is freed before its successor is made.
            self.plans.iter_mut().for_each(Plan::unbind);
        }
        for (place, &size) in sizes.iter().enumerate() {
            match self.buffers.get(place) {
                Some(buffer) if buffer.size() >= size => continue,
                Some(_) => drop(self.buffers.remove(place)),
                None => {}
            }
            self.buffers.insert(place, gpu.scratch(size)?);
        }
        self.plans.push(plan);
        self.plans.iter_mut().filter(|plan| !plan.is_bound()).try_for_each(|plan| plan.bind(gpu, &self.buffers))?;
        Ok(self.plans.len() - 1)
    }

    pub(super) fn plan(&mut self, index: usize) -> &mut Plan {
        &mut self.plans[index]
    }

    /// The same buffers, for new caches.
    pub fn without_plans(self) -> Self {
        Self { plans: Vec::new(), ..self }
    }
}
