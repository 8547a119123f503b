//! Named arrays that other ranks can fetch.

use pyo3::prelude::*;

use super::Group;
use crate::arguments::{self, Object};
use crate::array::{Access, Array};

#[pymethods]
impl Group {
    /// Makes a copy of `data` this rank's latest under `name`, and returns its version, from 1.
    fn publish(&self, py: Python<'_>, name: &str, data: Object) -> PyResult<u64> {
        let data = Array::new("data", data, Access::Read).map_err(|refusal| refusal.raise(py))?;
        let data = &data;
        self.with(py, move |engine| {
            data.load();
            // SAFETY: the array keeps its memory.
            unsafe { engine.publish(name, data.dtype, data.bytes()) }
        })
    }

    /// Withdraws what this rank has published under `name`, and says whether there was anything.
    fn unpublish(&self, py: Python<'_>, name: &str) -> PyResult<bool> {
        self.with(py, |engine| Ok(engine.unpublish(name)))
    }

    /// Copies into `out` one whole version, the latest, of what `peer` has published under `name`,
    /// and returns its number, or None if there is nothing. The peer makes no call. Another type or
    /// length is an error that breaks nothing.
    #[pyo3(signature = (peer, name, *, out))]
    fn fetch(
        &self,
        py: Python<'_>,
        peer: Object,
        name: &str,
        out: Object,
    ) -> PyResult<Option<u64>> {
        let peer = arguments::natural("peer", peer).map_err(|refusal| refusal.raise(py))?;
        let out = &Array::new("out", out, Access::Update).map_err(|refusal| refusal.raise(py))?;
        self.with(py, move |engine| {
            out.load();
            // SAFETY: the array keeps its memory, which can be written.
            let version = unsafe { engine.fetch(peer, name, out.dtype, out.bytes()) }?;
            Ok(version.inspect(|_| out.store()))
        })
    }
}
