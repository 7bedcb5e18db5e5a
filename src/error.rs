//! The one error type.

use std::path::PathBuf;
use std::sync::Arc;

/// Why a call failed. Every message names the file, tensor, setting or limit at fault.
#[derive(Debug, Clone, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No adapter matches the request.
    #[error("{0}")]
    NoAdapter(String),
    /// The GPU has too little memory. The device stays usable.
    #[error("the GPU is out of memory: {0}")]
    OutOfMemory(String),
    /// The driver reset or removed the GPU. Load the model again to continue.
    #[error("the GPU was lost: {0}")]
    DeviceLost(String),
    /// The driver refused a valid request.
    #[error("the GPU failed: {0}")]
    Gpu(String),
    /// A file could not be read or written.
    #[error("{}: {source}", path.display())]
    Io {
        /// The file.
        path: PathBuf,
        /// What the operating system reported.
        source: Arc<std::io::Error>,
    },
    /// The model is neither on disk nor to be had from the Hub.
    #[error("{0}")]
    Unavailable(String),
    /// The checkpoint is damaged or contradicts itself.
    #[error("{0}")]
    Checkpoint(String),
    /// The checkpoint needs something that headwise does not implement.
    #[error("{0}")]
    Unsupported(String),
    /// An option is out of range.
    #[error("{0}")]
    Options(String),
    /// A text or a list of ids cannot be run.
    #[error("{0}")]
    Input(String),
    /// The caller gave up, through [`interruptible`](crate::interruptible). The model stays usable.
    #[error("interrupted")]
    Interrupted,
    /// One text of several cannot be run.
    #[error("input {}: {message}", index + 1)]
    Text {
        /// Which, counting from zero.
        index: usize,
        /// Why.
        message: String,
    },
    /// A [`Canceller`](crate::Canceller) ended the generation.
    #[error("the generation was cancelled")]
    Cancelled,
}

/// The result of every fallible call.
pub type Result<T> = std::result::Result<T, Error>;

impl Error {
    /// Says which of a call's texts an [`Error::Input`] is about.
    pub(crate) fn in_text(self, index: usize) -> Self {
        if let Self::Input(message) = self { Self::Text { index, message } } else { self }
    }

    pub(crate) fn io(path: impl Into<PathBuf>) -> impl FnOnce(std::io::Error) -> Self {
        move |source| Self::Io { path: path.into(), source: Arc::new(source) }
    }
}

/// `error!(Input, "...")` formats one of the variants that hold a message.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => { $crate::Error::$kind(format!($($message)+)) };
}

/// Returns such an error unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        let holds: bool = $condition;
        if !holds {
            return Err($crate::Error::$kind(format!($($message)+)));
        }
    };
}

pub(crate) use {ensure, error};
