//! From a checkpoint to a model on the GPU and its tokenizer.

use crate::checkpoint::{Checkpoint, Config, Progress, Tensors, Tokenizer};
use crate::device::Device;
use crate::error::{Result, ensure, error};
use crate::families::{self, Family};
use crate::transformer::architecture::Head;
use crate::transformer::{Precision, Transformer};

/// How to load a model.
#[derive(Clone, Default)]
#[non_exhaustive]
pub struct LoadOptions {
    /// The default is [`Device::shared`].
    pub device: Option<Device>,
    /// The default is [`Precision::Auto`].
    pub precision: Precision,
    /// Called as downloads advance.
    pub progress: Option<Progress>,
}

/// Gives a task's type `load` and `load_with`, on top of its own `from_checkpoint`.
macro_rules! loadable {
    ($task:ident) => {
        impl $task {
            /// Loads a folder or a Hugging Face id (`owner/name`, or `owner/name@revision`) onto the shared device.
            pub fn load(model: impl AsRef<std::path::Path>) -> $crate::Result<Self> {
                Self::load_with(model, &$crate::LoadOptions::default())
            }

            /// As [`Self::load`], with a choice of device, precision and progress reports.
            pub fn load_with(
                model: impl AsRef<std::path::Path>,
                options: &$crate::LoadOptions,
            ) -> $crate::Result<Self> {
                Self::from_checkpoint(
                    &$crate::checkpoint::Checkpoint::open(model.as_ref(), options.progress.as_ref())?,
                    options,
                )
            }
        }
    };
}

pub(super) use loadable;

/// A checkpoint that has been read but not yet uploaded.
pub struct Opened<'a> {
    checkpoint: &'a Checkpoint,
    pub config: Config,
    pub tensors: Tensors,
    pub family: Family,
}

impl<'a> Opened<'a> {
    pub fn new(checkpoint: &'a Checkpoint) -> Result<Self> {
        let config = checkpoint.config("config.json")?;
        let describe = families::find(&config)?;
        let adapter = matches!(checkpoint, Checkpoint::Folder(_)) && checkpoint.find("adapter_config.json")?.is_some();
        ensure!(
            !adapter,
            Unsupported,
            "adapter_config.json: adapters are not supported; merge it into the weights first"
        );
        let tensors = Tensors::open(checkpoint)?;
        let family = describe(&config, &tensors)?;
        Ok(Self { checkpoint, config, tensors, family })
    }

    /// `head`, if the checkpoint was saved from a class whose name contains one of `classes`.
    /// Heads of different tasks share tensor names, so their presence proves nothing.
    pub fn head(&self, head: &Option<Head>, classes: &[&str], purpose: &str) -> Result<Head> {
        let saved: Vec<String> = self.config.or("architectures", Vec::new())?;
        let fits = saved.is_empty() || saved.iter().any(|saved| classes.iter().any(|class| saved.contains(class)));
        ensure!(fits, Unsupported, "this checkpoint is a {}, which has no head to {purpose}", saved.join(" or "));
        let family: String = self.config.get("model_type")?;
        head.clone().ok_or_else(|| error!(Unsupported, "headwise cannot {purpose} with a `{family}` model"))
    }

    pub fn upload(&self, head: &Head, options: &LoadOptions) -> Result<(Transformer, Tokenizer)> {
        std::thread::scope(|scope| {
            let tokenizer = scope.spawn(|| Tokenizer::load(self.checkpoint));
            let gpu = options.device.clone().map_or_else(Device::shared, Ok)?.0;
            let model = Transformer::load(gpu, &self.family.architecture, head, &self.tensors, options.precision)?;
            Ok((model, tokenizer.join().map_err(|_| error!(Checkpoint, "the tokenizer's files are damaged"))??))
        })
    }
}
