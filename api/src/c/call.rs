//! Every operation through one descriptor, blocking or in the background.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ringfold_engine::device::Stream;
use ringfold_engine::reduce::{DType, Op};
use ringfold_engine::{Collective, Errand, Request, Span};

use super::arguments;
use super::boundary::{guard, invalid, ringfold_group, with_group};
use super::constants::{RINGFOLD_SUM, ringfold_dtype, ringfold_op, ringfold_status};
use crate::{Error, Group};

/// What a `ringfold_call` does. Some buffers have a part for each rank, end to end in rank order.
pub type ringfold_operation = i32;

/// Every rank's output gets the reduction of all inputs.
pub const RINGFOLD_ALLREDUCE: ringfold_operation = 101;
/// One allreduce of all the arrays of `list`, each in place.
pub const RINGFOLD_ALLREDUCE_LIST: ringfold_operation = 102;
/// The root's output is copied over every other rank's. The input is null, or the same buffer.
pub const RINGFOLD_BROADCAST: ringfold_operation = 103;
/// Ends once every rank has made it. It needs no buffers and no type.
pub const RINGFOLD_BARRIER: ringfold_operation = 104;
/// The root's output gets the reduction of all inputs.
pub const RINGFOLD_REDUCE: ringfold_operation = 105;
/// The output of rank i gets the reduction of part i of all inputs.
pub const RINGFOLD_REDUCE_SCATTER: ringfold_operation = 106;
/// Part i of every output gets the input of rank i.
pub const RINGFOLD_ALL_GATHER: ringfold_operation = 107;
/// Part i of the output of rank j gets part j of the input of rank i.
pub const RINGFOLD_ALL_TO_ALL: ringfold_operation = 108;
/// Part i of the root's output gets the input of rank i.
pub const RINGFOLD_GATHER: ringfold_operation = 109;
/// The output of rank i gets part i of the root's input.
pub const RINGFOLD_SCATTER: ringfold_operation = 110;
/// Sends the input to the peer. The nth send to a rank is for its nth receive from this one, and may
/// wait for it.
pub const RINGFOLD_SEND: ringfold_operation = 111;
/// The output gets what the peer sends, which must have the same type and count.
pub const RINGFOLD_RECEIVE: ringfold_operation = 112;

/// One array of a list. It never grows.
#[repr(C)]
pub struct ringfold_array {
    /// Where it starts.
    pub data: *mut c_void,
    /// The number of its elements.
    pub count: usize,
}

/// An operation, with its buffers and options. Zero it, then set `struct_size`, `operation` and what
/// that needs. A buffer that this rank does not use is ignored.
#[repr(C)]
pub struct ringfold_call {
    /// `sizeof(ringfold_call)`, which lets later releases add fields.
    pub struct_size: usize,
    /// What it does.
    pub operation: ringfold_operation,
    /// The type of all its elements.
    pub dtype: ringfold_dtype,
    /// The reduction. 0 means `RINGFOLD_SUM`.
    pub op: ringfold_op,
    /// The root, or the other rank of a send or a receive.
    pub peer: c_int,
    /// It is only read, except where the output lies in it. To work in place, the two are the same
    /// buffer, or the smaller is this rank's part of the larger. An all-to-all cannot.
    pub input: *const c_void,
    /// The number of elements in the whole input.
    pub input_count: usize,
    /// Where the result goes.
    pub output: *mut c_void,
    /// The number of elements in the whole output.
    pub output_count: usize,
    /// The count of each rank's part of the input: in a reduce-scatter, in an all-to-all, or at the
    /// root of a scatter. If null, the parts are equal.
    pub input_parts: *const usize,
    /// The count of each rank's part of the output: in an all-gather, in an all-to-all, or at the
    /// root of a gather. If null, the parts are equal.
    pub output_parts: *const usize,
    /// The length of each of those two lists that is not null: the number of ranks.
    pub parts_count: usize,
    /// The arrays of `RINGFOLD_ALLREDUCE_LIST`.
    pub list: *const ringfold_array,
    /// How many there are.
    pub list_count: usize,
    /// Multiplies the result of a floating-point reduction: after an average's division, and before
    /// f16 and bf16 are rounded. 0 means 1.
    pub scale: f64,
    /// For buffers on a GPU: a `cudaStream_t`, or null for the default one. The call comes after the
    /// work on it, and later work there sees the result. A call that fails lets the stream go on.
    pub stream: *mut c_void,
    /// How long the call may wait for the other ranks. 0 means the group's timeout.
    pub timeout_ms: u64,
}

