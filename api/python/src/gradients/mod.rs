//! Gradient sets: many tensors, marked in any order, and reduced in fused chunks.

#![allow(unsafe_code, clippy::too_many_arguments)]

mod gradient;

use std::collections::{BTreeMap, HashMap};
use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use pyo3::exceptions::{PyIndexError, PyKeyError};
use pyo3::prelude::*;
use pyo3::types::{PyIterator, PyList};
use ringfold_engine::reduce::Narrow;
use ringfold_engine::{Error, Result, SetOptions, TensorSpec};

pub(crate) use self::gradient::Gradient;
use crate::arguments::{self, Given, Location, Object, wrong};
use crate::array::{self, Array};
use crate::buffer;
use crate::cuda::{Site, Stream};
use crate::error::{Refusal, invalid};
use crate::group::Group;
use crate::hold::{self, Until};
use crate::wait::{discard, released};

/// Tensors that are summed over the ranks once a step, while the program is still computing.
///
/// Index it by a tensor's place or name for its `Gradient`. In a step, each is marked, in any order
/// and on any thread. The step ends with `wait`, or once each tensor has been waited for. A set
/// survives changes of membership.
#[pyclass(frozen, sequence, weakref, module = "ringfold")]
pub(crate) struct GradientSet {
    engine: ManuallyDrop<ringfold_engine::GradientSet>,
    shapes: Vec<Vec<usize>>,
    indices: HashMap<String, usize>,
    /// By tensor. Whoever passes a tensor's place to the engine holds its slot meanwhile.
    slots: Vec<Mutex<Option<Attached>>>,
    /// By its start, the end and the tensor of each attached array. Locked only with the GIL held.
    extents: Mutex<BTreeMap<usize, (usize, usize)>>,
    /// By tensor, for a set on a GPU. Each notes its tensor's last mark.
    sites: Vec<Arc<Site>>,
    _group: Py<Group>,
}

struct Attached {
    /// Shared with the marks that a GPU is yet to carry out.
    array: Arc<Array>,
    object: Py<PyAny>,
}

#[pymethods]
impl Group {
    /// Makes a `GradientSet` of tensors, each given as (name, shape, dtype), without waiting for the
    /// other ranks. All ranks make the same sets in the same order, and their first step compares
    /// them.
    ///
    /// `average` divides the sum by the number of ranks that are not idle. `prescale` multiplies each
    /// rank's gradients, and `postscale` the result. Each tensor is marked `passes` times in a step.
    /// `compression`, "bfloat16" or "float16", is how float32 crosses between hosts. `uneven` lets
    /// ranks be `idle`. `chunk_bytes` is how much is exchanged at a time. With `device` as "cuda" or
    /// "cuda:N", the tensors are on this rank's GPU.
    #[pyo3(signature = (
        tensors, *, average=false, prescale=1.0, postscale=1.0, passes=1, compression=None,
        uneven=false, chunk_bytes=None, device=None, timeout=None,
    ))]
    fn gradient_set(
        this: &Bound<'_, Self>,
        tensors: Object,
        average: bool,
        prescale: f64,
        postscale: f64,
        passes: u32,
        compression: Given,
        uneven: bool,
        chunk_bytes: Option<usize>,
        device: Given,
        timeout: Given,
    ) -> PyResult<GradientSet> {
        let py = this.py();
        let raise = |refusal: Refusal| refusal.raise(py);
        let wire = compression.map(narrow).transpose().map_err(raise)?;
        let timeout = arguments::timeout(timeout).map_err(raise)?;
        let location = arguments::device(device).map_err(raise)?;
        let options = SetOptions {
            average,
            prescale,
            postscale,
            passes,
            wire,
            uneven,
            chunk_bytes,
            timeout,
            is_on_device: matches!(location, Location::Gpu(_)),
        };
        let tensors = tensors.try_iter()?.map(|entry| tensor(&entry?).map_err(raise));
        let (tensors, shapes): (Vec<_>, Vec<_>) = tensors.collect::<PyResult<_>>()?;
        let indices = tensors.iter().map(|tensor| tensor.name.clone()).zip(0..).collect();
        let engine = this.get().with(py, |engine| {
            if let Location::Gpu(ordinal) = location {
                engine.gpu(ordinal)?;
            }
            engine.gradient_set(tensors, options)
        })?;
        let sites = shapes.iter().filter_map(|_| engine.device().map(Site::new)).collect();
        Ok(GradientSet {
            engine: ManuallyDrop::new(engine),
            slots: shapes.iter().map(|_| Mutex::default()).collect(),
            shapes,
            indices,
            extents: Mutex::default(),
            sites,
            _group: this.clone().unbind(),
        })
    }
}

fn tensor(entry: Object) -> Result<(TensorSpec, Vec<usize>), Refusal> {
    let (name, shape, dtype): (String, Bound<PyAny>, Bound<PyAny>) =
        entry.extract().map_err(|_| wrong("a tensor", entry, "(name, shape, dtype)"))?;
    let (shape, dtype) = (arguments::shape(&shape)?, arguments::dtype(&dtype)?);
    Ok((TensorSpec { name, dtype, count: buffer::count(&shape) }, shape))
}

