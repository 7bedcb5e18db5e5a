//! Counting the GPU memory that is held, and bounding what uploads hold on the way.

use std::sync::{Arc, Mutex};

use super::{Gpu, Statistics, lock};
use crate::error::{Result, ensure};

/// Staging memory that one write may hold. Running out of it would lose the device.
pub(super) const UPLOAD_BYTES: usize = 16 << 20;

/// Counts in [`Statistics::bytes`] until it is dropped.
pub(super) struct Held {
    bytes: u64,
    statistics: Arc<Mutex<Statistics>>,
}

impl Drop for Held {
    fn drop(&mut self) {
        lock(&self.statistics).bytes -= self.bytes;
    }
}

impl Gpu {
    pub(super) fn hold(&self, bytes: usize) -> Result<Held> {
        let (bytes, limit) = (bytes as u64, self.memory_limit.unwrap_or(u64::MAX));
        let mut statistics = lock(&self.statistics);
        ensure!(statistics.bytes + bytes <= limit, OutOfMemory, "{bytes} more bytes would pass the limit of {limit}");
        statistics.buffers += 1;
        statistics.bytes += bytes;
        Ok(Held { bytes, statistics: Arc::clone(&self.statistics) })
    }

    /// Starts the copy of a write of `bytes`, unless it is too small to matter.
    pub(super) fn release_staging(&self, bytes: usize) -> Result<()> {
        if bytes >= UPLOAD_BYTES / 64 {
            // Waiting first lets this copy run while the caller prepares the next.
            self.wait(None)?;
            self.guard(|| self.queue.submit([]))?;
        }
        Ok(())
    }
}
