//! Plans that never run at the same time, and the scratch buffers that they share.

use super::{Plan, Recorder};
use crate::error::Result;
use crate::gpu::{Buffer, Gpu};

/// Beyond so many bytes of inputs, the plans that ran longest ago are dropped.
const INPUT_BYTES: usize = 8 << 20;
/// All that one submission runs, however large they are.
const KEPT_PLANS: usize = 4;

/// Each buffer is as large as any plan has needed it, in whatever order the plans came.
#[derive(Default)]
pub struct Pool {
    buffers: Vec<Buffer>,
    /// With their ids, the most recently used last.
    plans: Vec<(u64, Plan)>,
    added: u64,
}

impl Pool {
    /// Returns the new plan's id.
    pub(super) fn add(&mut self, gpu: &Gpu, recorder: Recorder) -> Result<u64> {
        let plan = Plan::unbound(gpu, recorder)?;
        let sizes = plan.scratch_sizes();
        if self.buffers.iter().zip(sizes).any(|(buffer, &size)| buffer.size() < size) {
            // So that an outgrown buffer is freed before its successor is made.
            self.plans.iter_mut().for_each(|(_, plan)| plan.unbind());
        }
        for (place, &size) in sizes.iter().enumerate() {
            match self.buffers.get(place) {
                Some(buffer) if buffer.size() >= size => continue,
                Some(_) => drop(self.buffers.remove(place)),
                None => {}
            }
            self.buffers.insert(place, gpu.scratch(size)?);
        }
        self.added += 1;
        self.plans.push((self.added, plan));
        while self.plans.len() > KEPT_PLANS
            && self.plans.iter().map(|(_, plan)| plan.inputs.size()).sum::<usize>() > INPUT_BYTES
        {
            self.plans.remove(0);
        }
        for (_, plan) in self.plans.iter_mut().filter(|(_, plan)| !plan.is_bound()) {
            plan.bind(gpu, &self.buffers)?;
        }
        Ok(self.added)
    }

    pub(super) fn has(&self, id: u64) -> bool {
        self.plans.iter().any(|(known, _)| *known == id)
    }

    /// A plan that it has, which now counts as just used.
    pub(super) fn take_turn(&mut self, id: u64) -> &mut Plan {
        let place = self.plans.iter().position(|(known, _)| *known == id).expect("the pool has this plan");
        self.plans[place..].rotate_left(1);
        let last = self.plans.len() - 1;
        &mut self.plans[last].1
    }

    /// The same buffers, for new caches.
    pub fn without_plans(self) -> Self {
        Self { plans: Vec::new(), ..self }
    }
}
