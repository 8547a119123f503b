//! Python's numbers, as arrays of one element.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};
use ringfold_engine::Span;
use ringfold_engine::reduce::DType;

use crate::arguments::{Object, wrong};
use crate::error::Refusal;

pub(crate) struct Scalar {
    pub(crate) dtype: DType,
    /// The element is at its start.
    cell: Box<AtomicU64>,
}

impl Scalar {
    /// `None` unless it is a bool, an int or a float. An int that is to be averaged or scaled must
    /// be a float.
    #[inline]
    pub(crate) fn of(value: Object, needs_float: bool) -> Result<Option<Self>, Refusal> {
        if !(value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>()) {
            return Ok(None);
        }
        let read = if needs_float || value.is_instance_of::<PyFloat>() {
            value.extract().map(|value: f64| (DType::F64, value.to_bits()))
        } else if value.is_instance_of::<PyBool>() {
            value.extract().map(|value: bool| (DType::Bool, u64::from(value).to_le()))
        } else {
            value.extract().map(|value: i64| (DType::I64, value.cast_unsigned()))
        };
        let (dtype, bits) =
            read.map_err(|_| wrong("data", value, "a number that fits in 64 bits"))?;
        Ok(Some(Self { dtype, cell: Box::new(bits.into()) }))
    }

    /// The Python number for one of NumPy's, which unlike an array has no `__len__`.
    pub(crate) fn unwrap<'py>(value: Object<'_, 'py>) -> Option<Bound<'py, PyAny>> {
        (!value.hasattr("__len__").ok()?).then(|| value.call_method0("item").ok())?
    }

    pub(crate) fn span(&self) -> Span {
        Span { data: self.cell.as_ptr().cast(), count: 1 }
    }

    pub(crate) fn value(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let bits = self.cell.load(Relaxed);
        match self.dtype {
            DType::F64 => f64::from_bits(bits).into_py_any(py),
            DType::Bool => (bits != 0).into_py_any(py),
            _ => bits.cast_signed().into_py_any(py),
        }
    }
}
