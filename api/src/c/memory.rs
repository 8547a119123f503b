//! Buffers that local peers can reach with no copy.

use std::ffi::c_void;

use ringfold_engine::arena;

use super::boundary::{guard, invalid, ringfold_group};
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

/// Frees a buffer from `ringfold_alloc`, which no call may be using. Null is ignored.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_free(buffer: *mut c_void) -> ringfold_status {
    // SAFETY: the caller is done with it.
    guard(|| match buffer.is_null() || unsafe { arena::free(buffer.cast()) } {
        true => Ok(()),
        false => Err(invalid(format!(
            "{buffer:p} is not a buffer from ringfold_alloc, or was freed already"
        ))),
    })
}
