//! What all requests share: the models, the queue and the counters.

use std::sync::Arc;

use axum::http::StatusCode;
use tokio::sync::Semaphore;

use super::collector::Collector;
use super::fields::Fields;
use super::metrics::Metrics;
use super::refusal::Refusal;
use super::{Models, ServerOptions};
use crate::{Device, EmbedOptions, Embedding, Generator, Ranking};

pub struct Service {
    pub generator: Slot<Arc<Generator>>,
    pub translator: Slot<Arc<Generator>>,
    pub embedder: Slot<Collector<EmbedOptions, String, Embedding>>,
    pub reranker: Slot<Collector<(), (Arc<str>, String), Ranking>>,
    pub device: Option<Device>,
    pub options: ServerOptions,
    pub places: Arc<Semaphore>,
    /// Tokenizing takes far more memory than the text, so no more prompts are at it than there are cores.
    pub tokenizing: Arc<Semaphore>,
    pub metrics: Arc<Metrics>,
    /// In Unix seconds.
    pub started: i64,
}

/// The model for one kind of request, with its name, if the server has one.
pub struct Slot<T>(Option<(String, T)>);

impl Service {
    /// Must be called within the runtime, where the collectors run.
    pub fn start(models: Models, options: ServerOptions) -> Self {
        let metrics = Arc::default();
        Self {
            generator: Slot::new(models.generator, Arc::new),
            translator: Slot::new(models.translator, Arc::new),
            embedder: Slot::new(models.embedder, |embedder| {
                Collector::start(&metrics, move |options, texts: &[&String]| embedder.embed_with(texts, options))
            }),
            reranker: Slot::new(models.reranker, |reranker| {
                Collector::start(&metrics, move |(), pairs: &[&(Arc<str>, String)]| {
                    reranker.rerank_pairs(&pairs.iter().map(|(query, text)| (query, text)).collect::<Vec<_>>())
                })
            }),
            device: models.device,
            places: Arc::new(Semaphore::new(options.max_requests)),
            tokenizing: Arc::new(Semaphore::new(std::thread::available_parallelism().map_or(1, usize::from))),
            options,
            metrics,
            started: jiff::Timestamp::now().as_second(),
        }
    }

    pub fn model_names(&self) -> Vec<&str> {
        let names = [self.generator.name(), self.translator.name(), self.embedder.name(), self.reranker.name()];
        let mut names: Vec<_> = names.into_iter().flatten().collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    pub fn requests_in_progress(&self) -> usize {
        self.options.max_requests - self.places.available_permits()
    }
}

impl<T> Slot<T> {
    fn new<Model>(model: Option<(String, Model)>, wrap: impl FnOnce(Model) -> T) -> Self {
        Self(model.map(|(name, model)| (name, wrap(model))))
    }

    fn name(&self) -> Option<&str> {
        self.0.as_ref().map(|(name, _)| name.as_str())
    }

    /// The request's `model` is only ever compared with the name: nothing is loaded for it.
    pub fn select(&self, fields: &mut Fields) -> Result<(&str, &T), Refusal> {
        match (&self.0, fields.optional::<String>("model")?) {
            (None, _) => Err(no_such_model("this server was started without a model for this endpoint".into())),
            (Some((name, _)), Some(asked)) if asked != *name => {
                Err(no_such_model(format!("this endpoint's model is `{name}`, not `{asked}`")))
            }
            (Some((name, model)), _) => Ok((name, model)),
        }
    }
}

pub fn no_such_model(message: String) -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "model_not_found", message).about("model")
}