/// A call that has been started.
pub struct ringfold_request(Request);

/// Starts a call, and returns at once. Its buffers are ringfold's until the request has ended;
/// `call` and its lists are not kept. If `request` is null, this returns when the call has ended.
///
/// A group's collectives run in the order in which they were made, started or not. The first one on
/// device memory of each epoch waits for the other ranks, to set up.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_start(
    group: *mut ringfold_group,
    call: *const ringfold_call,
    request: *mut *mut ringfold_request,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            let finished = if request.is_null() { hasten(group, call) } else { None };
            match finished {
                Some(true) => Ok(()),
                _ => start(group, call, request, finished.is_some()),
            }
        })
    }
}

/// Tries the short cut before anything is copied out of `call`, and says whether that finished it.
/// `None` if it did not try: the call has options, or its operation has a function of its own.
#[inline(always)]
unsafe fn hasten(group: &mut Group, call: *const ringfold_call) -> Option<bool> {
    // SAFETY: the header's conventions, by which every version starts with its size.
    let call = unsafe {
        let is_ours = !call.is_null() && call.cast::<usize>().read() == size_of::<ringfold_call>();
        is_ours.then(|| &*call)?
    };
    let options = call.input_parts.addr() | call.output_parts.addr() | call.stream.addr();
    if options | call.list_count != 0 || call.scale.to_bits() != 0 {
        return None;
    }
    let op = || Op::from_code(reduction(call));
    let (dtype, [input, output]) = (DType::from_code(call.dtype)?, spans(call));
    // SAFETY: the header's conventions. `start` comes next if this does not finish.
    unsafe {
        Some(match call.operation {
            RINGFOLD_REDUCE_SCATTER => {
                group.engine.hasten(Collective::ReduceScatter(op()?), dtype, input, output)
            }
            RINGFOLD_ALL_GATHER => group.engine.hasten(Collective::AllGather, dtype, input, output),
            RINGFOLD_ALL_TO_ALL => group.engine.hasten(Collective::AllToAll, dtype, input, output),
            _ => return None,
        })
    }
}

#[inline(never)]
unsafe fn start(
    group: &mut Group,
    call: *const ringfold_call,
    request: *mut *mut ringfold_request,
    was_hastened: bool,
) -> Result<(), Error> {
    // SAFETY: the header's conventions.
    unsafe {
        let errand = read_call(call, group.size()).map_err(|reason| group.engine.refuse(reason))?;
        if was_hastened {
            return group.engine.run_in_full(&errand);
        } else if request.is_null() {
            return group.engine.run(&errand);
        }
        let started = ringfold_request(group.engine.start(&errand)?);
        request.write(Box::into_raw(Box::new(started)));
    }
    Ok(())
}

#[inline(always)]
fn reduction(call: &ringfold_call) -> ringfold_op {
    if call.op == 0 { RINGFOLD_SUM } else { call.op }
}

#[inline(always)]
fn spans(call: &ringfold_call) -> [Span; 2] {
    let input = Span { data: call.input.cast_mut().cast(), count: call.input_count };
    [input, Span { data: call.output.cast(), count: call.output_count }]
}

