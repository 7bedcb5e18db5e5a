//! What the tests need of the crate's inside.

use super::compare::Verdict;
use super::kernels::{Case, Trial};
pub use crate::checkpoint::Checkpoint;
pub use crate::gpu::{Capabilities, Cooperative};
use crate::gpu::{Variant, lock};
use crate::{Device, Embedder, Generator, LoadOptions, Model, Result};

pub fn capabilities(device: &Device) -> Capabilities {
    device.0.capabilities
}

/// Runs a case as it would be planned for `capabilities`, which the device must be able to honour.
pub fn check(device: &Device, capabilities: Capabilities, half: bool, case: &dyn Case) -> Verdict {
    Trial::new(&device.0, capabilities, half, case)
        .and_then(|trial| trial.check())
        .map_err(|error| error.to_string())?
}

/// The WGSL that a case would get on another GPU.
pub fn planned_shaders(device: &Device, capabilities: Capabilities, case: &dyn Case) -> Result<Vec<String>> {
    Trial::new(&device.0, capabilities, true, case)?
        .plan
        .dispatches
        .iter()
        .map(|dispatch| dispatch.variant.source())
        .collect()
}

/// The WGSL of every pipeline that the device has compiled.
pub fn compiled_shaders(device: &Device) -> Result<Vec<String>> {
    device.0.variants().iter().map(Variant::source).collect()
}

/// Passes the WGSL of each pipeline that the device compiles from now on through `rewrite`.
pub fn rewrite_shaders(device: &Device, rewrite: fn(String) -> String) {
    *lock(&device.0.rewrite) = rewrite;
}

/// Does what a driver's reset does.
pub fn lose(device: &Device) {
    device.0.device.destroy();
}

pub fn generator(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Generator> {
    Generator::from_checkpoint(checkpoint, options)
}

pub fn embedder(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Embedder> {
    Embedder::from_checkpoint(checkpoint, options)
}

pub fn model(checkpoint: &Checkpoint, options: &LoadOptions) -> Result<Model> {
    Model::from_checkpoint(checkpoint, options)
}
