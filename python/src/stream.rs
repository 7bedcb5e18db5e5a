//! A generation as a Python iterator.

use std::sync::Mutex;

use headwise::{Error, Generation};
use pyo3::prelude::*;

use crate::call::{ForkSafe, call};
use crate::results::{Object, ToPython};

/// The pieces of one text, as they become certain. Closing or dropping it cancels the generation.
#[pyclass(frozen, module = "headwise")]
pub struct Stream(ForkSafe<Mutex<State>>);

enum State {
    Running(headwise::Stream),
    Finished(Generation),
    Closed,
}

impl From<headwise::Stream> for Stream {
    fn from(stream: headwise::Stream) -> Self {
        Self(Mutex::new(State::Running(stream)).into())
    }
}

impl Stream {
    fn with_state<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut State) -> headwise::Result<T> + Send,
    ) -> PyResult<T> {
        // Waiting for the lock could be neither interrupted nor, from a signal handler, ended.
        let busy = |_| Error::Input("the stream is being read already".into());
        call(py, || work(&mut *self.0.try_lock().map_err(busy)?))
    }
}

#[pymethods]
impl Stream {
    fn __iter__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<String>> {
        self.with_state(py, |state| match state {
            State::Running(stream) => stream.next().transpose().inspect_err(|_| *state = State::Closed),
            State::Finished(_) | State::Closed => Ok(None),
        })
    }

    /// Waits for the end, and returns all of it, whatever was read already.
    fn finish<'py>(&self, py: Python<'py>) -> Object<'py> {
        let generation = self.with_state(py, |state| {
            let generation = match std::mem::replace(state, State::Closed) {
                State::Running(stream) => stream.finish()?,
                State::Finished(generation) => generation,
                State::Closed => return Err(Error::Input("the stream is closed".into())),
            };
            *state = State::Finished(generation.clone());
            Ok(generation)
        })?;
        generation.to_python(py)
    }

    /// Cancels what is left of the generation.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        self.with_state(py, |state| {
            *state = State::Closed;
            Ok(())
        })
    }
}
