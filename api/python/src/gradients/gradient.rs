//! The handle of one tensor.

use std::sync::{Arc, PoisonError};

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyCapsule;
use ringfold_engine::reduce::Form;
use ringfold_engine::{Mark, Result, TensorSpec};

use super::{Attached, GradientSet, place};
use crate::arguments::{Given, Object, dtype_name};
use crate::array::dlpack::Owner;
use crate::array::{Access, Array};
use crate::buffer::Buffer;
use crate::cuda::Stream;
use crate::error::exception;
use crate::hold::{self, Until};
use crate::wait::released;

/// One tensor of a `GradientSet`. Any thread may use it.
///
/// Each pass marks it once, with `ready`, `add` or `skip`. From the last pass of a step until a wait
/// for it returns, it is in flight, and the program must leave its elements alone.
///
/// On a GPU, a mark comes after the work on its `stream`, and does not wait for that.
#[pyclass(frozen, module = "ringfold")]
pub(crate) struct Gradient {
    pub(super) set: Py<GradientSet>,
    pub(super) index: usize,
}

/// A [`Mark`], with the array whose address that has.
enum Pass {
    Ready,
    Add(Array),
    Skip,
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
        let site = set.sites.get(self.index).cloned();
        // SAFETY: a tensor's home lasts as long as the set.
        unsafe { Buffer::within(owner, home.map_err(raise)?, site, shape, dtype) }.into_py_any(py)
    }

    /// Marks the tensor as holding its gradient; with several passes, their sum so far.
    #[pyo3(signature = (*, stream=None))]
    fn ready(&self, py: Python<'_>, stream: Given) -> PyResult<()> {
        self.pass(py, Pass::Ready, Stream::read(stream).map_err(|refusal| refusal.raise(py))?)
    }

    /// Marks the tensor, after copying `values` into it; or after adding them, if an earlier pass of
    /// this step gave it a gradient.
    #[pyo3(signature = (values, *, stream=None))]
    fn add(&self, py: Python<'_>, values: Object, stream: Given) -> PyResult<()> {
        let stream = Stream::read(stream).map_err(|refusal| refusal.raise(py))?;
        self.pass(py, Pass::Add(self.fitting("values", values, Access::Read, stream)?), stream)
    }

    /// Marks the tensor as having no gradient in this pass. It still gets the other ranks' result.
    #[pyo3(signature = (*, stream=None))]
    fn skip(&self, py: Python<'_>, stream: Given) -> PyResult<()> {
        self.pass(py, Pass::Skip, Stream::read(stream).map_err(|refusal| refusal.raise(py))?)
    }

    /// Whether the result has arrived. If so, `wait` returns at once. Ask only before that wait.
    fn test(&self, py: Python<'_>) -> PyResult<bool> {
        released(py, || self.set.get().engine.test_one(self.index))
    }

    /// Waits for this tensor alone, and returns its `data`. Do so at most once a step, after its mark.
    fn wait(&self, py: Python<'_>) -> PyResult<Py<PyAny>> {
        released(py, || self.set.get().engine.wait_one(self.index))?;
        self.sweep(py);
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
        let array = Arc::new(self.fitting("array", array, Access::Update, None)?);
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

    fn fitting(
        &self,
        name: &str,
        object: Object,
        access: Access,
        stream: Option<Stream>,
    ) -> PyResult<Array> {
        let (py, &TensorSpec { dtype, count, .. }) = (object.py(), self.tensor());
        let array =
            Array::new(name, object, access, stream).map_err(|refusal| refusal.raise(py))?;
        let complaint = if (array.dtype, array.span.count) != (dtype, count) {
            let [ours, given] = [dtype, array.dtype].map(dtype_name);
            format!("holds {count} {ours}, not {} {given}", array.span.count)
        } else if access != Access::Read && array.is_staged() {
            "can live only in an array that is contiguous in C order".into()
        } else if array.gpu.is_some() == self.set.get().sites.is_empty() {
            let places = ["in host memory", "on a GPU"];
            let given = usize::from(array.gpu.is_some());
            format!("is {}, but `{name}` is {}", places[1 - given], places[given])
        } else {
            return Ok(array);
        };
        Err(exception(py, &self.set.get().misuse(self.index, &complaint)))
    }

    fn sweep(&self, py: Python<'_>) {
        if !self.set.get().sites.is_empty() {
            hold::sweep(py);
        }
    }

    /// A GPU carries out a mark later, and needs its arrays until then.
    fn pass(&self, py: Python<'_>, pass: Pass, stream: Option<Stream>) -> PyResult<()> {
        let (set, mut queued) = (self.set.get(), None);
        self.sweep(py);
        let outcome = released(py, || {
            let slot = set.slot(self.index)?;
            set.set_stream(self.index, stream)?;
            let outcome = self.mark(&slot, &pass);
            // Even one that fails may have been queued.
            if let Some(site) = set.sites.get(self.index) {
                let attached = slot.as_ref().map(|attached| Arc::clone(&attached.array));
                queued = site.note(stream.unwrap_or_default()).ok().map(|it| (it, attached));
            }
            outcome
        });
        if let Some((event, attached)) = queued
            && (attached.is_some() || matches!(pass, Pass::Add(_)))
        {
            hold::until(py, Until::Event(event, stream.unwrap_or_default()), (pass, attached));
        }
        outcome
    }

    fn mark(&self, slot: &Option<Attached>, pass: &Pass) -> Result<()> {
        let set = self.set.get();
        let mark = match pass {
            Pass::Ready => Mark::Ready,
            Pass::Skip => Mark::Skip,
            Pass::Add(values) => {
                values.load();
                Mark::Add(values.span.data)
            }
        };
        if let Mark::Add(values) = mark {
            let data =
                slot.as_ref().map_or_else(|| set.engine.home(self.index), |_| Ok(place(slot)))?;
            let TensorSpec { dtype, count, .. } = self.tensor();
            if data.addr().abs_diff(values.addr()) < count * dtype.bytes(Form::Element) {
                return Err(set.misuse(self.index, "overlaps the values to add: use `ready`"));
            }
        }
        // SAFETY: an attached array fits the tensor and overlaps no other, and `replace` keeps it
        // while it is in flight. Values fit too, and `pass` keeps them until they have been read.
        unsafe { set.engine.mark(self.index, place(slot), mark) }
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
