//! Reads what a C caller passes. Each function gives the reason for refusing it.

use std::ffi::{CStr, c_char, c_int};
use std::slice;
use std::time::Duration;

use ringfold_engine::reduce::{DType, Op};

use super::constants::{ringfold_dtype, ringfold_op};

/// No release will make a size-prefixed struct longer than this.
const STRUCT_BYTES_MAX: usize = 4096;

#[inline]
pub(super) fn dtype(code: ringfold_dtype) -> Result<DType, String> {
    DType::from_code(code).ok_or_else(|| format!("{code} is not a ringfold_dtype"))
}

#[inline]
pub(super) fn op(code: ringfold_op) -> Result<Op, String> {
    Op::from_code(code).ok_or_else(|| format!("{code} is not a ringfold_op"))
}

#[inline]
pub(super) fn rank(role: &str, rank: c_int) -> Result<usize, String> {
    rank.try_into().map_err(|_| format!("the {role} is {rank}, which is no rank"))
}

/// A field that was left as zeroes means one. Negative zero is a true zero.
pub(super) fn factor(given: f64) -> f64 {
    if given.to_bits() == 0 { 1.0 } else { given }
}

pub(super) fn timeout(milliseconds: u64) -> Option<Duration> {
    (milliseconds > 0).then(|| Duration::from_millis(milliseconds))
}

/// Where a result goes. It is checked before anything is done, and written only after success.
pub(super) fn place<T>(what: &str, place: *mut T) -> Result<*mut T, String> {
    match place.is_null() {
        true => Err(format!("the place for the {what} is a null pointer")),
        false => Ok(place),
    }
}

/// # Safety
/// `start` is null, or points to `count` values that outlast `'a`.
pub(super) unsafe fn list<'a, T>(
    what: &str,
    start: *const T,
    count: usize,
) -> Result<&'a [T], String> {
    match count {
        0 => Ok(&[]),
        _ if start.is_null() || count > isize::MAX as usize / size_of::<T>() => {
            Err(format!("a list of {count} {what} is too long, or a null pointer"))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(start, count) }),
    }
}

/// # Safety
/// `start` is null, or a string that ends in NUL and outlasts `'a`.
pub(super) unsafe fn name<'a>(start: *const c_char) -> Result<&'a str, String> {
    if start.is_null() {
        return Err("the name is a null pointer".into());
    }
    // SAFETY: the caller's promise.
    unsafe { CStr::from_ptr(start) }.to_str().map_err(|_| "the name is not UTF-8".into())
}

/// A struct that starts with its size. It may be that of a later release, if the rest is zeroes.
///
/// # Safety
/// `start` is null, or points to as many bytes as its first field says, which outlast `'a`.
pub(super) unsafe fn sized<'a, T>(name: &str, start: *const T) -> Result<&'a T, String> {
    if start.is_null() {
        return Err(format!("the {name} is a null pointer"));
    }
    // SAFETY: every version starts with this field.
    let bytes = unsafe { start.cast::<usize>().read() };
    if !(size_of::<T>()..=STRUCT_BYTES_MAX).contains(&bytes) {
        return Err(format!("struct_size is {bytes}: set it to sizeof({name})"));
    }
    // SAFETY: the caller's promise.
    let (known, later) = unsafe {
        (&*start, slice::from_raw_parts(start.add(1).cast::<u8>(), bytes - size_of::<T>()))
    };
    match later.iter().all(|&byte| byte == 0) {
        true => Ok(known),
        false => Err(format!("the {name} uses a field of a later release than this library")),
    }
}
