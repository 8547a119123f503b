//! Named buffers that other ranks can fetch.

use std::ffi::{c_char, c_int, c_void};
use std::ptr::{self, NonNull};

use ringfold_engine::reduce::{DType, Form};

use super::arguments;
use super::boundary::{invalid, ringfold_group, with_group};
use super::constants::{ringfold_dtype, ringfold_status};

/// Makes a copy of `buffer` this rank's latest under `name`, and gives its version, from 1, unless
/// `version` is null. No other rank takes part.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_publish(
    group: *mut ringfold_group,
    name: *const c_char,
    buffer: *const c_void,
    count: usize,
    dtype: ringfold_dtype,
    version: *mut u64,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            let name = arguments::name(name).map_err(invalid)?;
            let (dtype, bytes) = bytes(buffer.cast_mut(), count, dtype).map_err(invalid)?;
            let published = group.engine.publish(name, dtype, bytes)?;
            if !version.is_null() {
                version.write(published);
            }
            Ok(())
        })
    }
}

/// Withdraws what this rank has published under `name`, if there is anything.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_unpublish(
    group: *mut ringfold_group,
    name: *const c_char,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            group.unpublish(arguments::name(name).map_err(invalid)?);
            Ok(())
        })
    }
}

/// Copies one whole version, the latest, of what `peer` has published under `name`, and gives its
/// number; or gives 0 if there is nothing. The peer takes no part. Another type or count is an error
/// that breaks nothing.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ringfold_fetch(
    group: *mut ringfold_group,
    peer: c_int,
    name: *const c_char,
    buffer: *mut c_void,
    count: usize,
    dtype: ringfold_dtype,
    version: *mut u64,
) -> ringfold_status {
    // SAFETY: the header's conventions.
    unsafe {
        with_group(group, |group| {
            let place = arguments::place("version", version).map_err(invalid)?;
            let peer = arguments::rank("peer", peer).map_err(invalid)?;
            let name = arguments::name(name).map_err(invalid)?;
            let (dtype, bytes) = bytes(buffer, count, dtype).map_err(invalid)?;
            place.write(group.engine.fetch(peer, name, dtype, bytes)?.unwrap_or(0));
            Ok(())
        })
    }
}

/// The bytes of a buffer, as a pointer that is not null.
fn bytes(
    start: *mut c_void,
    count: usize,
    dtype: ringfold_dtype,
) -> Result<(DType, *mut [u8]), String> {
    let dtype = arguments::dtype(dtype)?;
    let bytes = count.saturating_mul(dtype.bytes(Form::Element));
    if bytes > isize::MAX as usize || (bytes > 0 && start.is_null()) {
        return Err(format!("a buffer of {count} {dtype} is too long, or a null pointer"));
    }
    let start = NonNull::new(start.cast()).unwrap_or(NonNull::dangling());
    Ok((dtype, ptr::slice_from_raw_parts_mut(start.as_ptr(), bytes)))
}
