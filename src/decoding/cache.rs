//! Keys and values by slot. A sequence owns any slots, in any order, so nothing is ever moved or fragmented.

use crate::error::Result;
use crate::gpu::{Buffer, Gpu};
use crate::scheduler::Submission;

/// What searches may reserve together, over all layers. One search alone may take more.
const SHARED_BYTES: usize = 4 << 30;

pub struct Cache {
    /// A buffer a layer, grown as slots are first used.
    pub layers: Vec<Buffer>,
    slot_bytes: Vec<usize>,
    capacity: usize,
    /// Slots from here on were never handed out.
    untouched: usize,
    free: Vec<u32>,
    /// The most slots that a binding holds.
    pub limit: usize,
}

impl Cache {
    pub fn new(gpu: &Gpu, slot_bytes: Vec<usize>) -> Self {
        let limit = gpu.capabilities.max_binding / slot_bytes.iter().copied().max().unwrap_or(1);
        Self { layers: Vec::new(), slot_bytes, capacity: 0, untouched: 0, free: Vec::new(), limit }
    }

    pub fn shared_limit(&self) -> usize {
        self.limit.min(SHARED_BYTES / self.slot_bytes.iter().sum::<usize>().max(1))
    }

    /// Slots that hold nothing until [`Self::grow`] has been called. The caller keeps within `limit`.
    pub fn take(&mut self, count: usize) -> Vec<u32> {
        let mut slots = self.free.split_off(self.free.len().saturating_sub(count));
        let fresh = self.untouched..self.untouched + count - slots.len();
        assert!(fresh.end <= self.limit, "slots are reserved before they are taken");
        self.untouched = fresh.end;
        slots.extend(fresh.map(|slot| slot as u32));
        slots
    }

    pub fn release(&mut self, slots: impl IntoIterator<Item = u32>) {
        self.free.extend(slots);
    }

    /// Makes room for every slot taken. Returns whether the buffers were replaced.
    pub fn grow(&mut self, gpu: &Gpu) -> Result<bool> {
        if self.untouched <= self.capacity {
            return Ok(false);
        }
        // An eighth to spare, so that the copies add up to a constant for each slot.
        self.capacity = (self.untouched + self.untouched / 8).next_multiple_of(256).min(self.limit);
        for (index, bytes) in self.slot_bytes.iter().enumerate() {
            match self.layers.get_mut(index) {
                Some(layer) => enlarge(gpu, layer, self.capacity * bytes)?,
                None => self.layers.push(gpu.scratch(self.capacity * bytes)?),
            }
        }
        Ok(true)
    }
}

/// Replaces `buffer` by a larger one that starts with its contents.
pub fn enlarge(gpu: &Gpu, buffer: &mut Buffer, bytes: usize) -> Result<()> {
    let larger = gpu.scratch(bytes)?;
    let mut submission = Submission::new(gpu)?;
    submission.copy(buffer, &larger);
    submission.submit()?;
    *buffer = larger;
    Ok(())
}
