//! From Python's arguments to the library's.

use std::path::PathBuf;
use std::str::FromStr;

use headwise::{EmbedOptions, Error, GenerateOptions, LoadOptions, Message};
use pyo3::exceptions::{PyOverflowError, PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedStr;
use pyo3::types::{PyBool, PyDict, PyList, PyString};

use crate::call::{call, exception};
use crate::device::Device;
use crate::results::ToPython;

pub type Keywords<'py> = Bound<'py, PyDict>;

/// One text, which gets one result, or an iterable of texts, which gets a list.
pub struct Texts {
    pub all: Vec<PyBackedStr>,
    pub single: bool,
}

impl FromPyObject<'_, '_> for Texts {
    type Error = PyErr;

    fn extract(texts: Borrowed<'_, '_, PyAny>) -> PyResult<Self> {
        if texts.is_instance_of::<PyString>() {
            return Ok(Self { all: vec![texts.extract()?], single: true });
        }
        if texts.is_instance_of::<PyDict>() {
            return Err(PyTypeError::new_err("expected a str or an iterable of str, not a dict"));
        }
        Ok(Self { all: texts.try_iter()?.map(|text| text?.extract()).collect::<PyResult<_>>()?, single: false })
    }
}

impl Texts {
    /// Calls `task` on the texts, and gives its results the shape of the argument.
    pub fn run<'py, T: ToPython + Send>(
        &self,
        py: Python<'py>,
        task: impl FnOnce(&[PyBackedStr]) -> headwise::Result<Vec<T>> + Send,
    ) -> PyResult<Bound<'py, PyAny>> {
        let results = call(py, || task(&self.all))?.to_python(py)?;
        if self.single { results.cast::<PyList>()?.get_item(0) } else { Ok(results) }
    }
}

pub fn parse<T: FromStr<Err = Error>>(value: &Bound<'_, PyAny>) -> PyResult<T> {
    value.extract::<&str>()?.parse().map_err(|error| exception(value.py(), &error))
}

/// Calls `set` with each keyword that is not `None`. It returns whether it knows the name.
fn options<T: Default>(
    keywords: Option<&Keywords<'_>>,
    set: impl Fn(&mut T, &str, &Bound<'_, PyAny>) -> PyResult<bool>,
) -> PyResult<T> {
    let mut options = T::default();
    for (name, value) in keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
        let py = name.py();
        let named = |error: PyErr| match format!("`{name}`: {}", error.value(py)) {
            message if error.is_instance_of::<PyTypeError>(py) => PyTypeError::new_err(message),
            message if error.is_instance_of::<PyOverflowError>(py) => PyValueError::new_err(message),
            _ => error,
        };
        if !set(&mut options, name.extract()?, &value).map_err(named)? {
            return Err(PyTypeError::new_err(format!("unexpected keyword argument '{name}'")));
        }
    }
    Ok(options)
}

pub fn load<T: Send>(
    py: Python<'_>,
    model: PathBuf,
    keywords: Option<&Keywords<'_>>,
    load_with: impl FnOnce(PathBuf, &LoadOptions) -> headwise::Result<T> + Send,
) -> PyResult<T> {
    let options = options(keywords, |options: &mut LoadOptions, name, value| {
        match name {
            "device" => options.device = Some(Device::from_argument(value)?),
            "precision" => options.precision = parse(value)?,
            _ => return Ok(false),
        }
        Ok(true)
    })?;
    call(py, || load_with(model, &options))
}

pub fn embed_options(keywords: Option<&Keywords<'_>>) -> PyResult<EmbedOptions> {
    options(keywords, |options: &mut EmbedOptions, name, value| {
        match name {
            "prompt" => options.prompt = value.extract()?,
            "prompt_name" => options.prompt_name = value.extract()?,
            "truncate_dim" => options.truncate_dim = value.extract()?,
            "normalize" => options.normalize = value.extract()?,
            _ => return Ok(false),
        }
        Ok(true)
    })
}

pub fn generate_options(keywords: Option<&Keywords<'_>>) -> PyResult<GenerateOptions> {
    options(keywords, |options: &mut GenerateOptions, name, value| {
        match name {
            "max_new_tokens" => options.max_new_tokens = value.extract()?,
            "min_new_tokens" => options.min_new_tokens = value.extract()?,
            "beams" => options.beams = value.extract()?,
            "length_penalty" => options.length_penalty = value.extract()?,
            "early_stopping" if value.is_instance_of::<PyBool>() => {
                options.early_stopping = Some(parse(&value.str()?.call_method0("lower")?)?);
            }
            "early_stopping" => options.early_stopping = Some(parse(value)?),
            "no_repeat_ngram_size" => options.no_repeat_ngram_size = value.extract()?,
            "repetition_penalty" => options.repetition_penalty = value.extract()?,
            "temperature" => options.temperature = value.extract()?,
            "top_k" => options.top_k = value.extract()?,
            "top_p" => options.top_p = value.extract()?,
            "seed" => options.seed = value.extract()?,
            "stop" => options.stop = value.extract::<Texts>()?.all.iter().map(ToString::to_string).collect(),
            "truncate" => options.truncate = value.extract()?,
            _ => return Ok(false),
        }
        Ok(true)
    })
}

pub fn messages(turns: &[Bound<'_, PyDict>]) -> PyResult<Vec<Message>> {
    let message = |turn: &Bound<'_, PyDict>| match (turn.get_item("role")?, turn.get_item("content")?, turn.len()) {
        (Some(role), Some(content), 2) => Ok(Message::new(role.extract::<&str>()?, content.extract::<&str>()?)),
        _ => Err(PyValueError::new_err("a message has the keys `role` and `content`, and no others")),
    };
    turns.iter().map(message).collect()
}
