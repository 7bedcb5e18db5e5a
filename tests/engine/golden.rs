//! The tiny checkpoints against their stored outputs. `headwise verify` runs every one of them in every setup.

use headwise::harness::golden::{self, Setup};

use headwise::{DeviceOptions, KernelPath, LoadOptions, Precision};

use crate::{on, paths, portability};

fn assert_pass<'a>(names: impl IntoIterator<Item = &'a str>, options: &LoadOptions) {
    let device = options.device.as_ref().unwrap();
    let failures: Vec<_> =
        names.into_iter().filter_map(|name| Some((name, golden::check(name, options).err()?))).collect();
    assert!(failures.is_empty(), "on the {} path: {failures:#?}", device.info().kernels);
    portability::assert_compiled_shaders_translate(device);
}

/// Working memory starts as NaN, so a read of what was never written fails.
fn strict(path: KernelPath) -> LoadOptions {
    on(&crate::open(|options| (options.kernels, options.poisoned) = (Some(path), true)), Precision::Auto)
}

#[test]
fn every_checkpoint_passes_on_the_fastest_path() {
    assert!(golden::names().len() >= 40);
    assert_pass(golden::names(), &strict(paths()[0]));
}

#[test]
fn the_other_paths_pass() {
    for &path in &paths()[1..] {
        // Between them: f16 overflow, beams, a cache, grouped heads, head norms, rotary positions and both norms.
        let names: &[_] = match path {
            KernelPath::Cooperative => &["t5-overflow", "modernbert-mask"],
            KernelPath::Subgroup => &["qwen3"],
            _ => &["linformer-none"],
        };
        assert_pass(names.iter().copied(), &strict(path));
    }
}

#[test]
fn f32_passes_within_the_default_limits_of_webgpu() {
    let setup = Setup::all(&DeviceOptions::default()).unwrap().pop().unwrap();
    assert!(setup.device.default_limits && setup.precision == Precision::F32);
    assert_pass(["own-shaw"], &setup.open().unwrap());
}
