//! The `headwise._native` extension module. Its types are declared in headwise/_native.pyi.

mod arguments;
mod call;
mod device;
mod embed;
mod generate;
mod model;
mod predict;
mod results;
mod stream;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::device::{Device, devices};
    #[pymodule_export]
    use crate::embed::Embedder;
    #[pymodule_export]
    use crate::generate::Generator;
    #[pymodule_export]
    use crate::model::Model;
    #[pymodule_export]
    use crate::predict::{Answerer, Classifier, MaskFiller, Reranker, Scorer, Tagger};
    #[pymodule_export]
    use crate::stream::Stream;
}