/// Whether the call has ended, well or not. If so, or if `request` is null, `ringfold_wait` returns
/// at once. Any thread may ask, but not once that wait may have begun.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_test(request: *const ringfold_request) -> bool {
    // SAFETY: the header's conventions.
    let request = unsafe { request.as_ref() };
    let has_ended = || request.is_none_or(|request| request.0.test().is_some());
    catch_unwind(AssertUnwindSafe(has_ended)).unwrap_or(true)
}

/// Waits for the call to end, returns its status, and frees the request, even if the call has
/// failed. Each request needs this once, on any thread, before or after `ringfold_finalize`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_wait(request: *mut ringfold_request) -> ringfold_status {
    guard(|| match request.is_null() {
        true => Err(invalid("the request is a null pointer")),
        // SAFETY: it came from `ringfold_start`, and the caller gives it up.
        false => unsafe { Box::from_raw(request) }.0.wait(),
    })
}

/// # Safety
/// `call` is null or follows the header's conventions.
unsafe fn read_call(call: *const ringfold_call, size: usize) -> Result<Errand, String> {
    // SAFETY: the caller's promise.
    let call = unsafe { arguments::sized("ringfold_call", call) }?;
    let collective = collective(call)?;
    let dtype = match collective {
        Collective::Barrier => DType::U8,
        _ => arguments::dtype(call.dtype)?,
    };
    let [input, output] = spans(call);
    let input = match collective {
        Collective::Broadcast(_) if input.data.is_null() && input.count == 0 => output,
        Collective::Broadcast(_)
            if input.data == output.data && [0, output.count].contains(&input.count) =>
        {
            output
        }
        Collective::Broadcast(_) => return Err("a broadcast works in place, on its output".into()),
        _ => input,
    };
    let parts = |start: *const usize| match (start.is_null(), call.parts_count) {
        (true, _) => Ok(Vec::new()),
        (false, count) if count != size => {
            Err(format!("parts_count is {count}: set it to the number of ranks, {size}"))
        }
        // SAFETY: the caller's promise.
        (false, count) => unsafe { arguments::list("parts", start, count) }.map(Vec::from),
    };
    // SAFETY: the caller's promise.
    let list = unsafe { arguments::list("arrays", call.list, call.list_count) }?;
    let span = |array: &ringfold_array| Span { data: array.data.cast(), count: array.count };
    Ok(Errand {
        list: list.iter().map(span).collect(),
        input_parts: parts(call.input_parts)?,
        output_parts: parts(call.output_parts)?,
        scale: arguments::factor(call.scale),
        timeout: arguments::timeout(call.timeout_ms),
        // SAFETY: the header's conventions.
        stream: (!call.stream.is_null()).then(|| unsafe { Stream::from_raw(call.stream) }),
        ..Errand::new(collective, dtype, input, output)
    })
}

fn collective(call: &ringfold_call) -> Result<Collective, String> {
    let op = || arguments::op(reduction(call));
    let (root, peer) =
        (|| arguments::rank("root", call.peer), || arguments::rank("peer", call.peer));
    Ok(match call.operation {
        RINGFOLD_ALLREDUCE => Collective::Allreduce(op()?),
        RINGFOLD_ALLREDUCE_LIST => Collective::AllreduceList(op()?),
        RINGFOLD_BROADCAST => Collective::Broadcast(root()?),
        RINGFOLD_BARRIER => Collective::Barrier,
        RINGFOLD_REDUCE => Collective::Reduce(op()?, root()?),
        RINGFOLD_REDUCE_SCATTER => Collective::ReduceScatter(op()?),
        RINGFOLD_ALL_GATHER => Collective::AllGather,
        RINGFOLD_ALL_TO_ALL => Collective::AllToAll,
        RINGFOLD_GATHER => Collective::Gather(root()?),
        RINGFOLD_SCATTER => Collective::Scatter(root()?),
        RINGFOLD_SEND => Collective::Send(peer()?),
        RINGFOLD_RECEIVE => Collective::Receive(peer()?),
        other => return Err(format!("{other} is not a ringfold_operation")),
    })
}
