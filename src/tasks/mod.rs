//! Text in, answers out. Knows nothing of kernels.

mod answer;
mod batched;
mod classify;
mod embed;
mod embed_modules;
mod fill_mask;
mod generate;
mod generate_options;
mod loading;
mod model;
mod rerank;
mod score;
mod stream;
mod tag;
mod transcript;
mod translate;

pub use answer::{Answer, Answerer};
pub use classify::{Classification, Classifier};
pub use embed::{EmbedOptions, Embedder, Embedding};
pub use fill_mask::{Candidate, Filling, MaskFiller};
pub use generate::{Generator, Task};
pub use generate_options::GenerateOptions;
pub use loading::LoadOptions;
#[cfg(feature = "cli")]
pub(crate) use loading::Opened;
pub use model::{Model, Token};
pub use rerank::{Ranking, Reranker};
pub use score::{Score, Scorer};
pub use stream::{Canceller, Generation, Stream};
pub use tag::{Entity, Tagger};
