//! From the library's results to arrays, and to the dataclasses of headwise/_results.py.

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyByteArray, PyList, PyTuple, PyType};

pub type Object<'py> = PyResult<Bound<'py, PyAny>>;

pub trait ToPython {
    fn to_python<'py>(&self, py: Python<'py>) -> Object<'py>;
}

impl<T: ToPython> ToPython for Vec<T> {
    fn to_python<'py>(&self, py: Python<'py>) -> Object<'py> {
        let items: Vec<_> = self.iter().map(|item| item.to_python(py)).collect::<PyResult<_>>()?;
        Ok(PyList::new(py, items)?.into_any())
    }
}

/// A writable float32 array of `parts`, end to end. Going through a buffer needs no NumPy headers or ABI.
pub fn array<'a, 'py>(py: Python<'py>, shape: &[usize], parts: impl IntoIterator<Item = &'a [f32]>) -> Object<'py> {
    static NDARRAY: PyOnceLock<Py<PyType>> = PyOnceLock::new();
    let buffer = PyByteArray::new_with(py, shape.iter().product::<usize>() * size_of::<f32>(), |mut room| {
        parts.into_iter().try_for_each(|part| Ok(std::io::Write::write_all(&mut room, bytemuck::cast_slice(part))?))
    })?;
    NDARRAY.import(py, "numpy", "ndarray")?.call1((PyTuple::new(py, shape)?, "float32", buffer))
}

impl ToPython for headwise::Matrix {
    fn to_python<'py>(&self, py: Python<'py>) -> Object<'py> {
        array(py, &[self.rows().len(), self.columns], [&self.values[..]])
    }
}

/// Equal matrices as one array with `outer` before their own axes, or `None` if there are none.
fn stacked<'a, 'py>(
    py: Python<'py>,
    outer: &[usize],
    matrices: impl Iterator<Item = &'a headwise::Matrix> + Clone,
) -> PyResult<Option<Bound<'py, PyAny>>> {
    let Some(first) = matrices.clone().next() else { return Ok(None) };
    let shape = [outer, &[first.rows().len(), first.columns]].concat();
    array(py, &shape, matrices.map(|matrix| &matrix.values[..])).map(Some)
}

fn layers<'py>(py: Python<'py>, states: &[headwise::Matrix]) -> PyResult<Option<Bound<'py, PyAny>>> {
    stacked(py, &[states.len()], states.iter())
}

fn layers_and_heads<'py>(py: Python<'py>, maps: &headwise::Maps) -> PyResult<Option<Bound<'py, PyAny>>> {
    stacked(py, &[maps.len(), maps.first().map_or(0, Vec::len)], maps.iter().flatten())
}

/// Converts each struct to the dataclass of its name. A field is taken as it is unless an expression follows it.
macro_rules! dataclasses {
    (|$py:ident, $it:ident| $($name:ident { $($field:ident $(: $value:expr)?),+ })+) => {$(
        impl ToPython for headwise::$name {
            fn to_python<'py>(&self, $py: Python<'py>) -> Object<'py> {
                static CLASS: PyOnceLock<Py<PyType>> = PyOnceLock::new();
                let $it = self;
                let fields = [$((
                    pyo3::intern!($py, stringify!($field)),
                    dataclasses!(@value $it.$field $(, $value)?).into_bound_py_any($py)?,
                )),+];
                CLASS.import($py, "headwise._results", stringify!($name))?.call((), Some(&fields.into_py_dict($py)?))
            }
        }
    )+};
    (@value $it:ident.$field:ident) => { &$it.$field };
    (@value $it:ident.$field:ident, $value:expr) => { $value };
}

dataclasses! { |py, it|
    Answer { answer, start, end, score }
    AttentionMaps {
        encoder: layers_and_heads(py, &it.encoder)?,
        decoder: layers_and_heads(py, &it.decoder)?,
        cross: layers_and_heads(py, &it.cross)?
    }
    Candidate { id, token, score }
    Classification { scores: it.scores.iter().cloned().into_py_dict(py)?, truncated }
    DeviceInfo {
        index, name, backend, kind, driver, pci_address,
        kernels: it.kernels.to_string(),
        available_kernels: it.available_kernels.iter().map(ToString::to_string).collect::<Vec<_>>()
    }
    Embedding { vector: array(py, &[it.vector.len()], [&it.vector[..]])?, tokens, truncated }
    Entity { label, text, start, end, score }
    Filling { candidates: it.candidates.to_python(py)?, later_masks: it.later_masks.to_python(py)? }
    Generation {
        text, ids, prompt_tokens, cached_tokens, truncated,
        finish: if it.finish == headwise::Finish::Length { "length" } else { "stop" }
    }
    HiddenStates { encoder: layers(py, &it.encoder)?, decoder: layers(py, &it.decoder)? }
    Ranking { index, score, truncated }
    Score { logprob, tokens, perplexity }
    Sequence { ids, segments, target, relations }
    Token { entry, text }
}
