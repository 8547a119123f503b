//! The `Group` class. Each file adds some of its methods.

#![allow(unsafe_code, clippy::too_many_arguments)]

mod collectives;
mod core;
mod counters;
mod device;
mod elastic;
pub(crate) mod init;
mod objects;
mod peer_store;
mod raw;
mod subgroup;

use std::convert::Infallible;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use ringfold_engine::reduce::DType;
use ringfold_engine::{Result, Transport};

use self::core::Core;
pub(crate) use self::counters::Counters;
pub(crate) use self::elastic::Change;
use crate::arguments::{self, Given, Location, Object};
use crate::array::Array;
use crate::buffer::Buffer;
use crate::call::Call;
use crate::error::Refusal;
use crate::hold;
use crate::request::Request;
use crate::wait::{discard, released};

/// This rank's handle on a group of ranks, from `init`, `split` or `subgroup`.
///
/// An array is anything with the buffer protocol or DLPack, and counts as its elements in C order.
/// Calls on arrays take a `timeout`, in place of the group's. With `wait=False` they return a
/// `Request` at once. Collectives run in the order in which they were made.
///
/// A call on CUDA arrays comes after the work on its `stream`, which is the default one unless it is
/// given, and later work there sees its result.
///
/// A collective that fails or is refused breaks the group: its output is undefined, and every later
/// call fails until `recover`. Threads take turns at a group. In a forked child its calls fail.
#[pyclass(frozen, weakref, module = "ringfold")]
pub(crate) struct Group {
    core: ManuallyDrop<Arc<Core>>,
    /// A subgroup works only while the whole group lives.
    _parent: Option<Py<Self>>,
}

/// The way from this rank to another.
#[pyclass(frozen, get_all, module = "ringfold")]
pub(crate) struct Path {
    /// "shm", "rdma" or "tcp". None until a call has shown whether RDMA works between the two.
    transport: Option<&'static str>,
    /// Why no better transport is used. It is for people to read.
    reason: String,
}

#[pymethods]
impl Group {
    /// This rank, from 0.
    #[getter]
    fn rank(&self) -> usize {
        self.core.place.rank()
    }

    /// The number of ranks.
    #[getter]
    fn size(&self) -> usize {
        self.core.place.size()
    }

    /// This rank's place among the ranks of its host.
    #[getter]
    fn local_rank(&self) -> usize {
        self.core.place.local_rank()
    }

    /// The number of ranks on this host.
    #[getter]
    fn local_size(&self) -> usize {
        self.core.place.local_size()
    }

    /// Counts the group's memberships, from 1.
    #[getter]
    fn epoch(&self) -> u64 {
        self.core.place.epoch()
    }

    /// A `Buffer` of zeroes. When all ranks of a host pass such memory, or parts of it, an allreduce
    /// copies nothing. `dtype` is a name, or a framework's own type. No other rank takes part.
    ///
    /// With `device` as "cuda" or "cuda:N", it is on this rank's GPU, which is the first that it uses.
    #[pyo3(signature = (shape, dtype=None, *, device=None))]
    #[pyo3(text_signature = "($self, shape, dtype='float32', *, device=None)")]
    fn alloc(
        &self,
        py: Python<'_>,
        shape: Object,
        dtype: Given,
        device: Given,
    ) -> PyResult<Buffer> {
        let shape = arguments::shape(shape).map_err(|refusal| refusal.raise(py))?;
        let dtype = dtype.map_or(Ok(DType::F32), arguments::dtype).map_err(|it| it.raise(py))?;
        match arguments::device(device).map_err(|refusal| refusal.raise(py))? {
            Location::Host => released(py, || Buffer::zeroed(&shape, dtype)),
            Location::Gpu(ordinal) => Buffer::zeroed_on_gpu(py, &shape, dtype, |bytes| {
                hold::sweep(py);
                self.with(py, |engine| Ok((engine.gpu(ordinal)?, engine.allocate(bytes, None)?)))
            }),
        }
    }

    /// Makes allreduce follow the tree in which `parents[i]` is the parent of rank i, and the root is
    /// its own. An empty list goes back to the automatic choice, as does a change of membership.
    /// Every rank gives the same list. If they do not, all get an error that breaks nothing.
    fn set_tree(&self, py: Python<'_>, parents: Object) -> PyResult<()> {
        let parents = self.accept(py, arguments::naturals("parents", parents))?;
        self.with(py, |engine| engine.set_tree(&parents))
    }

