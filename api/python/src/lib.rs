//! `ringfold._native`: the engine, for Python. Doc comments on classes and methods are their
//! docstrings, and `ringfold/_native.pyi` has their types.

// `cargo test --lib` builds it whatever the manifest says, and has no interpreter to link with.
#![cfg(not(test))]
#![allow(unexpected_cfgs, reason = "a macro behind #[pymethods] names systems that are newer")]

mod arguments;
mod array;
mod buffer;
mod call;
mod cuda;
mod error;
mod gradients;
mod group;
mod hold;
mod log;
mod request;
mod scalar;
mod wait;

use pyo3::prelude::*;

/// The native part of ringfold.
#[pymodule]
fn _native(module: &Bound<'_, PyModule>) -> PyResult<()> {
    ringfold_engine::interrupt_with(wait::is_interrupted);
    module.add("__version__", env!("CARGO_PKG_VERSION"))?;
    module.add_function(wrap_pyfunction!(group::init::init, module)?)?;
    module.add_class::<buffer::Buffer>()?;
    module.add_class::<gradients::Gradient>()?;
    module.add_class::<gradients::GradientSet>()?;
    module.add_class::<group::Change>()?;
    module.add_class::<group::Counters>()?;
    module.add_class::<group::Group>()?;
    module.add_class::<group::Path>()?;
    module.add_class::<request::Request>()
}
