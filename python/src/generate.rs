//! Generating, translating, summarizing and chatting.

use std::path::PathBuf;

use headwise::Task;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arguments::{self, Keywords, Texts, generate_options, load};
use crate::call::{ForkSafe, call};
use crate::results::{Object, ToPython};
use crate::stream::Stream;

/// Writes text with a decoder or an encoder-decoder. Calls from several threads join one batch on the GPU.
#[pyclass(frozen, module = "headwise")]
pub struct Generator(ForkSafe<headwise::Generator>);

#[pymethods]
impl Generator {
    #[new]
    #[pyo3(signature = (model, **options))]
    fn new(py: Python<'_>, model: PathBuf, options: Option<&Keywords<'_>>) -> PyResult<Self> {
        Ok(Self(load(py, model, options, headwise::Generator::load_with)?.into()))
    }

    /// Continues each prompt, or with an encoder-decoder, responds to each text.
    #[pyo3(signature = (texts, **options))]
    fn generate<'py>(&self, py: Python<'py>, texts: Texts, options: Option<&Keywords<'_>>) -> Object<'py> {
        self.run(py, Task::Generate, &texts, options)
    }

    /// Translates each text. `source` and `target` are language codes, such as `en` or `eng_Latn`.
    #[pyo3(signature = (texts, source, target, **options))]
    fn translate<'py>(
        &self,
        py: Python<'py>,
        texts: Texts,
        source: &str,
        target: &str,
        options: Option<&Keywords<'_>>,
    ) -> Object<'py> {
        self.run(py, Task::Translate { from: source, to: target }, &texts, options)
    }

    /// Summarizes each text.
    #[pyo3(signature = (texts, **options))]
    fn summarize<'py>(&self, py: Python<'py>, texts: Texts, options: Option<&Keywords<'_>>) -> Object<'py> {
        self.run(py, Task::Summarize, &texts, options)
    }

    /// Answers each text as the first turn of a conversation of its own.
    #[pyo3(signature = (texts, **options))]
    fn reply<'py>(&self, py: Python<'py>, texts: Texts, options: Option<&Keywords<'_>>) -> Object<'py> {
        self.run(py, Task::Chat, &texts, options)
    }

    /// The assistant's next turn. What an earlier call read of the same conversation is not read again.
    #[pyo3(signature = (messages, **options))]
    fn chat<'py>(
        &self,
        py: Python<'py>,
        messages: Vec<Bound<'_, PyDict>>,
        options: Option<&Keywords<'_>>,
    ) -> Object<'py> {
        let (messages, options) = (arguments::messages(&messages)?, generate_options(options)?);
        call(py, || self.0.chat(&messages, &options)?.finish())?.to_python(py)
    }

    /// As `chat`, piece by piece.
    #[pyo3(signature = (messages, **options))]
    fn stream_chat(
        &self,
        py: Python<'_>,
        messages: Vec<Bound<'_, PyDict>>,
        options: Option<&Keywords<'_>>,
    ) -> PyResult<Stream> {
        let (messages, options) = (arguments::messages(&messages)?, generate_options(options)?);
        call(py, || self.0.chat(&messages, &options)).map(Stream::from)
    }

    /// One text's result, piece by piece. `task` names the method to stand in for.
    #[pyo3(signature = (text, task="generate", source=None, target=None, **options))]
    fn stream(
        &self,
        py: Python<'_>,
        text: &str,
        task: &str,
        source: Option<&str>,
        target: Option<&str>,
        options: Option<&Keywords<'_>>,
    ) -> PyResult<Stream> {
        let task = match (task, source, target) {
            ("generate", None, None) => Task::Generate,
            ("summarize", None, None) => Task::Summarize,
            ("reply", None, None) => Task::Chat,
            ("translate", Some(from), Some(to)) => Task::Translate { from, to },
            _ => {
                return Err(PyValueError::new_err(
                    "the task is generate, summarize, reply or translate; `source` and `target` go with translate",
                ));
            }
        };
        let options = generate_options(options)?;
        call(py, || self.0.stream(task, text, &options)).map(Stream::from)
    }
}

impl Generator {
    fn run<'py>(&self, py: Python<'py>, task: Task<'_>, texts: &Texts, options: Option<&Keywords<'_>>) -> Object<'py> {
        let options = generate_options(options)?;
        texts.run(py, |texts| self.0.run(task, texts, &options))
    }
}
