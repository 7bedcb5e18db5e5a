//! `headwise-bench`: kernels are checked and then timed; models run through the public library.

mod calls;
mod kernels;
mod memory;
mod models;
mod sweep;
mod tasks;

use std::io::Write;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, ValueEnum};
use serde::Serialize;

use crate::{Device, DeviceOptions, KernelPath, LoadOptions, Precision};

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum, Serialize)]
#[serde(rename_all = "lowercase")]
enum Suite {
    /// Each kernel on each path.
    Kernels,
    /// Whole models of the published shapes: time, start-up and memory.
    Models,
    /// Each task from text to result, beside the forward pass under it.
    Tasks,
    /// Growing sizes, to find where more work takes less time.
    Sweep,
    /// Each attention variant, at lengths from 512 to 16,384.
    Attention,
}

/// Check and time headwise's kernels, and time whole models on seeded random weights. Downloads nothing.
#[derive(Parser)]
#[command(name = "headwise-bench", version)]
struct Arguments {
    /// What to run.
    #[arg(default_values = ["kernels", "models", "tasks"])]
    suites: Vec<Suite>,
    /// Runs only the cases whose name contains this.
    #[arg(long, default_value = "")]
    only: String,
    /// Writes one JSON object for each measurement.
    #[arg(long)]
    json: bool,
    /// An adapter from `headwise devices`.
    #[arg(long, value_name = "NAME|INDEX")]
    device: Option<String>,
    /// One kernel path. The default is every path for `kernels` and `sweep`, and the fastest for the rest.
    #[arg(long, value_name = "PATH")]
    kernels: Option<KernelPath>,
    #[arg(long, default_value = "auto", value_name = "auto|f32")]
    precision: Precision,
    /// Lists the time in each kernel under each model.
    #[arg(long)]
    profile: bool,
    /// Gives a software adapter the sizes that a GPU gets. That takes long.
    #[arg(long)]
    full: bool,
    /// Passed by `cargo bench`.
    #[arg(long, hide = true)]
    bench: bool,
}

impl Arguments {
    fn open(&self, kernels: Option<KernelPath>) -> crate::Result<Device> {
        Device::open(&DeviceOptions { adapter: self.device.clone(), kernels, ..Default::default() })
    }
}

/// One suite on one kernel path.
struct Bench<'a> {
    arguments: &'a Arguments,
    suite: Suite,
    device: Device,
}

impl Bench<'_> {
    fn wants(&self, case: &str) -> bool {
        case.contains(&self.arguments.only)
    }

    /// The same on a device of its own, with no pipeline made and no memory held.
    fn afresh(&self) -> Result<Self> {
        Ok(Self { device: self.arguments.open(Some(self.device.info().kernels))?, ..*self })
    }

    /// `on_gpu`, or the less that a software adapter gets.
    fn size<T>(&self, on_gpu: T, on_cpu: T) -> T {
        if self.device.info().kind == "software" && !self.arguments.full { on_cpu } else { on_gpu }
    }

    fn load_options(&self) -> LoadOptions {
        LoadOptions { device: Some(self.device.clone()), precision: self.arguments.precision, progress: None }
    }

    /// Each figure has its JSON key, its value and its unit.
    fn report(&self, case: &str, figures: &[(&str, f64, &str)]) -> Result<()> {
        let (info, mut out) = (self.device.info(), std::io::stdout());
        if self.arguments.json {
            let mut line =
                serde_json::json!({"suite": self.suite, "case": case, "device": info.name, "kernels": info.kernels});
            figures.iter().for_each(|&(key, value, _)| line[key] = value.into());
            return Ok(writeln!(out, "{line}")?);
        }
        let cell = |&(_, value, unit): &(&str, f64, &str)| {
            let decimals =
                if value.fract() == 0.0 { 0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 6.0) as usize };
            format!("{value:>9.decimals$} {unit}")
        };
        Ok(writeln!(out, "{:<11} {case:<46}{}", info.kernels, figures.iter().map(cell).collect::<String>())?)
    }
}

pub fn main() -> ExitCode {
    let Err(error) = run(&Arguments::parse()) else { return ExitCode::SUCCESS };
    eprintln!("headwise-bench: error: {error:#}");
    ExitCode::FAILURE
}

fn run(arguments: &Arguments) -> Result<()> {
    let info = arguments.open(arguments.kernels)?.info().clone();
    eprintln!("{} ({}, {}), precision {}", info.name, info.backend, info.driver, arguments.precision);
    for &suite in &arguments.suites {
        let every_path = arguments.kernels.is_none() && matches!(suite, Suite::Kernels | Suite::Sweep);
        for path in if every_path { info.available_kernels.clone() } else { vec![info.kernels] } {
            let bench = Bench { arguments, suite, device: arguments.open(Some(path))? };
            match suite {
                Suite::Kernels => kernels::kernels(&bench),
                Suite::Sweep => sweep::sweep(&bench),
                Suite::Attention => kernels::attention(&bench),
                Suite::Models => models::models(&bench),
                Suite::Tasks => tasks::tasks(&bench),
            }?;
        }
    }
    Ok(())
}
