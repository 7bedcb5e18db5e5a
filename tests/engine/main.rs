//! The engine, from single kernels to whole models. One binary, so that tests can share compiled pipelines.

mod decoding;
mod failures;
mod golden;
mod kernels;
mod load;
mod portability;
mod sampling;
mod scheduling;
mod wide_matrices;

use std::sync::LazyLock;

use headwise::harness::hooks::Checkpoint;
use headwise::harness::shapes;
use headwise::{Device, DeviceOptions, GenerateOptions, KernelPath, LoadOptions, Precision};
use proptest::test_runner::{Config, RngSeed};

fn open(change: impl FnOnce(&mut DeviceOptions)) -> Device {
    let mut options = DeviceOptions::default();
    change(&mut options);
    Device::open(&options).unwrap()
}

fn on(device: &Device, precision: Precision) -> LoadOptions {
    let mut options = LoadOptions::default();
    (options.device, options.precision) = (Some(device.clone()), precision);
    options
}

/// f32 on the shared device, where results are exact enough to compare token by token.
fn exact() -> LoadOptions {
    on(&Device::shared().unwrap(), Precision::F32)
}

/// The adapter's kernel paths, fastest first. CI sets the variable, so that it cannot lose one unnoticed.
fn paths() -> &'static [KernelPath] {
    static PATHS: LazyLock<Vec<KernelPath>> = LazyLock::new(|| {
        let paths = Device::shared().unwrap().info().available_kernels.clone();
        let required = std::env::var("HEADWISE_REQUIRE_KERNELS").unwrap_or_default();
        for name in required.split_terminator(',') {
            assert!(paths.contains(&name.parse().unwrap()), "the adapter has no {name} path");
        }
        paths
    });
    &PATHS
}

fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(2027),
        failure_persistence: None,
        max_shrink_iters: 16,
        ..Config::default()
    }
}

fn options(change: impl FnOnce(&mut GenerateOptions)) -> GenerateOptions {
    let mut options = GenerateOptions::default();
    change(&mut options);
    options
}

/// Exactly this many new tokens.
fn lasting(tokens: usize) -> GenerateOptions {
    options(|options| (options.min_new_tokens, options.max_new_tokens) = (Some(tokens), Some(tokens)))
}

/// A random decoder whose vocabulary spans three chunks of logits, and ends inside the third.
fn wide_decoder(layers: usize) -> Checkpoint {
    shapes::llama([layers, 48, 52, 4, 2, 2501]).unwrap()
}

fn assert_close(got: &[f32], expected: &[f32], tolerance: f32) {
    assert!(!got.is_empty() && got.len() == expected.len(), "{} values, not {}", got.len(), expected.len());
    for (index, (got, expected)) in got.iter().zip(expected).enumerate() {
        assert!((got - expected).abs() <= tolerance, "value {index} is {got}, not {expected}");
    }
}
