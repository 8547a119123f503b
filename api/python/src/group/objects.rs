//! Collectives on pickles. Each is two calls: one for the lengths, and one for the bytes.

use std::time::Duration;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use ringfold_engine::reduce::DType;
use ringfold_engine::{Collective, Errand, Result, Span};

use super::Group;
use crate::arguments::{self, Given, Object};
use crate::error::Refusal;

#[pymethods]
impl Group {
    /// Returns the root's `value`, which must be picklable. That of the others is ignored.
    ///
    /// Unpickling can run any code, so this trusts the root as you trust the program.
    #[pyo3(signature = (value, root=None, *, timeout=None))]
    #[pyo3(text_signature = "($self, value, root=0, *, timeout=None)")]
    fn broadcast_object<'py>(
        &self,
        value: Object<'_, 'py>,
        root: Given,
        timeout: Given,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = value.py();
        let root = self.accept(py, arguments::root(root))?;
        let timeout = self.accept(py, arguments::timeout(timeout))?;
        let is_root = root == self.rank();
        let mut bytes = if is_root { self.accept(py, pickle(value))? } else { Vec::new() };
        self.with(py, |engine| {
            let (kind, mut length) = (Collective::Broadcast(root), [bytes.len()]);
            run(engine, kind, &mut length, Vec::new(), timeout)?;
            grow(engine, &mut bytes, length[0])?;
            run(engine, kind, &mut bytes, Vec::new(), timeout)
        })?;
        if is_root { Ok(value.clone()) } else { unpickle(py, &bytes) }
    }

    /// Returns a list of all ranks' values, which must be picklable.
    ///
    /// Unpickling can run any code, so this trusts the other ranks as you trust the program.
    #[pyo3(signature = (value, *, timeout=None))]
    fn all_gather_object<'py>(
        &self,
        value: Object<'_, 'py>,
        timeout: Given,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let py = value.py();
        let timeout = self.accept(py, arguments::timeout(timeout))?;
        let (own, mut bytes) = (self.accept(py, pickle(value))?, Vec::new());
        let lengths = self.with(py, |engine| {
            let (kind, rank) = (Collective::AllGather, engine.rank());
            let mut lengths = vec![own.len(); engine.size()];
            run(engine, kind, &mut lengths, vec![1; engine.size()], timeout)?;
            grow(engine, &mut bytes, lengths.iter().copied().fold(0, usize::saturating_add))?;
            bytes[lengths[..rank].iter().sum()..][..own.len()].copy_from_slice(&own);
            run(engine, kind, &mut bytes, lengths.clone(), timeout).map(|()| lengths)
        })?;
        let mut rest = &bytes[..];
        lengths.iter().map(|&n| unpickle(py, rest.split_off(..n).unwrap_or_default())).collect()
    }
}

fn pickle(value: Object) -> Result<Vec<u8>, Refusal> {
    let dump = || -> PyResult<_> {
        let pickle = value.py().import("pickle")?.call_method1("dumps", (value,))?;
        Ok(pickle.cast::<PyBytes>()?.as_bytes().to_vec())
    };
    dump().map_err(|cause| Refusal::because("the value cannot be pickled", cause))
}

fn unpickle<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyAny>> {
    py.import("pickle")?.call_method1("loads", (PyBytes::new(py, bytes),))
}

fn grow(engine: &mut ringfold_engine::Group, bytes: &mut Vec<u8>, length: usize) -> Result<()> {
    bytes
        .try_reserve_exact(length.saturating_sub(bytes.len()))
        .map_err(|_| engine.refuse(format!("there is no memory for {length} bytes of pickles")))?;
    bytes.resize(length, 0);
    Ok(())
}

trait Integer {
    const DTYPE: DType;
}

impl Integer for u8 {
    const DTYPE: DType = DType::U8;
}

impl Integer for usize {
    const DTYPE: DType = DType::U64;
}

/// In place. With `parts`, the input is this rank's own.
fn run<T: Integer>(
    engine: &mut ringfold_engine::Group,
    collective: Collective,
    data: &mut [T],
    parts: Vec<usize>,
    timeout: Option<Duration>,
) -> Result<()> {
    let (start, rank) = (data.as_mut_ptr(), engine.rank());
    let output = Span { data: start.cast(), count: data.len() };
    let input = parts.get(rank).map_or(output, |&count| Span {
        data: start.wrapping_add(parts[..rank].iter().sum()).cast(),
        count,
    });
    let errand = Errand::new(collective, T::DTYPE, input, output);
    // SAFETY: both spans lie in `data`, as the parts add up to its length. Any bytes are integers.
    unsafe { engine.run(&Errand { output_parts: parts, timeout, ..errand }) }
}
