//! Listing and opening adapters.

use headwise::DeviceOptions;
use pyo3::prelude::*;

use crate::arguments::parse;
use crate::call::{ForkSafe, call};
use crate::results::{Object, ToPython};

/// Every adapter that can be opened, best first.
#[pyfunction]
pub fn devices(py: Python<'_>) -> Object<'_> {
    call(py, || Ok(headwise::Device::list()))?.to_python(py)
}

/// An open GPU, which any number of models may share.
///
/// `adapter` is an index into `devices()`, a PCI address or part of a name.
#[pyclass(frozen, module = "headwise")]
pub struct Device(ForkSafe<headwise::Device>);

#[derive(FromPyObject)]
enum Adapter {
    #[pyo3(annotation = "int")]
    Index(i64),
    #[pyo3(annotation = "str")]
    Name(String),
}

#[pymethods]
impl Device {
    #[new]
    #[pyo3(signature = (adapter=None, *, kernels=None, memory_limit=None))]
    fn new(
        py: Python<'_>,
        adapter: Option<Adapter>,
        kernels: Option<&Bound<'_, PyAny>>,
        memory_limit: Option<u64>,
    ) -> PyResult<Self> {
        let mut options = DeviceOptions::default();
        options.adapter = adapter.map(|adapter| match adapter {
            Adapter::Index(index) => index.to_string(),
            Adapter::Name(name) => name,
        });
        options.kernels = kernels.map(parse).transpose()?;
        options.memory_limit = memory_limit;
        Ok(Self(call(py, || headwise::Device::open(&options))?.into()))
    }

    /// Which adapter this is.
    #[getter]
    fn info<'py>(&self, py: Python<'py>) -> Object<'py> {
        self.0.info().to_python(py)
    }

    /// The GPU memory that its models hold, in bytes.
    #[getter]
    fn memory(&self, py: Python<'_>) -> PyResult<u64> {
        call(py, || Ok(self.0.statistics().bytes))
    }
}

impl Device {
    /// A `Device`, or an adapter to open one on.
    pub fn from_argument(value: &Bound<'_, PyAny>) -> PyResult<headwise::Device> {
        match value.cast::<Self>() {
            Ok(device) => Ok(device.get().0.clone()),
            Err(_) => Ok(Self::new(value.py(), Some(value.extract()?), None, None)?.0.clone()),
        }
    }
}
