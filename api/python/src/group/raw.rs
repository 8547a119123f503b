//! Calls on bare addresses, for adapters that know their framework's tensors. `_native.pyi` has the
//! terms.

use pyo3::prelude::*;
use ringfold_engine::device::OwnedStream;
use ringfold_engine::reduce::{DType, Op};
use ringfold_engine::{Collective, Span};

use super::Group;
use crate::arguments::{Given, Object, wrong};
use crate::call::{Call, Reply};
use crate::cuda::failure;
use crate::error::Refusal;
use crate::wait::released;

#[pymethods]
impl Group {
    #[pyo3(signature = (
        kind, dtype, op, root, input_address, input_count, output_address, output_count,
        input_parts=None, output_parts=None, arrays=None, scale=None, timeout=None, stream=None,
    ))]
    fn _call(
        this: &Bound<'_, Self>,
        kind: i32,
        dtype: i32,
        op: i32,
        root: i64,
        input_address: usize,
        input_count: usize,
        output_address: usize,
        output_count: usize,
        input_parts: Given,
        output_parts: Given,
        arrays: Given,
        scale: Given,
        timeout: Given,
        stream: Given,
    ) -> PyResult<Py<PyAny>> {
        let spans = [(input_address, input_count), (output_address, output_count)];
        Self::make(this, true, || {
            let call = Call::new(collective(kind, op, root)?, timeout, stream)?.scale(scale)?;
            place(call.parts(input_parts, output_parts)?, dtype, spans, arrays)
        })
    }

    #[pyo3(signature = (
        kind, dtype, op, root, input_address, input_count, output_address, output_count, keep,
        input_parts=None, output_parts=None, arrays=None, scale=None, timeout=None, stream=None,
    ))]
    fn _start(
        this: &Bound<'_, Self>,
        kind: i32,
        dtype: i32,
        op: i32,
        root: i64,
        input_address: usize,
        input_count: usize,
        output_address: usize,
        output_count: usize,
        keep: Object,
        input_parts: Given,
        output_parts: Given,
        arrays: Given,
        scale: Given,
        timeout: Given,
        stream: Given,
    ) -> PyResult<Py<PyAny>> {
        let spans = [(input_address, input_count), (output_address, output_count)];
        Self::make(this, false, || {
            let mut call = Call::new(collective(kind, op, root)?, timeout, stream)?.scale(scale)?;
            call.reply = Reply::Object(keep.clone().unbind());
            place(call.parts(input_parts, output_parts)?, dtype, spans, arrays)
        })
    }

    fn _new_stream(&self, py: Python<'_>, ordinal: usize) -> PyResult<usize> {
        let device = self.with(py, |engine| engine.gpu(Some(ordinal)))?;
        released(py, || OwnedStream::new(device).map(OwnedStream::leak).map_err(failure))
    }

    fn _use_gpu(&self, py: Python<'_>, ordinal: usize) -> PyResult<()> {
        self.with(py, |engine| engine.gpu(Some(ordinal)).map(drop))
    }

    fn _refuse(&self, py: Python<'_>, reason: String) -> PyErr {
        self.refuse(py, reason.into())
    }
}

#[inline]
fn collective(kind: i32, op: i32, root: i64) -> Result<Collective, String> {
    use Collective::*;
    let op = || Op::from_code(op.max(1)).ok_or_else(|| format!("{op} is not a ringfold_op"));
    let root = || usize::try_from(root).map_err(|_| format!("{root} is no rank"));
    Ok(match kind {
        1 => Allreduce(op()?),
        2 => AllreduceList(op()?),
        3 => Broadcast(root()?),
        4 => Barrier,
        5 => Reduce(op()?, root()?),
        6 => ReduceScatter(op()?),
        7 => AllGather,
        8 => AllToAll,
        9 => Gather(root()?),
        10 => Scatter(root()?),
        11 => Send(root()?),
        12 => Receive(root()?),
        _ => return Err(format!("{kind} is not a ringfold_operation")),
    })
}

#[inline]
fn place(
    mut call: Call,
    dtype: i32,
    spans: [(usize, usize); 2],
    arrays: Given,
) -> Result<Call, Refusal> {
    let span = |(address, count)| Span { data: address as *mut u8, count };
    let errand = &mut call.errand;
    if errand.collective != Collective::Barrier {
        errand.dtype =
            DType::from_code(dtype).ok_or_else(|| format!("{dtype} is not a ringfold_dtype"))?;
    }
    [errand.input, errand.output] = spans.map(span);
    if let Some(arrays) = arrays {
        let pairs: Vec<(usize, usize)> =
            arrays.extract().map_err(|_| wrong("arrays", arrays, "addresses with counts"))?;
        errand.list = pairs.into_iter().map(span).collect();
    }
    Ok(call)
}
