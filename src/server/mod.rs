//! OpenAI's HTTP API over the task handles, with reranking, translation, health and metrics beside it.
//!
//! ```no_run
//! use headwise::server::{Models, Server, ServerOptions};
//!
//! let server = Server::bind(([127, 0, 0, 1], 8000).into(), ServerOptions::default())?;
//! let mut models = Models::default();
//! models.embedder = Some(("minilm".into(), headwise::Embedder::load("sentence-transformers/all-MiniLM-L6-v2")?));
//! server.stop_on_signals()?;
//! server.run(models);
//! # Ok::<(), headwise::Error>(())
//! ```

mod access;
mod admission;
mod chat;
mod collector;
mod completions;
mod embeddings;
mod fields;
mod generation;
mod listener;
mod metrics;
mod refusal;
mod reply;
mod rerank;
mod routes;
mod service;
mod translate;

pub use access::Access;
pub use listener::{Server, Stopper};

use crate::{Device, Embedder, Generator, Reranker};

/// All that a server can run, each with the name that requests know it by.
#[derive(Default)]
#[non_exhaustive]
pub struct Models {
    /// For `/v1/completions` and `/v1/chat/completions`.
    pub generator: Option<(String, Generator)>,
    /// For `/v1/embeddings`.
    pub embedder: Option<(String, Embedder)>,
    /// For `/v1/rerank`.
    pub reranker: Option<(String, Reranker)>,
    /// For `/v1/translate`.
    pub translator: Option<(String, Generator)>,
    /// The GPU that `/metrics` reports on.
    pub device: Option<Device>,
}

/// Whom a server answers, and how much it takes on.
#[derive(Clone)]
#[non_exhaustive]
pub struct ServerOptions {
    /// The default is [`Access::Local`].
    pub access: Access,
    /// Requests that may run or wait at once, from 1 to 4096. Further ones get status 429.
    pub max_requests: usize,
    /// A larger body gets status 413.
    pub max_body_bytes: usize,
}

impl Default for ServerOptions {
    fn default() -> Self {
        Self { access: Access::Local, max_requests: 256, max_body_bytes: 4 << 20 }
    }
}
