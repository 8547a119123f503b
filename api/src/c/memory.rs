//! Buffers that local peers can reach with no copy, and buffers on a GPU.

use std::ffi::c_void;

use ringfold_engine::{arena, device};

use super::arguments;
use super::boundary::{guard, invalid, ringfold_group, with_group};
use super::constants::ringfold_status;

/// Allocates zeroed, page-aligned memory that the ranks of this host can reach. When all of them
/// pass such buffers, or parts of them, an allreduce copies nothing.
///
/// No other rank takes part. The buffer serves every group of this process and outlives them. A
/// forked child shares it with its parent.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_alloc(
    group: *mut ringfold_group,
    bytes: usize,
    buffer: *mut *mut c_void,
) -> ringfold_status {
    guard(|| {
        if group.is_null() || buffer.is_null() {
            return Err(invalid("ringfold_alloc was given a null pointer"));
        }
        let start = crate::buffer::allocate(bytes)?;
        // SAFETY: the header's conventions.
        unsafe { buffer.write(start.as_ptr().cast()) };
        Ok(())
    })
}

/// Allocates zeroed memory on this rank's GPU. A rank keeps to the first GPU that it uses; if this is
/// that use, it takes the one that the thread has selected, or else that of `RINGFOLD_GPU`.
///
/// No other rank takes part, and the buffer outlives the group.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_alloc_device(
    group: *mut ringfold_group,
    bytes: usize,
    buffer: *mut *mut c_void,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            let place = arguments::place("buffer", buffer).map_err(invalid)?;
            let memory = group.engine.allocate(bytes, None)?;
            place.write(memory.address() as _);
            device::lend(memory);
            Ok(())
        })
    }
}

/// Frees a buffer from `ringfold_alloc` or `ringfold_alloc_device`, which no call may be using. Null
/// is ignored. Like `cudaFree`, freeing device memory waits for all the work on its GPU.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_free(buffer: *mut c_void) -> ringfold_status {
    // SAFETY: the caller is done with it.
    let free = |buffer| unsafe { arena::free(buffer) } || device::take_back(buffer).is_some();
    guard(|| match buffer.is_null() || free(buffer.cast()) {
        true => Ok(()),
        false => Err(invalid(format!(
            "{buffer:p} is not a buffer from ringfold_alloc, or was freed already"
        ))),
    })
}
