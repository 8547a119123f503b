//! Growing, shrinking, and going on after a loss.

use std::sync::Arc;
use std::time::Duration;

use pyo3::prelude::*;
use ringfold_engine::{Part, Result};

use super::Group;
use crate::arguments::{self, Given, Object};
use crate::array::{Access, Array};
use crate::cuda::{self, Stream};
use crate::wait::{ABORT_PATIENCE, aside, released};

/// What a call did to the membership.
#[pyclass(frozen, get_all, eq, module = "ringfold")]
#[derive(PartialEq)]
pub(crate) struct Change {
    /// The group's epoch after the call.
    epoch: u64,
    /// Whether that is a new one. If so, ranks may have moved, and state should be synchronised.
    changed: bool,
    /// Whether this rank is no longer in the group.
    detached: bool,
}

#[pymethods]
impl Change {
    fn __repr__(&self) -> String {
        let [changed, detached] =
            [self.changed, self.detached].map(|flag| if flag { "True" } else { "False" });
        format!("Change(epoch={}, changed={changed}, detached={detached})", self.epoch)
    }
}

impl From<ringfold_engine::Change> for Change {
    fn from(change: ringfold_engine::Change) -> Self {
        Self { epoch: change.epoch, changed: change.changed, detached: change.detached }
    }
}

#[pymethods]
impl Group {
    /// Whether a change has taken this rank out of the group. Its calls then fail, and its rank, size
    /// and epoch stay as they were.
    #[getter]
    fn is_detached(&self) -> bool {
        self.core.place.is_detached()
    }

    /// Asks for a size, and returns at once. Any one rank may, and the last request wins. Newcomers
    /// start and connect while the group goes on, and an `update` admits them.
    fn propose(&self, py: Python<'_>, size: Object) -> PyResult<()> {
        let size = arguments::natural("size", size).map_err(|refusal| refusal.raise(py))?;
        self.with(py, |engine| engine.propose(size))
    }

    /// Applies whatever change is ready. Every rank calls it, typically once a step. With nothing to
    /// do, it costs about as much as a barrier.
    fn update(&self, py: Python<'_>) -> PyResult<Change> {
        released(py, || self.core.changing(ringfold_engine::Group::update)).map(Change::from)
    }

    /// Whether this rank has heard of a change that `update` would apply. No other rank takes part.
    fn _is_change_due(&self, py: Python<'_>) -> PyResult<bool> {
        self.with(py, |engine| Ok(engine.is_change_due()))
    }

    /// The least and the greatest size that the job may have, unless it is a process by itself.
    fn _size_range(&self, py: Python<'_>) -> PyResult<Option<(usize, usize)>> {
        self.with(py, |engine| Ok(engine.size_range()))
    }

    /// Proposes a size, waits until it can be had, and applies it. Every rank calls it, with the same
    /// size. If that is refused, or the newcomers do not come, the group works on as before.
    fn resize(&self, py: Python<'_>, size: Object) -> PyResult<Change> {
        let size = self.accept(py, arguments::natural("size", size))?;
        self.change(py, ABORT_PATIENCE, move |engine| engine.resize(size)).map(Change::from)
    }

    /// Mends a broken group. Every survivor calls it, and all get one new view, which lacks only the
    /// dead and the silent. Below the job's least size, it waits for newcomers.
    fn recover(&self, py: Python<'_>) -> PyResult<Change> {
        self.change(py, ABORT_PATIENCE, ringfold_engine::Group::recover).map(Change::from)
    }

    /// Gives every rank the `arrays` of the rank with the most `progress`; of equals, the lowest. A
    /// newcomer is no candidate until it has been through this once. Returns that rank's progress,
    /// and a `Change`: if a member is lost meanwhile, the call recovers and starts again.
    #[pyo3(signature = (progress, arrays, *, stream=None))]
    fn sync_state(
        &self,
        py: Python<'_>,
        progress: Object,
        arrays: Object,
        stream: Given,
    ) -> PyResult<(u64, Change)> {
        let mut progress = self.accept(py, arguments::natural("progress", progress))? as u64;
        let stream = self.accept(py, Stream::read(stream))?;
        let arrays = Array::list("arrays", arrays, Access::Update, stream);
        let arrays = Arc::new(self.accept(py, arrays)?);
        self.accept(py, cuda::catch_up(py, &arrays, stream))?;
        // Ours is the last reference, so the arrays are let go with the GIL held.
        let lent = Arc::clone(&arrays);
        // Even after a signal we wait for the end, as nothing may be written once we have raised.
        self.change(py, Duration::MAX, move |engine| {
            let part =
                |it: &Array| Part { data: it.span.data, count: it.span.count, dtype: it.dtype };
            let state: Vec<_> = lent.iter().map(part).collect();
            lent.iter().for_each(Array::load);
            // SAFETY: the arrays can be written, and are kept until this returns.
            let change = unsafe { engine.sync_state(&mut progress, &state) }?;
            lent.iter().for_each(Array::store);
            Ok((progress, change.into()))
        })
    }
}

impl Group {
    /// For the calls that may wait for the coordinator.
    fn change<T: Send + 'static>(
        &self,
        py: Python<'_>,
        patience: Duration,
        work: impl FnOnce(&mut ringfold_engine::Group) -> Result<T> + Send + 'static,
    ) -> PyResult<T> {
        let core = Arc::clone(&self.core);
        aside(py, move || core.changing(work), || self.abort(), patience)
    }
}
