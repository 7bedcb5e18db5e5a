//! The host's side of the state buffer: who has which words, and the writes that are yet to be sent.

use std::ops::Range;

use super::cache::enlarge;
use crate::error::Result;
use crate::gpu::{Buffer, Gpu};

#[derive(Default)]
pub struct State {
    pub buffer: Option<Buffer>,
    /// In order.
    regions: Vec<Range<usize>>,
    /// Address, value.
    pub changes: Vec<[u32; 2]>,
}

impl State {
    /// The address of `words` free words.
    pub fn allocate(&mut self, words: usize) -> usize {
        let mut start = 0;
        let gap = self.regions.iter().position(|region| {
            let fits = start + words <= region.start;
            start = if fits { start } else { region.end };
            fits
        });
        self.regions.insert(gap.unwrap_or(self.regions.len()), start..start + words);
        start
    }

    pub fn release(&mut self, address: usize) {
        self.regions.retain(|region| region.start != address);
    }

    pub fn write(&mut self, address: usize, words: impl IntoIterator<Item = u32>) {
        self.changes.extend((address as u32..).zip(words).map(<[u32; 2]>::from));
    }

    /// Makes room for every region. Returns whether the buffer was replaced.
    pub fn grow(&mut self, gpu: &Gpu) -> Result<bool> {
        let needed = self.regions.last().map_or(0, |region| region.end * 4);
        let bytes = needed.max(1 << 16).next_power_of_two().min(gpu.capabilities.max_binding).max(needed);
        match &mut self.buffer {
            Some(buffer) if buffer.size() >= needed => return Ok(false),
            Some(buffer) => enlarge(gpu, buffer, bytes)?,
            None => self.buffer = Some(gpu.scratch(bytes)?),
        }
        Ok(true)
    }
}
