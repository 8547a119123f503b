//! The handle of one tensor.

use std::sync::{Arc, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use ringfold_engine::reduce::Form;
use ringfold_engine::{Mark, Result, TensorSpec};

use super::{Attached, GradientSet, place};
use crate::arguments::{Object, dtype_name};
use crate::array::dlpack::Owner;
use crate::array::{Access, Array};
use crate::buffer::Buffer;
use crate::error::exception;
use crate::wait::released;

/// One tensor of a `GradientSet`. Any thread may use it.
///
/// Each pass marks it once, with `ready`, `add` or `skip`. From the last pass of a step until a wait
/// for it returns, it is in flight, and the program must leave its elements alone.
#[pyclass(frozen, module = "ringfold")]
pub(crate) struct Gradient {
    pub(super) set: Py<GradientSet>,
    pub(super) index: usize,
}

#[pymethods]
impl Gradient {
    /// The name that it was registered with.
    #[getter]
    fn name(&self) -> &str {
        &self.tensor().name
    }

    /// The attached array, or else a `Buffer` of the tensor's place in the fused buffer, which starts
    /// as zeroes and never moves.
    #[getter]
    fn data(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        let (set, raise) = (self.set.get(), |error| exception(py, &error));
        if let Some(attached) = &*set.slot(self.index).map_err(raise)? {
            return Ok(attached.object.clone_ref(py));
        }
        let (owner, home) = (Arc::new(Owner::new(self.set.bind(py))), set.engine.home(self.index));
        let (shape, dtype) = (&set.shapes[self.index], self.tensor().dtype);
        // SAFETY: a tensor's home lasts as long as the set.
        unsafe { Buffer::within(owner, home.map_err(raise)?, shape, dtype) }.into_py_any(py)
    }

    /// Marks the tensor as holding its gradient; with several passes, their sum so far.
    fn ready(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.mark(Mark::Ready))
    }

    /// Marks the tensor, after copying `values` into it; or after adding them, if an earlier pass of
    /// this step gave it a gradient.
    fn add(&self, py: Python<'_>, values: Object) -> PyResult<()> {
        let values = &self.fitting("values", values, Access::Read)?;
        released(py, move || {
            values.load();
            self.mark(Mark::Add(values.span.data))
        })
    }

    /// Marks the tensor as having no gradient in this pass. It still gets the other ranks' result.
    fn skip(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.mark(Mark::Skip))
    }

    /// Whether the result has arrived. If so, `wait` returns at once. Ask only before that wait.
    fn test(&self, py: Python<'_>) -> PyResult<bool> {
        released(py, || self.set.get().engine.test_one(self.index))
    }

    /// Waits for this tensor alone, and returns its `data`. Do so at most once a step, after its mark.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        released(py, || self.set.get().engine.wait_one(self.index))?;
        self.data(py)
    }

    /// Makes a contiguous array the tensor's place, instead of the fused buffer or the array before.
    /// No values are copied, so do this before a step's first pass. The array must not be resized or
    /// given other memory while it is attached.
    fn attach(&self, py: Python<'_>, array: Object) -> PyResult<()> {
        if array.is_exact_instance_of::<PyCapsule>() {
            // `data` hands it out again, and whoever consumes it frees the memory.
            let complaint = "cannot live in a DLPack capsule: attach the array itself";
            return Err(exception(py, &self.set.get().misuse(self.index, complaint)));
        }
        let object = array.clone().unbind();
        let array = self.fitting("array", array, Access::Update)?;
        let old = self.replace(Some(Attached { array, object }));
        old.map(drop).map_err(|error| exception(py, &error))
    }

    /// Makes the fused buffer the tensor's place again. Returns the attached array, or None.
    fn detach(&self, py: Python<'_>) -> PyResult<Option<Py<PyAny>>> {
        Ok(self.replace(None).map_err(|error| exception(py, &error))?.map(|old| old.object))
    }

    fn __repr__(&self) -> String {
        let shape = &self.set.get().shapes[self.index];
        format!(
            "<ringfold.Gradient {:?} of {shape:?} {}>",
            self.name(),
            dtype_name(self.tensor().dtype)
        )
    }
}

impl Gradient {
    fn tensor(&self) -> &TensorSpec {
        &self.set.get().engine.tensors()[self.index]
    }

    fn fitting(&self, name: &str, object: Object, access: Access) -> PyResult<Array> {
        let (py, &TensorSpec { dtype, count, .. }) = (object.py(), self.tensor());
        let array = Array::new(name, object, access).map_err(|refusal| refusal.raise(py))?;
        let complaint = if (array.dtype, array.span.count) != (dtype, count) {
            let [ours, given] = [dtype, array.dtype].map(dtype_name);
            format!("holds {count} {ours}, not {} {given}", array.span.count)
        } else if access != Access::Read && array.is_staged() {
            "can live only in an array that is contiguous in C order".into()
        } else {
            return Ok(array);
        };
        Err(exception(py, &self.set.get().misuse(self.index, &complaint)))
    }

    fn mark(&self, mark: Mark) -> Result<()> {
        let set = self.set.get();
        let slot = set.slot(self.index)?;
        if let Mark::Add(values) = mark {
            let data =
                slot.as_ref().map_or_else(|| set.engine.home(self.index), |_| Ok(place(&slot)))?;
            let TensorSpec { dtype, count, .. } = self.tensor();
            if data.addr().abs_diff(values.addr()) < count * dtype.bytes(Form::Element) {
                return Err(set.misuse(self.index, "overlaps the values to add: use `ready`"));
            }
        }
        // SAFETY: an attached array fits the tensor and overlaps no other, and `replace` keeps it
        // while it is in flight. Values fit too, and are read before this returns.
        unsafe { set.engine.mark(self.index, place(&slot), mark) }
    }

    /// Returns what was attached.
    fn replace(&self, new: Option<Attached>) -> Result<Option<Attached>> {
        let set = self.set.get();
        let mut slot = set.slot(self.index)?;
        if set.engine.is_in_flight(self.index) {
            return Err(set.misuse(self.index, "is in flight: wait for it first"));
        }
        let extent = |attached: &Option<Attached>| {
            let bytes = attached.as_ref()?.array.bytes();
            (!bytes.is_empty()).then(|| (bytes.addr(), bytes.addr() + bytes.len()))
        };
        let mut extents = set.extents.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((start, end)) = extent(&new)
            && let Some((_, &(other_end, other))) =
                extents.range(..end).rfind(|(_, (_, other))| *other != self.index)
            && other_end > start
        {
            let other = &set.engine.tensors()[other].name;
            return Err(set.misuse(self.index, &format!("would share memory with {other:?}")));
        }
        if let Some((start, _)) = extent(&slot) {
            extents.remove(&start);
        }
        extents.extend(extent(&new).map(|(start, end)| (start, (end, self.index))));
        Ok(std::mem::replace(&mut slot, new))
    }
}
