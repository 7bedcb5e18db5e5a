//! What the common options decide: the device, the model, and the form of the output.

use std::cell::OnceCell;
use std::io::{IsTerminal, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, mpsc};

use anyhow::Result;
use headwise::{Device, DeviceOptions, Download, LoadOptions};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::arguments::Common;
use crate::input::{Chunk, Reader};
use crate::output::{Outlet, notice};

pub struct Session {
    pub common: Common,
    device: OnceCell<Device>,
}

impl Session {
    pub fn run(common: Common, command: impl FnOnce(&Self) -> Result<()>) -> Result<()> {
        let session = Self { common, device: OnceCell::new() };
        if !session.common.profile {
            return command(&session);
        }
        let (result, kernels) = session.device()?.profile(|| command(&session))?;
        for kernel in kernels {
            notice(format_args!(
                "{:>10.3} ms {:>7} × {}",
                kernel.time.as_secs_f64() * 1e3,
                kernel.dispatches,
                kernel.kernel
            ));
        }
        result
    }

    pub fn device_options(&self) -> DeviceOptions {
        let mut options = DeviceOptions::default();
        (options.adapter, options.kernels) = (self.common.device.clone(), self.common.kernels);
        options
    }

    fn device(&self) -> Result<&Device> {
        let device = self.device.get().cloned().map_or_else(|| Device::open(&self.device_options()), Ok)?;
        Ok(self.device.get_or_init(|| device))
    }

    pub fn load_options(&self) -> Result<LoadOptions> {
        let mut options = LoadOptions::default();
        (options.device, options.precision) = (Some(self.device()?.clone()), self.common.precision);
        let current = Mutex::new(None);
        options.progress = Some(Arc::new(move |download| {
            if let Ok(mut current) = current.lock() {
                show_download(&mut current, download);
            }
        }));
        Ok(options)
    }

    /// The model that was asked for, or else `default`.
    pub fn model<'a>(&'a self, default: &'a str) -> &'a Path {
        self.common.model.as_deref().unwrap_or(default.as_ref())
    }

    pub fn load<'a, T>(
        &'a self,
        default: &'a str,
        load: impl FnOnce(&'a Path, &LoadOptions) -> headwise::Result<T>,
    ) -> Result<T> {
        Ok(load(self.model(default), &self.load_options()?)?)
    }

    /// Runs `task` on chunks of the inputs, while other threads read the next chunk and `write` the last one.
    pub fn each<T: Send>(
        &self,
        reader: Reader,
        outlet: Outlet,
        task: impl Fn(&[String]) -> headwise::Result<Vec<T>>,
        mut write: impl FnMut(&mut dyn Write, &str, T) -> Result<()> + Send,
    ) -> Result<()> {
        let progress = text_counter(outlet == Outlet::File);
        let (sender, receiver) = mpsc::sync_channel::<(Chunk, Vec<T>)>(1);
        std::thread::scope(|scope| {
            let writer = scope.spawn(move || {
                let mut out = std::io::BufWriter::new(outlet);
                receiver.into_iter().try_for_each(|(chunk, results)| {
                    chunk.texts.iter().zip(results).try_for_each(|(text, result)| write(&mut out, text, result))?;
                    anyhow::Ok(out.flush()?)
                })
            });
            let computed = reader.try_each(|chunk| {
                let results = task(&chunk.texts).map_err(|error| chunk.locate(error))?;
                progress.inc(results.len() as u64);
                sender.send((chunk, results)).map_err(|_| anyhow::anyhow!("the output was closed"))
            });
            drop(sender);
            writer.join().map_err(|_| anyhow::anyhow!("the output could not be written"))?.and(computed)
        })
    }
}

/// Counts texts on standard error, unless the results themselves are scrolling by.
pub fn text_counter(silent: bool) -> ProgressBar {
    let bar = if !silent && std::io::stdout().is_terminal() { ProgressBar::hidden() } else { ProgressBar::no_length() };
    styled(bar, "{human_pos} texts, {per_sec}")
}

fn styled(bar: ProgressBar, template: &str) -> ProgressBar {
    bar.with_style(ProgressStyle::with_template(template).expect("the template is valid"))
        .with_finish(ProgressFinish::AndClear)
}

fn show_download(current: &mut Option<ProgressBar>, download: Download<'_>) {
    let bar = current.get_or_insert_with(|| {
        let bar = styled(ProgressBar::no_length(), "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}");
        if bar.is_hidden() {
            notice(format_args!("downloading {}", download.file));
        }
        bar
    });
    bar.set_message(download.file.to_owned());
    bar.set_length(download.total.unwrap_or(0));
    bar.set_position(download.received);
    current.take_if(|_| download.total == Some(download.received));
}
