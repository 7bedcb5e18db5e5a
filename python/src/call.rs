//! The one way into the library: without the GIL, heeding signals, and never in a forked child.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::sync::OnceLock;

use headwise::Error;
use pyo3::exceptions::{PyMemoryError, PyNotImplementedError, PyOSError, PyRuntimeError, PyValueError};
use pyo3::prelude::*;

/// The process that first used the library.
static OWNER: OnceLock<u32> = OnceLock::new();

thread_local! {
    /// What a signal handler raised during this thread's call.
    static RAISED: Cell<Option<PyErr>> = const { Cell::new(None) };
}

/// A child has none of its parent's threads, the driver's included, and would wait for them forever.
fn is_forked() -> bool {
    *OWNER.get_or_init(std::process::id) != std::process::id()
}

fn signal_handler_raised() -> bool {
    let Some(Err(raised)) = Python::try_attach(|py| py.check_signals()) else { return false };
    RAISED.set(Some(raised));
    true
}

pub fn call<T: Send>(py: Python<'_>, work: impl FnOnce() -> headwise::Result<T> + Send) -> PyResult<T> {
    if is_forked() {
        return Err(PyRuntimeError::new_err(
            "a GPU cannot be used after fork: start this process with multiprocessing's \"spawn\" method, \
             or fork before the first use of headwise",
        ));
    }
    let result = py.detach(|| headwise::interruptible(signal_handler_raised, work));
    match RAISED.take() {
        Some(raised) => Err(raised),
        None => result.map_err(|error| exception(py, &error)),
    }
}

pub fn exception(py: Python<'_>, error: &Error) -> PyErr {
    let message = error.to_string();
    match error {
        Error::Options(_) | Error::Input(_) | Error::Checkpoint(_) => PyValueError::new_err(message),
        Error::Text { index, .. } => {
            let exception = PyValueError::new_err(message);
            exception.value(py).setattr("index", index).err().unwrap_or(exception)
        }
        Error::Unsupported(_) => PyNotImplementedError::new_err(message),
        Error::OutOfMemory(_) => PyMemoryError::new_err(message),
        Error::Unavailable(_) => PyOSError::new_err(message),
        Error::Io { source, .. } => std::io::Error::new(source.kind(), message).into(),
        _ => PyRuntimeError::new_err(message),
    }
}

/// Leaks its value in a forked child, where dropping it would wait for the parent's threads.
pub struct ForkSafe<T>(ManuallyDrop<T>);

impl<T> From<T> for ForkSafe<T> {
    fn from(value: T) -> Self {
        Self(ManuallyDrop::new(value))
    }
}

impl<T> std::ops::Deref for ForkSafe<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> Drop for ForkSafe<T> {
    fn drop(&mut self) {
        if !is_forked() {
            // SAFETY: this is the value's last use.
            unsafe { ManuallyDrop::drop(&mut self.0) }
        }
    }
}
