//! The adapter, its buffers and its pipelines. Knows nothing of plans, kernels or models.

mod adapter;
mod buffer;
mod memory;
mod pipeline;
mod statistics;
mod texture;
mod variant;

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};

pub use adapter::{Capabilities, Cooperative, DeviceInfo, DeviceOptions, KernelPath, adapter_count};
pub use buffer::{Buffer, Readback};
pub use pipeline::Pipeline;
pub use statistics::{KernelTime, Statistics};
pub use texture::Texture;
pub use variant::{Access, Variant};

use crate::error::{Error, Result, error};

/// An open device.
pub struct Gpu {
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub info: DeviceInfo,
    pub capabilities: Capabilities,
    pub statistics: Arc<Mutex<Statistics>>,
    /// Time per kernel, while someone asks for it.
    pub profile: Mutex<Option<HashMap<String, KernelTime>>>,
    /// Lets tests stand in for what an adapter lacks.
    pub rewrite: Mutex<fn(String) -> String>,
    checked: bool,
    poisoned: bool,
    memory_limit: Option<u64>,
    lost: Arc<OnceLock<String>>,
    pipelines: Mutex<HashMap<Variant, Arc<Pipeline>>>,
    idle_readbacks: Mutex<Vec<Buffer>>,
}

/// Locks state that stays consistent even if another thread panicked.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Gpu {
    pub fn open(options: &DeviceOptions) -> Result<Self> {
        let (device, queue, info, capabilities) = adapter::open(options)?;
        let lost = Arc::new(OnceLock::new());
        let on_loss = Arc::clone(&lost);
        device.set_device_lost_callback(move |reason, message| {
            on_loss.get_or_init(|| format!("{reason:?} {message}"));
        });
        // wgpu's own handler panics. Nothing can be trusted after an error that no scope caught.
        let on_error = Arc::clone(&lost);
        device.on_uncaptured_error(Arc::new(move |error: wgpu::Error| {
            on_error.get_or_init(|| error.to_string());
        }));
        Ok(Self {
            device,
            queue,
            info,
            capabilities,
            statistics: Arc::default(),
            profile: Mutex::default(),
            rewrite: Mutex::new(std::convert::identity),
            checked: options.checked,
            poisoned: options.poisoned,
            memory_limit: options.memory_limit,
            lost,
            pipelines: Mutex::default(),
            idle_readbacks: Mutex::default(),
        })
    }

    pub fn is_lost(&self) -> bool {
        self.lost.get().is_some()
    }

    /// Runs wgpu calls and turns all that they can raise, panics included, into an [`Error`].
    pub fn guard<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        use wgpu::ErrorFilter::{Internal, OutOfMemory, Validation};
        let [invalid, internal, memory] = [Validation, Internal, OutOfMemory].map(|f| self.device.push_error_scope(f));
        let result = catch_unwind(AssertUnwindSafe(calls));
        let [memory, internal, invalid] = [memory, internal, invalid].map(|scope| pollster::block_on(scope.pop()));
        if invalid.is_some() || internal.is_some() {
            // A lost device fails calls as if they were invalid, and says so only when it is polled.
            let _ = catch_unwind(AssertUnwindSafe(|| self.device.poll(wgpu::PollType::wait_indefinitely())));
        }
        if let Some(reason) = self.lost.get() {
            return Err(Error::DeviceLost(reason.clone()));
        }
        match (memory, internal.or(invalid)) {
            (Some(error), _) => Err(Error::OutOfMemory(error.to_string())),
            (None, Some(error)) => Err(Error::Gpu(error.to_string())),
            (None, None) => result.map_err(|_| error!(Gpu, "the driver stopped unexpectedly")),
        }
    }

    /// Blocks until a submission, or all of them, has finished.
    pub fn wait(&self, submission: Option<wgpu::SubmissionIndex>) -> Result<()> {
        let poll = wgpu::PollType::Wait { submission_index: submission, timeout: None };
        self.guard(|| self.device.poll(poll))?.map_err(|error| Error::Gpu(error.to_string()))?;
        Ok(())
    }

    pub fn count(&self, change: impl FnOnce(&mut Statistics)) {
        change(&mut lock(&self.statistics));
    }
}
