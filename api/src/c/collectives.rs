//! Allreduce, broadcast and barrier.

use std::ffi::{c_int, c_void};

use ringfold_engine::reduce::{DType, Op};
use ringfold_engine::{Call, Collective};

use super::boundary::{ringfold_group, with_group};
use super::constants::{ringfold_dtype, ringfold_op, ringfold_status};

/// Sets each element of `output` to the reduction of that element of every rank's `input`. All
/// ranks get the same bits. The two buffers are the same one, or do not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_allreduce(
    group: *mut ringfold_group,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: ringfold_dtype,
    op: ringfold_op,
) -> ringfold_status {
    let collective = Op::from_code(op)
        .map(Collective::Allreduce)
        .ok_or_else(|| format!("{op} is not a ringfold_op"));
    // SAFETY: the header's conventions.
    unsafe { call(group, collective, input, output, count, dtype) }
}

/// Copies the root's `buffer` over that of every other rank. The root's is only read, and the root
/// may return before the others have it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_broadcast(
    group: *mut ringfold_group,
    buffer: *mut c_void,
    count: usize,
    dtype: ringfold_dtype,
    root: c_int,
) -> ringfold_status {
    let collective = root
        .try_into()
        .map(Collective::Broadcast)
        .map_err(|_| format!("the root is {root}, which is no rank"));
    // SAFETY: the header's conventions.
    unsafe { call(group, collective, buffer, buffer, count, dtype) }
}

/// Returns once every rank has called it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_barrier(group: *mut ringfold_group) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_group(group, |group| group.barrier()) }
}

#[inline]
unsafe fn call(
    group: *mut ringfold_group,
    collective: Result<Collective, String>,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: ringfold_dtype,
) -> ringfold_status {
    let dtype = DType::from_code(dtype).ok_or_else(|| format!("{dtype} is not a ringfold_dtype"));
    // SAFETY: the caller passes a handle, and buffers of `count` elements.
    unsafe {
        with_group(group, |group| match (collective, dtype) {
            (Ok(collective), Ok(dtype)) => {
                group.engine.call(&Call { collective, dtype, count }, input.cast(), output.cast())
            }
            (Err(reason), _) | (_, Err(reason)) => Err(group.engine.refuse(reason)),
        })
    }
}
