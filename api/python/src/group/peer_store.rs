//! Named arrays that other ranks can fetch.

use pyo3::prelude::*;

use super::Group;
use crate::arguments::{self, Given, Object};
use crate::array::{Access, Array};
use crate::cuda::{self, Stream};
use crate::error::Refusal;

#[pymethods]
impl Group {
    /// Makes a copy of `data` this rank's latest under `name`, and returns its version, from 1.
    #[pyo3(signature = (name, data, *, stream=None))]
    fn publish(&self, py: Python<'_>, name: &str, data: Object, stream: Given) -> PyResult<u64> {
        let data = &borrow("data", data, Access::Read, stream).map_err(|it| it.raise(py))?;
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
    #[pyo3(signature = (peer, name, *, out, stream=None))]
    fn fetch(
        &self,
        py: Python<'_>,
        peer: Object,
        name: &str,
        out: Object,
        stream: Given,
    ) -> PyResult<Option<u64>> {
        let peer = arguments::natural("peer", peer).map_err(|refusal| refusal.raise(py))?;
        let out = &borrow("out", out, Access::Update, stream).map_err(|it| it.raise(py))?;
        self.with(py, move |engine| {
            out.load();
            // SAFETY: the array keeps its memory, which can be written.
            let version = unsafe { engine.fetch(peer, name, out.dtype, out.bytes()) }?;
            Ok(version.inspect(|_| out.store()))
        })
    }
}

fn borrow(name: &str, object: Object, access: Access, stream: Given) -> Result<Array, Refusal> {
    let stream = Stream::read(stream)?;
    let array = Array::new(name, object, access, stream)?;
    cuda::catch_up(object.py(), std::slice::from_ref(&array), stream).map(|()| array)
}
