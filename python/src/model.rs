//! Token ids in; hidden states, logits or attention maps out.

use std::path::PathBuf;

use pyo3::prelude::*;

use crate::arguments::{Keywords, load};
use crate::call::{ForkSafe, call};
use crate::results::{Object, ToPython};

/// A `Sequence`, or only its ids.
fn to_sequence(value: &Bound<'_, PyAny>) -> PyResult<headwise::Sequence> {
    let Some(ids) = value.getattr_opt("ids")? else { return Ok(headwise::Sequence::new(value.extract()?)) };
    let mut sequence = headwise::Sequence::new(ids.extract()?);
    sequence.segments = value.getattr("segments")?.extract()?;
    sequence.target = value.getattr("target")?.extract()?;
    sequence.relations = value.getattr("relations")?.extract()?;
    Ok(sequence)
}

/// Any supported checkpoint, run on token ids.
#[pyclass(frozen, module = "headwise")]
pub struct Model(ForkSafe<headwise::Model>);

#[pymethods]
impl Model {
    #[new]
    #[pyo3(signature = (model, **options))]
    fn new(py: Python<'_>, model: PathBuf, options: Option<&Keywords<'_>>) -> PyResult<Self> {
        Ok(Self(load(py, model, options, headwise::Model::load_with)?.into()))
    }

    /// The ids of `text`. An encoder-decoder's target is its start token, then `target` without its end token.
    #[pyo3(signature = (text, target=None))]
    fn tokenize<'py>(&self, py: Python<'py>, text: &str, target: Option<&str>) -> Object<'py> {
        call(py, || self.0.tokenize(text, target))?.to_python(py)
    }

    /// What these ids stand for.
    fn tokens<'py>(&self, py: Python<'py>, ids: Vec<u32>) -> Object<'py> {
        call(py, || self.0.tokens(&ids))?.to_python(py)
    }

    /// For a Linformer: the number of slots that the encoder's keys are projected to.
    #[getter]
    fn projected_keys(&self) -> Option<usize> {
        self.0.projected_keys()
    }

    /// The states between the layers.
    fn hidden_states<'py>(&self, py: Python<'py>, sequence: &Bound<'_, PyAny>) -> Object<'py> {
        let sequence = to_sequence(sequence)?;
        call(py, || self.0.hidden_states(&sequence))?.to_python(py)
    }

    /// Every layer's and head's attention weights.
    fn attention<'py>(&self, py: Python<'py>, sequence: &Bound<'_, PyAny>) -> Object<'py> {
        let sequence = to_sequence(sequence)?;
        call(py, || self.0.attention(&sequence))?.to_python(py)
    }

    /// For each sequence, a row of logits over the vocabulary for each token of its last stack.
    fn logits<'py>(&self, py: Python<'py>, sequences: &Bound<'_, PyAny>) -> Object<'py> {
        let sequences: Vec<_> =
            sequences.try_iter()?.map(|sequence| to_sequence(&sequence?)).collect::<PyResult<_>>()?;
        call(py, || self.0.logits(&sequences))?.to_python(py)
    }
}
