//! The CUDA driver, as far as collectives need it. It is loaded only when a program uses a GPU.
//!
//! Everything runs in a device's primary context, which is the one that the CUDA runtime uses. Each
//! method makes that current for its own duration, so any thread may call it.

#![allow(unsafe_code)]

mod device;
mod kernels;
mod memory;
mod presence;
mod stream;

use std::ffi::CStr;

use cudarc::driver::sys;

pub use self::device::{Device, Residence, is_device_only, locate};
pub use self::kernels::{Kernels, Reduction, SOURCES_MAX, Segment};
pub use self::memory::{Handle, Mapping, Memory, PageLocked};
pub use self::presence::is_loaded;
pub use self::stream::{Event, OwnedStream, Queue, Stream};

/// An address that a GPU can use.
pub type Address = u64;

/// What went wrong, in words for the user.
pub type Result<T> = std::result::Result<T, String>;

/// Calls the driver, and names the function if it fails. The caller answers for its safety.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::cuda::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
use call;

fn check(function: &str, result: sys::CUresult) -> Result<()> {
    if result == sys::CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let mut text = std::ptr::null();
    // SAFETY: the driver is loaded, and gives a static string or null.
    let text = unsafe {
        sys::cuGetErrorString(result, &raw mut text);
        if text.is_null() { c"unknown error" } else { CStr::from_ptr(text) }
    };
    let function = function.trim_end_matches("_v2");
    Err(format!("{} ({result:?} in {function})", text.to_string_lossy()))
}
