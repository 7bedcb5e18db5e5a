//! Vectors for texts.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::arguments::{Keywords, Texts, embed_options, load};
use crate::call::{ForkSafe, call};
use crate::results::{Object, array};

/// Turns texts into vectors.
#[pyclass(frozen, module = "headwise")]
pub struct Embedder(ForkSafe<headwise::Embedder>);

#[pymethods]
impl Embedder {
    #[new]
    #[pyo3(signature = (model, **options))]
    fn new(py: Python<'_>, model: PathBuf, options: Option<&Keywords<'_>>) -> PyResult<Self> {
        Ok(Self(load(py, model, options, headwise::Embedder::load_with)?.into()))
    }

    /// The length of a vector.
    #[getter]
    fn dimensions(&self) -> usize {
        self.0.dimensions()
    }

    /// The number of tokens at which a text is cut.
    #[getter]
    fn max_length(&self) -> usize {
        self.0.max_length()
    }

    /// A float32 array with a row for each text, or for one text, its vector.
    #[pyo3(signature = (texts, **options))]
    fn embed<'py>(&self, py: Python<'py>, texts: Texts, options: Option<&Keywords<'_>>) -> Object<'py> {
        let options = embed_options(options)?;
        let embeddings = call(py, || self.0.embed_with(&texts.all, &options))?;
        let shape = [embeddings.len(), options.truncate_dim.unwrap_or(self.0.dimensions())];
        array(py, &shape[usize::from(texts.single)..], embeddings.iter().map(|embedding| &embedding.vector[..]))
    }

    /// Each text's vector, with its number of tokens and whether it was cut.
    #[pyo3(signature = (texts, **options))]
    fn embed_with_details<'py>(&self, py: Python<'py>, texts: Texts, options: Option<&Keywords<'_>>) -> Object<'py> {
        let options = embed_options(options)?;
        texts.run(py, |texts| self.0.embed_with(texts, &options))
    }
}
