//! The public handle to a GPU.

use std::sync::{Arc, Mutex};

use crate::error::{Result, ensure};
use crate::gpu::{self, DeviceInfo, DeviceOptions, Gpu, KernelPath, KernelTime, Statistics, lock};
use crate::kernels;

/// An open GPU. Clones share it, and so may any number of models.
#[derive(Clone)]
pub struct Device(pub(crate) Arc<Gpu>);

impl Device {
    /// Opens an adapter.
    ///
    /// ```
    /// let mut options = headwise::DeviceOptions::default();
    /// options.kernels = Some(headwise::KernelPath::Baseline);
    /// let device = headwise::Device::open(&options)?;
    /// assert_eq!(device.info().kernels, headwise::KernelPath::Baseline);
    /// # Ok::<(), headwise::Error>(())
    /// ```
    pub fn open(options: &DeviceOptions) -> Result<Self> {
        let gpu = Gpu::open(options)?;
        // Cooperative matrices are experimental in wgpu, and uneven in drivers.
        if gpu.capabilities.cooperative.is_none() || kernels::multiplies_correctly(&gpu).unwrap_or(false) {
            return Ok(Self(Arc::new(gpu)));
        }
        ensure!(options.kernels.is_none(), Gpu, "the cooperative matrices of {} give wrong results", gpu.info.name);
        let mut gpu = Gpu::open(&DeviceOptions { kernels: Some(KernelPath::Subgroup), ..options.clone() })?;
        gpu.info.available_kernels.retain(|path| *path != KernelPath::Cooperative);
        Ok(Self(Arc::new(gpu)))
    }

    /// The device that models use unless they are given one. It is opened once, and again if it is lost.
    pub fn shared() -> Result<Self> {
        static SHARED: Mutex<Option<Device>> = Mutex::new(None);
        let mut shared = lock(&SHARED);
        match shared.as_ref().filter(|device| !device.0.is_lost()) {
            Some(device) => Ok(device.clone()),
            None => Ok(shared.insert(Self::open(&DeviceOptions::default())?).clone()),
        }
    }

    /// Every adapter that can be opened, best first.
    pub fn list() -> Vec<DeviceInfo> {
        let open = |index: usize| Self::open(&DeviceOptions { adapter: Some(index.to_string()), ..Default::default() });
        (0..gpu::adapter_count()).filter_map(|index| Some(open(index).ok()?.info().clone())).collect()
    }

    /// Which adapter this is.
    pub fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    /// What it has done so far, and the memory that it holds.
    pub fn statistics(&self) -> Statistics {
        *lock(&self.0.statistics)
    }

    /// Runs `work` with a timestamp around every dispatch, which slows it. Kernels come longest first.
    pub fn profile<T>(&self, work: impl FnOnce() -> T) -> Result<(T, Vec<KernelTime>)> {
        let timed = self.0.device.features().contains(wgpu::Features::TIMESTAMP_QUERY);
        ensure!(timed, Unsupported, "{} has no timestamps to profile with", self.info().name);
        *lock(&self.0.profile) = Some(Default::default());
        let result = work();
        let mut times: Vec<_> = lock(&self.0.profile).take().unwrap_or_default().into_values().collect();
        times.sort_by_key(|kernel| std::cmp::Reverse(kernel.time));
        Ok((result, times))
    }
}