fn narrow(compression: Object) -> Result<Narrow, Refusal> {
    match arguments::dtype(compression).map(arguments::dtype_name) {
        Ok("bfloat16") => Ok(Narrow::Bf16),
        Ok("float16") => Ok(Narrow::F16),
        _ => Err(wrong("compression", compression, "bfloat16 or float16")),
    }
}

#[pymethods]
impl GradientSet {
    fn __len__(&self) -> usize {
        self.shapes.len()
    }

    fn __iter__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyIterator>> {
        let gradient = |index| Gradient { set: this.clone().unbind(), index };
        PyList::new(this.py(), (0..this.get().__len__()).map(gradient))?.try_iter()
    }

    fn __getitem__(this: &Bound<'_, Self>, key: Object) -> PyResult<Gradient> {
        let (set, count) = (this.get(), this.get().__len__());
        let index = match key.extract::<&str>() {
            Ok(name) => {
                *set.indices.get(name).ok_or_else(|| PyKeyError::new_err(name.to_owned()))?
            }
            Err(_) => {
                let given: isize = key.extract()?;
                let index = (if given < 0 { count } else { 0 }).checked_add_signed(given);
                index.filter(|&index| index < count).ok_or_else(|| {
                    PyIndexError::new_err(format!("there is no tensor {given} in a set of {count}"))
                })?
            }
        };
        Ok(Gradient { set: this.clone().unbind(), index })
    }

    /// Waits for every tensor, and ends the step. If the step has failed, the values are undefined,
    /// and it can be run again after `recover`.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || self.engine.wait()).inspect(|()| hold::sweep(py))
    }

    /// For a rank that is out of data, in an `uneven` set. It takes part in one step with zeroes,
    /// leaves the others' result in the tensors, and returns True. Once all ranks are idle, it makes
    /// no step and returns False.
    #[pyo3(signature = (*, stream=None))]
    fn idle(&self, py: Python<'_>, stream: Given) -> PyResult<bool> {
        let stream = Stream::read(stream).map_err(|refusal| refusal.raise(py))?;
        let mut lingers = None;
        let outcome = released(py, || {
            let slots =
                (0..self.slots.len()).map(|it| self.slot(it)).collect::<Result<Vec<_>>>()?;
            let places: Vec<_> = slots.iter().map(|slot| place(slot)).collect();
            (0..slots.len()).try_for_each(|index| self.set_stream(index, stream))?;
            // SAFETY: attached arrays fit their tensors and are disjoint, and we hold their slots.
            let outcome = unsafe { self.engine.idle(&places) };
            // After a failure, the stream may still be writing the zeroes.
            if let (Err(_), Some(site)) = (&outcome, self.sites.first()) {
                let arrays = slots.iter().flat_map(|slot| slot.as_ref().map(|it| it.array.clone()));
                let event = stream.unwrap_or_default().record(site.device);
                lingers = event.ok().map(|event| (event, arrays.collect::<Vec<_>>()));
            }
            outcome
        });
        if let Some((event, arrays)) = lingers {
            hold::until(py, Until::Event(event, stream.unwrap_or_default()), arrays);
        }
        outcome
    }

    /// Fails a step that is in flight, and all later calls. Afterwards no tensor is touched. Dropping
    /// the set, with all that refers to its tensors, does the same.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || {
            self.engine.close();
            Ok(())
        })
    }
}

impl GradientSet {
    /// It never waits, so the GIL may be held.
    fn slot(&self, index: usize) -> Result<MutexGuard<'_, Option<Attached>>> {
        match self.slots[index].try_lock() {
            Ok(slot) => Ok(slot),
            Err(TryLockError::Poisoned(poisoned)) => Ok(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => Err(self.misuse(index, "is in use by another thread")),
        }
    }

    /// A stream counts for one call only, since the program may destroy it afterwards.
    fn set_stream(&self, index: usize, stream: Option<Stream>) -> Result<()> {
        if stream.is_none() && self.sites.is_empty() {
            return Ok(());
        }
        self.engine.set_stream(index, stream.unwrap_or_default().get())
    }

    #[cold]
    fn misuse(&self, index: usize, complaint: &str) -> Error {
        invalid(format!("tensor {:?} {complaint}", self.engine.tensors()[index].name))
    }
}

/// Where a tensor lives, as the engine takes it: null for the fused buffer.
fn place(slot: &Option<Attached>) -> *mut u8 {
    slot.as_ref().map_or(std::ptr::null_mut(), |attached| attached.array.span.data)
}

impl Drop for GradientSet {
    fn drop(&mut self) {
        let attached = Python::attach(|py| array::keep(py, std::mem::take(&mut self.slots)));
        // SAFETY: not used again. It comes first, so a step has ended before its arrays are let go.
        discard((unsafe { ManuallyDrop::take(&mut self.engine) }, attached));
        Python::attach(hold::sweep);
    }
}
