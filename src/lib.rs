//! Transformer inference on any Vulkan, Metal or DX12 GPU, from Hugging Face checkpoints as they are published.
//!
//! Each task has a handle that loads a folder or a Hub id. Handles are `Send + Sync`, and share one device.
//!
//! ```no_run
//! let t5 = headwise::Generator::load("google-t5/t5-small")?;
//! let german = t5.translate(&["The house is wonderful."], "en", "de")?;
//!
//! let minilm = headwise::Embedder::load("sentence-transformers/all-MiniLM-L6-v2")?;
//! let vectors = minilm.embed(&["a cat", "a kitten"])?;
//! # Ok::<(), headwise::Error>(())
//! ```
//!
//! | To | Use |
//! | --- | --- |
//! | generate, translate, summarize, chat | [`Generator`] |
//! | embed, rerank | [`Embedder`], [`Reranker`] |
//! | classify, tag, answer, fill masks, score | [`Classifier`], [`Tagger`], [`Answerer`], [`MaskFiller`], [`Scorer`] |
//! | get hidden states, logits or attention maps from token ids | [`Model`] |
//! | choose, watch or profile a GPU | [`Device`] |
//!
//! The cargo features `hub` (loading by id), `server` (OpenAI's HTTP API) and `cli` (the binaries) are on by default.

#![warn(missing_docs)]

mod checkpoint;
mod decoding;
mod device;
mod error;
mod families;
mod gpu;
#[cfg(any(test, feature = "harness"))]
#[doc(hidden)]
pub mod harness;
mod interrupt;
mod kernels;
mod scheduler;
#[cfg(feature = "server")]
pub mod server;
mod tasks;
mod transformer;

#[cfg(fuzzing)]
#[doc(hidden)]
pub use checkpoint::fuzzing;
pub use checkpoint::{Download, MAX_TEXT_BYTES, Message, Progress};
pub use decoding::{EarlyStopping, Finish};
pub use device::Device;
pub use error::{Error, Result};
pub use gpu::{DeviceInfo, DeviceOptions, KernelPath, KernelTime, Statistics};
pub use interrupt::interruptible;
pub use tasks::{
    Answer, Answerer, Canceller, Candidate, Classification, Classifier, EmbedOptions, Embedder, Embedding, Entity,
    Filling, GenerateOptions, Generation, Generator, LoadOptions, MaskFiller, Model, Ranking, Reranker, Score, Scorer,
    Stream, Tagger, Task, Token,
};
pub use transformer::{AttentionMaps, HiddenStates, Maps, Matrix, Precision, Sequence};
