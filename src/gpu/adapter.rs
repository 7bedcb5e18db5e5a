//! Choosing an adapter, and reading what it can do.

use std::fmt;
use std::str::FromStr;
use std::sync::LazyLock;

use wgpu::{Backend, CooperativeScalarType, DeviceType, Features};

use crate::error::{Error, Result, ensure, error};

/// A family of kernels. All give the same results, within rounding.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, serde::Serialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum KernelPath {
    /// Matrix units: f16 operands and f32 sums.
    Cooperative,
    /// Register tiles, and reductions within subgroups.
    Subgroup,
    /// Register tiles, with no optional feature.
    Baseline,
    /// Laid out for adapters that run on the CPU, where barriers are slow and caches are large.
    Software,
}

impl KernelPath {
    const NAMES: [(Self, &str); 4] = [
        (Self::Cooperative, "cooperative"),
        (Self::Subgroup, "subgroup"),
        (Self::Baseline, "baseline"),
        (Self::Software, "software"),
    ];
}

impl fmt::Display for KernelPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.pad(Self::NAMES[*self as usize].1)
    }
}

impl FromStr for KernelPath {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        let found = Self::NAMES.iter().find(|(_, known)| *known == name).map(|(path, _)| *path);
        found.ok_or_else(|| error!(Options, "`{name}` is not cooperative, subgroup, baseline or software"))
    }
}

/// How to open a [`Device`](crate::Device).
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// An index into [`Device::list`](crate::Device::list), a PCI address or part of a name.
    /// The default is a discrete GPU, then an integrated one, then software.
    pub adapter: Option<String>,
    /// Forces a kernel path. The default is the fastest that the adapter has.
    pub kernels: Option<KernelPath>,
    /// Stays within WebGPU's default limits instead of the adapter's own.
    pub default_limits: bool,
    /// Lowers the size of the largest binding, in bytes. Larger tensors are split.
    pub max_binding: Option<u64>,
    /// Fails with [`Error::OutOfMemory`] rather than hold more bytes than this.
    pub memory_limit: Option<u64>,
    /// Keeps the shaders' bounds checks. Slower; for finding faults.
    pub checked: bool,
    /// Fills new working memory with NaN, so that a read of what was never written shows.
    pub poisoned: bool,
}

/// An adapter.
#[derive(Debug, Clone, serde::Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// Its place in [`Device::list`](crate::Device::list).
    pub index: usize,
    /// The name that its driver gives it.
    pub name: String,
    /// `vulkan`, `metal` or `dx12`.
    pub backend: String,
    /// `discrete`, `integrated`, `virtual`, `other` or `software`.
    pub kind: &'static str,
    /// The driver and its version.
    pub driver: String,
    /// Its PCI address, or nothing where the driver does not tell.
    pub pci_address: String,
    /// The path in use.
    pub kernels: KernelPath,
    /// Every path that it can run.
    pub available_kernels: Vec<KernelPath>,
}

/// All that kernels may know about a device.
#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub struct Capabilities {
    pub software: bool,
    pub subgroups: bool,
    pub cooperative: Option<Cooperative>,
    pub workgroup_bytes: usize,
    pub max_binding: usize,
}

#[derive(Debug, Clone, Copy)]
#[doc(hidden)]
pub struct Cooperative {
    /// The side of a matrix: 8 or 16.
    pub size: usize,
    /// The widest subgroup that the driver may choose.
    pub subgroup: usize,
    /// Metal loads matrices from arrays of scalars only.
    pub scalar_tiles: bool,
}

static INSTANCE: LazyLock<wgpu::Instance> = LazyLock::new(|| {
    let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
    descriptor.flags = wgpu::InstanceFlags::empty();
    wgpu::Instance::new(descriptor.with_env())
});

/// Adapters, best first. Vulkan precedes DX12, whose fallback compiler has neither f16 nor subgroups.
fn adapters() -> Vec<wgpu::Adapter> {
    let mut adapters = pollster::block_on(INSTANCE.enumerate_adapters(wgpu::Backends::all()));
    adapters.sort_by_cached_key(|adapter| {
        let info = adapter.get_info();
        (rank(info.device_type).0, info.backend == Backend::Dx12)
    });
    adapters
}

pub fn adapter_count() -> usize {
    adapters().len()
}

fn rank(kind: DeviceType) -> (u8, &'static str) {
    match kind {
        DeviceType::DiscreteGpu => (0, "discrete"),
        DeviceType::IntegratedGpu => (1, "integrated"),
        DeviceType::VirtualGpu => (2, "virtual"),
        DeviceType::Other => (3, "other"),
        DeviceType::Cpu => (4, "software"),
    }
}

