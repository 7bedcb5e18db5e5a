//! The tasks that take one forward pass and have no options.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::arguments::{Keywords, Texts, load};
use crate::call::ForkSafe;
use crate::results::Object;

/// Scores how well texts answer a query.
#[pyclass(frozen, module = "headwise")]
pub struct Reranker(ForkSafe<headwise::Reranker>);

#[pymethods]
impl Reranker {
    #[new]
    #[pyo3(signature = (model, **options))]
    fn new(py: Python<'_>, model: PathBuf, options: Option<&Keywords<'_>>) -> PyResult<Self> {
        Ok(Self(load(py, model, options, headwise::Reranker::load_with)?.into()))
    }

    /// A score for each text, in input order.
    fn rerank<'py>(&self, py: Python<'py>, query: &str, texts: Texts) -> Object<'py> {
        texts.run(py, |texts| self.0.rerank(query, texts))
    }
}

/// Labels texts.
#[pyclass(frozen, module = "headwise")]
pub struct Classifier(ForkSafe<headwise::Classifier>);

#[pymethods]
impl Classifier {
    #[new]
    #[pyo3(signature = (model, **options))]
    fn new(py: Python<'_>, model: PathBuf, options: Option<&Keywords<'_>>) -> PyResult<Self> {
        Ok(Self(load(py, model, options, headwise::Classifier::load_with)?.into()))
    }

    /// The model's own labels for each text.
    fn classify<'py>(&self, py: Python<'py>, texts: Texts) -> Object<'py> {
        texts.run(py, |texts| self.0.classify(texts))
    }

    /// With an NLI model: how well each of `labels` fits each text.
    fn zero_shot<'py>(&self, py: Python<'py>, texts: Texts, labels: Texts) -> Object<'py> {
        texts.run(py, |texts| self.0.zero_shot(texts, &labels.all))
    }
}

/// Finds entities in texts of any length.
#[pyclass(frozen, module = "headwise")]
pub struct Tagger(ForkSafe<headwise::Tagger>);

#[pymethods]
impl Tagger {
    #[new]
    #[pyo3(signature = (model, **options))]
    fn new(py: Python<'_>, model: PathBuf, options: Option<&Keywords<'_>>) -> PyResult<Self> {
        Ok(Self(load(py, model, options, headwise::Tagger::load_with)?.into()))
    }

    /// The entities of each text.
    fn tag<'py>(&self, py: Python<'py>, texts: Texts) -> Object<'py> {
        texts.run(py, |texts| self.0.tag(texts))
    }
}

/// Finds the answer to a question in texts of any length.
#[pyclass(frozen, module = "headwise")]
pub struct Answerer(ForkSafe<headwise::Answerer>);

#[pymethods]
impl Answerer {
    #[new]
    #[pyo3(signature = (model, **options))]
    fn new(py: Python<'_>, model: PathBuf, options: Option<&Keywords<'_>>) -> PyResult<Self> {
        Ok(Self(load(py, model, options, headwise::Answerer::load_with)?.into()))
    }

    /// An answer from each text.
    fn answer<'py>(&self, py: Python<'py>, question: &str, texts: Texts) -> Object<'py> {
        texts.run(py, |texts| self.0.answer(question, texts))
    }
}

/// Predicts masked tokens.
#[pyclass(frozen, module = "headwise")]
pub struct MaskFiller(ForkSafe<headwise::MaskFiller>);

#[pymethods]
impl MaskFiller {
    #[new]
    #[pyo3(signature = (model, **options))]
    fn new(py: Python<'_>, model: PathBuf, options: Option<&Keywords<'_>>) -> PyResult<Self> {
        Ok(Self(load(py, model, options, headwise::MaskFiller::load_with)?.into()))
    }

    /// How this model writes a mask, such as `[MASK]`.
    #[getter]
    fn mask_token(&self) -> &str {
        self.0.mask_token()
    }

    /// The candidates for each text's masks.
    fn fill<'py>(&self, py: Python<'py>, texts: Texts) -> Object<'py> {
        texts.run(py, |texts| self.0.fill(texts))
    }
}

/// Measures the log-probability and perplexity of texts of any length.
#[pyclass(frozen, module = "headwise")]
pub struct Scorer(ForkSafe<headwise::Scorer>);

#[pymethods]
impl Scorer {
    #[new]
    #[pyo3(signature = (model, **options))]
    fn new(py: Python<'_>, model: PathBuf, options: Option<&Keywords<'_>>) -> PyResult<Self> {
        Ok(Self(load(py, model, options, headwise::Scorer::load_with)?.into()))
    }

    /// The likelihood of each text.
    fn score<'py>(&self, py: Python<'py>, texts: Texts) -> Object<'py> {
        texts.run(py, |texts| self.0.score(texts))
    }
}
