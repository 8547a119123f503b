//! Python's numbers, as arrays of one element.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt};
use pyo3::{IntoPyObjectExt, ffi, intern};
use ringfold_engine::Span;
use ringfold_engine::reduce::DType;

use crate::arguments::{Object, wrong};
use crate::buffer::Buffer;
use crate::error::Refusal;

pub(crate) struct Scalar {
    pub(crate) dtype: DType,
    /// The element is at its start.
    cell: Box<AtomicU64>,
}

impl Scalar {
    /// `None` unless it is a bool, an int or a float, of Python or of NumPy. An int that is to be
    /// averaged or scaled must be a float.
    #[inline]
    pub(crate) fn of(value: Object, needs_float: bool) -> Result<Option<Self>, Refusal> {
        if is_number(value) {
            return Self::new(value, needs_float).map(Some);
        } else if has_length(value) || value.is_exact_instance_of::<Buffer>() {
            return Ok(None);
        }
        let is_scalar = !value.hasattr(intern!(value.py(), "__dlpack__")).unwrap_or(true);
        let item = is_scalar.then(|| value.call_method0("item").ok()).flatten();
        item.filter(is_number).map(|item| Self::new(&item, needs_float)).transpose()
    }

    fn new(value: Object, needs_float: bool) -> Result<Self, Refusal> {
        let read = if needs_float || value.is_instance_of::<PyFloat>() {
            value.extract().map(|value: f64| (DType::F64, value.to_bits()))
        } else if value.is_instance_of::<PyBool>() {
            value.extract().map(|value: bool| (DType::Bool, u64::from(value).to_le()))
        } else {
            value.extract().map(|value: i64| (DType::I64, value.cast_unsigned()))
        };
        let (dtype, bits) =
            read.map_err(|_| wrong("data", value, "a number that fits in 64 bits"))?;
        Ok(Self { dtype, cell: Box::new(bits.into()) })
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

#[inline]
fn is_number(value: Object) -> bool {
    value.is_instance_of::<PyInt>() || value.is_instance_of::<PyFloat>()
}

/// An array has one, and a scalar of NumPy has not. Looking up `__len__` would allocate a method.
#[inline]
#[allow(unsafe_code)]
fn has_length(value: Object) -> bool {
    // SAFETY: the object keeps its type, we hold the GIL, and both slots are ones that Python knows.
    let has = |slot| unsafe { !ffi::PyType_GetSlot(value.get_type_ptr(), slot).is_null() };
    has(ffi::Py_sq_length) || has(ffi::Py_mp_length)
}