fn select(wanted: Option<&str>) -> Result<(usize, wgpu::Adapter)> {
    let mut adapters = adapters();
    ensure!(
        !adapters.is_empty(),
        NoAdapter,
        "no Vulkan, Metal or DX12 adapter was found: install a GPU driver, or software Vulkan (Mesa's lavapipe)"
    );
    let infos: Vec<_> = adapters.iter().map(wgpu::Adapter::get_info).collect();
    let wanted = wanted.unwrap_or("0");
    let lowercase = wanted.to_lowercase();
    let index = match wanted.parse::<usize>() {
        Ok(index) if index < infos.len() => Some(index),
        // "4090" is a name; "1" must not fall back on an adapter with that digit in its name.
        Ok(..100) => None,
        _ => infos.iter().position(|info| {
            info.device_pci_bus_id.to_lowercase() == lowercase || info.name.to_lowercase().contains(&lowercase)
        }),
    };
    let index = index.ok_or_else(|| {
        let known: Vec<_> = infos.iter().enumerate().map(|(index, info)| format!("{index}: {}", info.name)).collect();
        error!(NoAdapter, "no adapter matches `{wanted}`; there are {}", known.join(", "))
    })?;
    Ok((index, adapters.swap_remove(index)))
}

const COOPERATIVE_FEATURES: Features =
    Features::EXPERIMENTAL_COOPERATIVE_MATRIX.union(Features::SHADER_F16).union(Features::SUBGROUP);

fn cooperative(adapter: &wgpu::Adapter, info: &wgpu::AdapterInfo) -> Option<Cooperative> {
    let metal = info.backend == Backend::Metal;
    // wgpu reports a range for Metal, but every GPU with its matrices has subgroups of 32.
    let subgroup = if metal { 32 } else { info.subgroup_max_size as usize };
    if !adapter.features().contains(COOPERATIVE_FEATURES) || !(8..=64).contains(&subgroup) {
        return None;
    }
    let shapes = adapter.cooperative_matrix_properties();
    let size = [16, 8].into_iter().find(|&size| {
        shapes.iter().any(|shape| {
            [shape.m_size, shape.n_size, shape.k_size] == [size; 3]
                && (shape.ab_type, shape.cr_type) == (CooperativeScalarType::F16, CooperativeScalarType::F32)
        })
    })?;
    // lavapipe lists its matrices at any vector width, but crashes compiling them unless a subgroup is as wide as one.
    let usable = info.device_type != DeviceType::Cpu || subgroup == size as usize;
    usable.then_some(Cooperative { size: size as usize, subgroup, scalar_tiles: metal })
}

pub fn open(options: &DeviceOptions) -> Result<(wgpu::Device, wgpu::Queue, DeviceInfo, Capabilities)> {
    use KernelPath::{Baseline, Software, Subgroup};
    let (index, adapter) = select(options.adapter.as_deref())?;
    let info = adapter.get_info();
    let cooperative = cooperative(&adapter, &info);
    let has_subgroups = adapter.features().contains(Features::SUBGROUP);
    let available: Vec<_> = [
        (Software, info.device_type == DeviceType::Cpu),
        (KernelPath::Cooperative, cooperative.is_some()),
        (Subgroup, has_subgroups),
        (Baseline, true),
    ]
    .into_iter()
    .filter_map(|(path, present)| present.then_some(path))
    .collect();
    let path = options.kernels.unwrap_or(available[0]);
    ensure!(available.contains(&path), NoAdapter, "{} cannot run the {path} kernels", info.name);

    let limits = if options.default_limits { wgpu::Limits::default() } else { adapter.limits() };
    // Shaders index with u32, and some drivers with i32.
    let max_binding = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size).min((1 << 31) - 256);
    let capabilities = Capabilities {
        software: path == Software,
        subgroups: has_subgroups && path != Baseline,
        cooperative: cooperative.filter(|_| path == KernelPath::Cooperative),
        workgroup_bytes: limits.max_compute_workgroup_storage_size as usize,
        max_binding: max_binding.min(options.max_binding.unwrap_or(u64::MAX)) as usize,
    };
    let mut descriptor = wgpu::DeviceDescriptor {
        required_features: adapter.features() & Features::TIMESTAMP_QUERY,
        required_limits: limits,
        memory_hints: wgpu::MemoryHints::MemoryUsage,
        ..Default::default()
    };
    descriptor.required_features.set(Features::SUBGROUP, capabilities.subgroups);
    if capabilities.cooperative.is_some() {
        descriptor.required_features |= COOPERATIVE_FEATURES;
        // SAFETY: only headwise's own shaders use the feature, and they address whole tiles of workgroup memory.
        descriptor.experimental_features = unsafe { wgpu::ExperimentalFeatures::enabled() };
    }
    let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
        .map_err(|error| error!(NoAdapter, "{} could not be opened: {error}", info.name))?;
    let info = DeviceInfo {
        index,
        backend: info.backend.to_string(),
        kind: rank(info.device_type).1,
        driver: format!("{} {}", info.driver, info.driver_info).trim().to_owned(),
        pci_address: info.device_pci_bus_id,
        name: info.name,
        kernels: path,
        available_kernels: available,
    };
    Ok((device, queue, info, capabilities))
}