    /// What carries data to `peer`, and why. None unless that is another rank.
    fn path(&self, py: Python<'_>, peer: i64) -> PyResult<Option<Path>> {
        let path =
            self.with(py, |engine| Ok(peer.try_into().ok().and_then(|it| engine.path(it))))?;
        let name = |transport| match transport {
            Transport::Shm => "shm",
            Transport::Rdma => "rdma",
            _ => "tcp",
        };
        Ok(path.map(|it| Path { transport: it.transport().map(name), reason: it.reason().into() }))
    }

    /// Fails the call in progress and every later one, on all ranks, until they `recover`. Any
    /// thread or signal handler may call it, and it never blocks.
    fn abort(&self) {
        self.core.abort.abort();
    }

    /// Leaves the group, without waiting for the other ranks. Calls that are in flight fail. The end
    /// of a `with` block does the same, and so does dropping the group.
    fn close(&self, py: Python<'_>) -> PyResult<()> {
        released(py, || {
            self.core.close();
            Ok(())
        })
        .inspect(|()| hold::sweep(py))
    }

    fn __enter__(this: Py<Self>) -> Py<Self> {
        this
    }

    #[pyo3(signature = (*_exception))]
    fn __exit__(&self, py: Python<'_>, _exception: &Bound<'_, PyTuple>) -> PyResult<()> {
        self.close(py)
    }

    fn __repr__(&self) -> String {
        format!("<ringfold.Group: rank {} of {}, epoch {}>", self.rank(), self.size(), self.epoch())
    }
}

#[pymethods]
impl Path {
    fn __repr__(&self) -> String {
        format!("<ringfold.Path: {} ({})>", self.transport.unwrap_or("undecided"), self.reason)
    }
}

impl Group {
    fn new(engine: ringfold_engine::Group, parent: Option<Py<Self>>) -> Self {
        Self { core: ManuallyDrop::new(Arc::new(Core::new(engine))), _parent: parent }
    }

    /// Uses the engine, with the GIL released.
    #[inline]
    pub(crate) fn with<T: Send>(
        &self,
        py: Python<'_>,
        work: impl FnOnce(&mut ringfold_engine::Group) -> Result<T> + Send,
    ) -> PyResult<T> {
        released(py, || self.core.with(work))
    }

    /// Passes on the arguments of a collective. If they were refused, the other ranks are told.
    #[inline]
    fn accept<T>(&self, py: Python<'_>, arguments: Result<T, Refusal>) -> PyResult<T> {
        arguments.map_err(|refusal| self.refuse(py, refusal))
    }

    #[cold]
    fn refuse(&self, py: Python<'_>, refusal: Refusal) -> PyErr {
        let reason = refusal.reason.clone();
        let Err(error) = self.with(py, |engine| Err::<Infallible, _>(engine.refuse(reason)));
        refusal.explain(py, error)
    }

    /// Runs a call, or starts it.
    #[inline]
    fn make(
        this: &Bound<'_, Self>,
        wait: bool,
        describe: impl FnOnce() -> Result<Call, Refusal>,
    ) -> PyResult<Py<PyAny>> {
        let (py, group) = (this.py(), this.get());
        let call = group.accept(py, describe())?;
        if let Some(stream) = call.stream {
            return Self::make_on_gpu(this, wait, call, stream);
        } else if wait {
            let call = &call;
            group.with(py, move |engine| {
                call.arrays.iter().for_each(Array::load);
                // SAFETY: the call keeps its memory, and outlives this.
                unsafe { engine.run(&call.errand) }?;
                call.arrays.iter().for_each(Array::store);
                Ok(())
            })?;
            return call.reply.value(py);
        }
        // Not a result, which a signal's exception would replace while the call went on.
        let mut started = None;
        let outcome = group.with(py, |engine| {
            let call = &call;
            call.arrays.iter().for_each(Array::load);
            // SAFETY: the request keeps the call's memory until that has ended.
            started = Some(unsafe { engine.start(&call.errand) }?);
            Ok(())
        });
        let request = started.map(|engine| Request::new(engine, call, this.clone().unbind()));
        outcome.and_then(|()| request.into_py_any(py))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // SAFETY: not used again.
        discard(unsafe { ManuallyDrop::take(&mut self.core) });
        Python::attach(hold::sweep);
    }
}
