//! The calls on arrays.

use pyo3::prelude::*;
use ringfold_engine::Collective::{
    AllGather, AllToAll, Allreduce, AllreduceList, Barrier, Broadcast, Gather, Receive, Reduce,
    ReduceScatter, Scatter, Send,
};

use super::Group;
use crate::arguments::{self as read, Given, Object};
use crate::array::Access;
use crate::call::Call;

type This<'a, 'py> = &'a Bound<'py, Group>;
type Outcome = PyResult<Py<PyAny>>;

#[pymethods]
impl Group {
    /// Replaces each element by its reduction over all ranks, or puts that in `out`. Every rank gets
    /// the same bits. Returns the array that holds the result; for a number, the result.
    ///
    /// `op` is "sum", "avg", "prod", "min", "max", "and", "or" or "xor". `scale` multiplies a
    /// floating-point result before it is rounded.
    #[pyo3(signature = (data, *, out=None, op=None, scale=None, stream=None, timeout=None, wait=true))]
    #[pyo3(
        text_signature = "($self, data, *, out=None, op='sum', scale=1.0, stream=None, timeout=None, wait=True)"
    )]
    fn allreduce(
        this: This,
        data: Object,
        out: Given,
        op: Given,
        scale: Given,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            Call::new(Allreduce(read::op(op)?), timeout, stream)?.scale(scale)?.data(data, out)
        })
    }

    /// Copies the root's `data` over that of every other rank, and returns it. For a number, it
    /// returns the root's. The root may return before the others have it.
    #[pyo3(signature = (data, root=None, *, stream=None, timeout=None, wait=true))]
    #[pyo3(text_signature = "($self, data, root=0, *, stream=None, timeout=None, wait=True)")]
    fn broadcast(
        this: This,
        data: Object,
        root: Given,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            let root = read::root(root)?;
            let access = if root == this.get().rank() { Access::Read } else { Access::Write };
            Call::new(Broadcast(root), timeout, stream)?.in_place(data, access)
        })
    }

    /// Returns once every rank has called it.
    #[pyo3(signature = (*, timeout=None, wait=true))]
    fn barrier(this: This, timeout: Given, wait: bool) -> Outcome {
        Self::make(this, wait, || Call::new(Barrier, timeout, None))
    }

    /// One allreduce of many arrays of one type, each in place. Returns them as a list.
    #[pyo3(signature = (arrays, *, op=None, scale=None, stream=None, timeout=None, wait=true))]
    #[pyo3(
        text_signature = "($self, arrays, *, op='sum', scale=1.0, stream=None, timeout=None, wait=True)"
    )]
    fn allreduce_list(
        this: This,
        arrays: Object,
        op: Given,
        scale: Given,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            Call::new(AllreduceList(read::op(op)?), timeout, stream)?.scale(scale)?.list(arrays)
        })
    }

    /// Like `allreduce`, but only the root gets the result. The others return None.
    #[pyo3(signature = (data, root=None, *, out=None, op=None, scale=None, stream=None, timeout=None, wait=true))]
    #[pyo3(
        text_signature = "($self, data, root=0, *, out=None, op='sum', scale=1.0, stream=None, timeout=None, wait=True)"
    )]
    fn reduce(
        this: This,
        data: Object,
        root: Given,
        out: Given,
        op: Given,
        scale: Given,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            let root = read::root(root)?;
            let call = Call::new(Reduce(read::op(op)?, root), timeout, stream)?.scale(scale)?;
            match root == this.get().rank() {
                true => call.data(data, out),
                false => Ok(call.in_place(data, Access::Read)?.without_reply()),
            }
        })
    }

    /// Gives rank i, in `out`, the reduction of part i of all ranks' `data`. The parts are equal,
    /// unless `input_parts` has the number of elements in each.
    #[pyo3(signature = (data, *, out=None, input_parts=None, op=None, scale=None, stream=None, timeout=None, wait=true))]
    #[pyo3(
        text_signature = "($self, data, *, out, input_parts=None, op='sum', scale=1.0, stream=None, timeout=None, wait=True)"
    )]
    fn reduce_scatter(
        this: This,
        data: Object,
        out: Given,
        input_parts: Given,
        op: Given,
        scale: Given,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            let call = Call::new(ReduceScatter(read::op(op)?), timeout, stream)?.scale(scale)?;
            call.parts(input_parts, None)?.input(data)?.output("out", out)
        })
    }

    /// Puts the `data` of rank i in part i of every rank's `out`. The parts are equal, unless
    /// `output_parts` has the number of elements in each.
    #[pyo3(signature = (data, *, out=None, output_parts=None, stream=None, timeout=None, wait=true))]
    #[pyo3(
        text_signature = "($self, data, *, out, output_parts=None, stream=None, timeout=None, wait=True)"
    )]
    fn all_gather(
        this: This,
        data: Object,
        out: Given,
        output_parts: Given,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            Call::new(AllGather, timeout, stream)?
                .parts(None, output_parts)?
                .input(data)?
                .output("out", out)
        })
    }

    /// Puts part j of the `data` of rank i in part i of the `out` of rank j.
    #[pyo3(signature = (data, *, out=None, input_parts=None, output_parts=None, stream=None, timeout=None, wait=true))]
    #[pyo3(
        text_signature = "($self, data, *, out, input_parts=None, output_parts=None, stream=None, timeout=None, wait=True)"
    )]
    fn all_to_all(
        this: This,
        data: Object,
        out: Given,
        input_parts: Given,
        output_parts: Given,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            let call = Call::new(AllToAll, timeout, stream)?.parts(input_parts, output_parts)?;
            call.input(data)?.output("out", out)
        })
    }

    /// Puts the `data` of rank i in part i of the root's `out`. The others need none, and return None.
    #[pyo3(signature = (data, root=None, *, out=None, output_parts=None, stream=None, timeout=None, wait=true))]
    #[pyo3(
        text_signature = "($self, data, root=0, *, out=None, output_parts=None, stream=None, timeout=None, wait=True)"
    )]
    fn gather(
        this: This,
        data: Object,
        root: Given,
        out: Given,
        output_parts: Given,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            let root = read::root(root)?;
            let call = Call::new(Gather(root), timeout, stream)?.input(data)?;
            match root == this.get().rank() {
                true => call.parts(None, output_parts)?.output("out", out),
                false => Ok(call),
            }
        })
    }

    /// Puts part i of the root's `data` in the `out` of rank i. The others' `data` may be None.
    #[pyo3(signature = (data, root=None, *, out=None, input_parts=None, stream=None, timeout=None, wait=true))]
    #[pyo3(
        text_signature = "($self, data, root=0, *, out, input_parts=None, stream=None, timeout=None, wait=True)"
    )]
    fn scatter(
        this: This,
        data: Object,
        root: Given,
        out: Given,
        input_parts: Given,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            let root = read::root(root)?;
            let mut call = Call::new(Scatter(root), timeout, stream)?;
            if root == this.get().rank() {
                call = call.parts(input_parts, None)?.input(data)?;
            }
            call.output("out", out)
        })
    }

    /// Sends `data` to another rank. The nth send to a rank is for its nth receive from this one, and
    /// may wait for it.
    #[pyo3(signature = (data, peer, *, stream=None, timeout=None, wait=true))]
    fn send(
        this: This,
        data: Object,
        peer: Object,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            Call::new(Send(read::natural("peer", peer)?), timeout, stream)?.input(data)
        })
    }

    /// Fills `data` with what another rank sends, which has the same type and length, and returns it.
    #[pyo3(signature = (data, peer, *, stream=None, timeout=None, wait=true))]
    fn receive(
        this: This,
        data: Object,
        peer: Object,
        stream: Given,
        timeout: Given,
        wait: bool,
    ) -> Outcome {
        Self::make(this, wait, || {
            Call::new(Receive(read::natural("peer", peer)?), timeout, stream)?
                .output("data", Some(data))
        })
    }
}
