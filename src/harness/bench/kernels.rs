//! The suites that time kernels alone.

use std::time::Duration;

use anyhow::{Result, anyhow};

use super::Bench;
use crate::Precision;
use crate::harness::kernels::{AttentionCase, Case, Finish, LinearCase, Operation, Pattern, RowwiseCase, Trial};
use crate::kernels::Activation;

/// A case that has passed its check.
pub fn checked<'a>(bench: &'a Bench<'_>, name: &str, case: &dyn Case) -> Result<Trial<'a>> {
    let gpu = &bench.device.0;
    let trial = Trial::new(gpu, gpu.capabilities, bench.arguments.precision == Precision::Auto, case)?;
    trial.check()?.map_err(|difference| anyhow!("{name} is wrong on the {} path: {difference}", gpu.info.kernels))?;
    Ok(trial)
}

fn measure(bench: &Bench<'_>, name: &str, case: &dyn Case) -> Result<()> {
    if !bench.wants(name) {
        return Ok(());
    }
    let trial = checked(bench, name, case)?;
    let seconds = trial.time(Duration::from_secs(3))?.as_secs_f64();
    let figures = [
        ("microseconds", seconds * 1e6, "µs"),
        ("tflops", trial.flops as f64 / seconds / 1e12, "TFLOP/s"),
        ("gigabytes_per_second", trial.bytes as f64 / seconds / 1e9, "GB/s"),
        ("megabytes", trial.memory()? as f64 / 1e6, "MB"),
    ];
    bench.report(name, &figures)
}

pub fn product(rows: usize, outputs: usize, inputs: usize) -> LinearCase {
    LinearCase { rows, inputs, outputs, norm: None, finish: Finish::Store(Activation::Identity) }
}

pub fn twelve_heads(sequences: usize, length: usize) -> AttentionCase {
    let lengths = vec![length; sequences];
    AttentionCase {
        lengths,
        heads: 12,
        key_heads: 12,
        head_size: 64,
        causal: false,
        decoding: false,
        pattern: Pattern::Full,
    }
}

pub fn decoding(sequences: usize, length: usize) -> AttentionCase {
    AttentionCase { causal: true, decoding: true, ..twelve_heads(sequences, length) }
}

pub(super) fn kernels(bench: &Bench<'_>) -> Result<()> {
    let many = bench.size(4096, 256);
    let square = bench.size([4096; 3], [512; 3]);
    for [rows, outputs, inputs] in
        [[1, 768, 768], [1, 4096, 4096], [4, 2304, 768], [128, 2304, 768], [128, 768, 3072], [many, 2304, 768], square]
    {
        measure(bench, &format!("product {rows}x{outputs}x{inputs}"), &product(rows, outputs, inputs))?;
    }
    for rows in [1, bench.size(4096, 64)] {
        let fused = [
            ("norm+qkv+rotary", 768, 768, Some(false), Finish::Heads),
            ("norm+up+gelu", 3072, 768, Some(false), Finish::Store(Activation::Gelu)),
            ("rms+gate+silu", 1536, 576, Some(true), Finish::Gate(Activation::Silu)),
            ("down+residual", 768, 3072, None, Finish::Add),
        ];
        for (name, outputs, inputs, norm, finish) in fused {
            measure(
                bench,
                &format!("{name} {rows}x{outputs}x{inputs}"),
                &LinearCase { rows, inputs, outputs, norm, finish },
            )?;
        }
    }
    for (sequences, length) in bench.size([(32, 128), (8, 512), (1, 4096)], [(8, 32), (2, 128), (1, 512)]) {
        measure(bench, &format!("attention {sequences}x{length}"), &twelve_heads(sequences, length))?;
    }
    let long = bench.size(4096, 512);
    measure(bench, &format!("attention causal 1x{long}"), &AttentionCase { causal: true, ..twelve_heads(1, long) })?;
    for (sequences, length) in [(1, 128), (1, 4096), (32, 128)] {
        measure(bench, &format!("attention decoding {sequences}x{length}"), &decoding(sequences, length))?;
        let grouped = AttentionCase { key_heads: 3, ..decoding(sequences, length) };
        measure(bench, &format!("attention decoding, 3 key heads {sequences}x{length}"), &grouped)?;
    }
    let by_width = [Operation::LayerNorm, Operation::RmsNorm, Operation::Embed, Operation::Pool]
        .map(|operation| (operation, many, 768));
    let by_vocabulary = [Operation::Softmax, Operation::LogSoftmax].map(|operation| (operation, many / 32, 50257));
    for (operation, rows, width) in by_width.into_iter().chain(by_vocabulary) {
        measure(
            bench,
            &format!("{operation:?} {rows}x{width}").to_lowercase(),
            &RowwiseCase { operation, rows, width },
        )?;
    }
    Ok(())
}

pub(super) fn attention(bench: &Bench<'_>) -> Result<()> {
    let patterns = [
        ("full", Pattern::Full),
        ("shaw", Pattern::Shaw { reach: 16 }),
        ("window", Pattern::Window(256)),
        ("linformer", Pattern::Linformer { slots: 256 }),
        ("bigbird", Pattern::Blocks { size: 64 }),
    ];
    for length in (9..=bench.size(14, 11)).map(|power| 1 << power) {
        for (name, pattern) in patterns {
            measure(bench, &format!("{name} {length}"), &AttentionCase { pattern, ..twelve_heads(1, length) })?;
        }
    }
    Ok(())
}
