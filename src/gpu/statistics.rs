//! What a device has done and what it holds.

use std::time::Duration;

/// Running totals since the device was opened.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Statistics {
    /// Buffers created.
    pub buffers: u64,
    /// Bind groups created.
    pub bind_groups: u64,
    /// Pipelines compiled.
    pub pipelines: u64,
    /// Kernel launches.
    pub dispatches: u64,
    /// Command buffers submitted.
    pub submissions: u64,
    /// Read-backs that the host waited for with no later work queued, so that the GPU ran dry.
    pub stalls: u64,
    /// Time spent recording command buffers. Submitting them is left out, since some drivers block there.
    pub host_time: Duration,
    /// GPU memory held now, in bytes.
    pub bytes: u64,
}

/// The time that the GPU spent in one kernel.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct KernelTime {
    /// The kernel and the shape that it ran on.
    pub kernel: String,
    /// How often it was launched.
    pub dispatches: u64,
    /// The sum over those launches.
    pub time: Duration,
}
