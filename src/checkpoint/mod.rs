//! Checkpoints as they are published: where their files are, and their configuration, tensors and tokenizer.

mod chat_template;
mod config;
mod contained;
#[cfg(fuzzing)]
pub mod fuzzing;
#[cfg(feature = "hub")]
mod hub;
mod sentencepiece;
mod tensors;
mod tokenizer;
mod tokenizer_files;
mod tokenizer_settings;

use std::borrow::Cow;
use std::path::{Component, Path, PathBuf};
use std::sync::Arc;

pub use chat_template::{ChatTemplate, Message};
pub use config::Config;
pub use tensors::{Tensor, Tensors};
pub use tokenizer::{MAX_TEXT_BYTES, Tokenizer};

use crate::error::{Error, Result, ensure, error};

/// For files that are read whole. The largest tokenizers have a seventh of this.
const MAX_FILE_BYTES: u64 = 256 << 20;

/// How far the download of one file has come.
#[derive(Debug, Clone, Copy)]
#[non_exhaustive]
pub struct Download<'a> {
    /// The file's name in its repository.
    pub file: &'a str,
    /// Bytes received so far.
    pub received: u64,
    /// Its size, if the server told.
    pub total: Option<u64>,
}

/// A function that is told how downloads advance.
pub type Progress = Arc<dyn Fn(Download<'_>) + Send + Sync>;

/// The files of one model.
#[doc(hidden)]
pub enum Checkpoint {
    Folder(PathBuf),
    #[cfg(feature = "hub")]
    Hub(hub::Repository),
    /// Built into the binary.
    #[cfg(any(test, feature = "harness"))]
    Embedded(&'static include_dir::Dir<'static>),
    /// An embedded checkpoint's tokenizer, with another `config.json` and seeded random weights.
    #[cfg(any(test, feature = "harness"))]
    Random(&'static include_dir::Dir<'static>, serde_json::Value),
}

pub enum File {
    OnDisk(PathBuf),
    #[cfg(any(test, feature = "harness"))]
    InMemory(Cow<'static, [u8]>),
}

impl File {
    pub fn bytes(self) -> Result<Cow<'static, [u8]>> {
        match self {
            Self::OnDisk(path) => {
                let (name, size) = (path.display(), path.metadata().map_err(Error::io(&path))?.len());
                ensure!(size <= MAX_FILE_BYTES, Checkpoint, "{name} has {size} bytes; the limit is {MAX_FILE_BYTES}");
                Ok(std::fs::read(&path).map_err(Error::io(path))?.into())
            }
            #[cfg(any(test, feature = "harness"))]
            Self::InMemory(bytes) => Ok(bytes),
        }
    }
}

#[doc(hidden)]
impl Checkpoint {
    /// A folder, or else a Hugging Face id with an optional `@revision`.
    #[cfg_attr(not(feature = "hub"), expect(unused_variables))]
    pub fn open(name: &Path, progress: Option<&Progress>) -> Result<Self> {
        if name.is_dir() {
            return Ok(Self::Folder(name.to_owned()));
        }
        ensure!(!name.exists(), Unavailable, "{} is a file; give the folder that holds config.json", name.display());
        #[cfg(feature = "hub")]
        if let Some(repository) = name.to_str().and_then(|id| hub::Repository::new(id, progress.cloned())) {
            return Ok(Self::Hub(repository));
        }
        Err(error!(Unavailable, "there is no folder {}", name.display()))
    }

    /// `None` if the checkpoint has no such file.
    pub fn find(&self, name: &str) -> Result<Option<File>> {
        // Names come from the checkpoint's own index files too.
        let inside = Path::new(name).components().all(|part| matches!(part, Component::Normal(_)));
        ensure!(inside, Checkpoint, "the checkpoint names the file `{name}`, which is outside its folder");
        Ok(match self {
            Self::Folder(folder) => {
                let path = folder.join(name);
                let present = path.symlink_metadata().is_ok();
                // A dangling link is a damaged file, not an absent one, and a pipe or a device may never end.
                ensure!(!present || path.is_file(), Checkpoint, "{} is not a regular file", path.display());
                present.then_some(File::OnDisk(path))
            }
            #[cfg(feature = "hub")]
            Self::Hub(repository) => repository.fetch(name)?.map(File::OnDisk),
            #[cfg(any(test, feature = "harness"))]
            Self::Random(_, config) if name == "config.json" => {
                Some(File::InMemory(config.to_string().into_bytes().into()))
            }
            #[cfg(any(test, feature = "harness"))]
            Self::Random(..) if name != "tokenizer.json" => None,
            #[cfg(any(test, feature = "harness"))]
            Self::Embedded(folder) | Self::Random(folder, _) => {
                folder.get_file(folder.path().join(name)).map(|file| File::InMemory(file.contents().into()))
            }
        })
    }

    pub fn require(&self, name: &str) -> Result<File> {
        self.find(name)?.ok_or_else(|| error!(Checkpoint, "the checkpoint has no {name}"))
    }

    pub fn text(&self, name: &str) -> Result<Option<String>> {
        self.find(name)?.map(|file| decode(name, file)).transpose()
    }

    pub fn config(&self, name: &str) -> Result<Config> {
        Config::parse(name, &decode(name, self.require(name)?)?)
    }

    /// An absent file reads as one with no settings.
    pub fn optional_config(&self, name: &str) -> Result<Config> {
        Config::parse(name, self.text(name)?.as_deref().unwrap_or("{}"))?.object()
    }
}

fn decode(name: &str, file: File) -> Result<String> {
    let bytes = file.bytes()?;
    let (text, _, damaged) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!damaged, Checkpoint, "{name} is not valid text");
    Ok(text.into_owned())
}
