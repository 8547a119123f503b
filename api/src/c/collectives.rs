//! Allreduce, broadcast and barrier, and the tree that allreduce may follow.

use std::ffi::{c_int, c_void};

use ringfold_engine::{Call, Collective, RANKS_MAX};

use super::arguments;
use super::boundary::{ringfold_group, with_group};
use super::constants::{ringfold_dtype, ringfold_op, ringfold_status};
use crate::{Group, Result};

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
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            let op = arguments::op(op).map_err(|reason| group.engine.refuse(reason))?;
            call(group, Collective::Allreduce(op), input, output, count, dtype)
        })
    }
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
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            let root =
                arguments::rank("root", root).map_err(|reason| group.engine.refuse(reason))?;
            call(group, Collective::Broadcast(root), buffer, buffer, count, dtype)
        })
    }
}

/// Returns once every rank has called it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_barrier(group: *mut ringfold_group) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe { with_group(group, |group| group.barrier()) }
}

/// Makes every later allreduce go up a tree of your own, and its result come down it. `parents[i]`
/// is the parent of rank `i`, and the root is its own. `count` is the number of ranks, or 0 to go
/// back to the automatic choice. Every rank passes the same list. If they do not, or it is no tree,
/// all of them get an error, and the group works on as before.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_set_tree(
    group: *mut ringfold_group,
    parents: *const c_int,
    count: usize,
) -> ringfold_status {
    // SAFETY: the caller passes a handle, and `count` parents.
    unsafe {
        with_group(group, |group| {
            if count > RANKS_MAX || (count > 0 && parents.is_null()) {
                let reason = format!("a list of {count} parents is too long, or a null pointer");
                return Err(group.engine.refuse(reason));
            }
            let parent = |rank| parents.add(rank).read().try_into().unwrap_or(usize::MAX);
            group.set_tree(&(0..count).map(parent).collect::<Vec<_>>())
        })
    }
}

#[inline(always)]
unsafe fn call(
    group: &mut Group,
    collective: Collective,
    input: *const c_void,
    output: *mut c_void,
    count: usize,
    dtype: ringfold_dtype,
) -> Result<()> {
    let dtype = arguments::dtype(dtype).map_err(|reason| group.engine.refuse(reason))?;
    // SAFETY: the caller passes buffers of `count` elements.
    unsafe { group.engine.call(&Call::new(collective, dtype, count), input.cast(), output.cast()) }
}
