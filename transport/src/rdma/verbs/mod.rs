//! Owned handles on the objects of `libibverbs`, which is opened at run time.
//!
//! A forked child shares the kernel's objects with its parent, so there a handle only forgets its
//! object, and never destroys it.

#![allow(unsafe_code)]

mod device;
mod memory;
mod queue;
#[allow(warnings, unreachable_pub, clippy::all, clippy::undocumented_unsafe_blocks)]
mod sys;

use std::io;
use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;
use std::sync::OnceLock;

pub(super) use self::device::Device;
pub(super) use self::memory::{Keys, Registration, Ring};
pub(super) use self::queue::{
    Completion, Destination, Piece, QueuePair, RECEIVES, Remote, SENDS, Write,
};
use crate::fork::Fd;

const LIBRARY_NAME: &str = "libibverbs.so.1";

/// The library stays loaded, since its providers cannot be unloaded.
pub(super) fn library() -> io::Result<&'static sys::Library> {
    static LIBRARY: OnceLock<Result<sys::Library, String>> = OnceLock::new();
    let load = || {
        // SAFETY: `sys` was generated from the header of this version of its interface.
        let library = unsafe { sys::Library::new(LIBRARY_NAME) }?;
        // SAFETY: it takes nothing. It does nothing on a kernel that copies pinned pages at a fork,
        // and fails only if the program has registered memory, and so made its own choice.
        unsafe { library.ibv_fork_init() };
        Ok(library)
    };
    let library = LIBRARY.get_or_init(|| load().map_err(|e: libloading::Error| e.to_string()));
    library.as_ref().map_err(|reason| io::Error::other(reason.clone()))
}

/// `ibv_reg_dmabuf_mr(domain, offset, bytes, address, descriptor, access)`.
type RegisterDmaBuf =
    unsafe extern "C" fn(*mut sys::ibv_pd, u64, usize, u64, RawFd, i32) -> *mut sys::ibv_mr;

/// It is not in `sys`, so that a library that lacks it still loads.
fn register_dma_buf() -> io::Result<RegisterDmaBuf> {
    library()?;
    // SAFETY: that is its type, and `library` keeps it loaded.
    let found = unsafe {
        libloading::Library::new(LIBRARY_NAME)
            .and_then(|library| library.get(b"ibv_reg_dmabuf_mr\0").map(|symbol| *symbol))
    };
    found.map_err(|_| {
        io::Error::other("libibverbs knows no dma-buf: it needs rdma-core 34 or later")
    })
}

/// For calls that return null and set `errno`.
fn created<T>(call: &str, object: *mut T) -> io::Result<NonNull<T>> {
    NonNull::new(object).ok_or_else(|| failure(call, io::Error::last_os_error()))
}

/// For calls that return an error number.
fn succeeded(call: &str, code: i32) -> io::Result<()> {
    match code {
        0 => Ok(()),
        ..0 => Err(failure(call, io::Error::last_os_error())),
        _ => Err(failure(call, io::Error::from_raw_os_error(code))),
    }
}

#[cold]
fn failure(call: &str, error: io::Error) -> io::Error {
    let limit = rustix::process::getrlimit(rustix::process::Resource::Memlock).current;
    let may_be_locking = matches!(error.raw_os_error(), Some(libc::ENOMEM | libc::EPERM));
    let hint = limit.filter(|_| may_be_locking).map_or(String::new(), |bytes| {
        format!("; locked memory is limited to {} KiB, so raise `ulimit -l`", bytes >> 10)
    });
    io::Error::new(error.kind(), format!("{call}: {error}{hint}"))
}

/// Makes a descriptor of the library's non-blocking, and has a forked child close it.
///
/// # Safety
/// It is open, and stays so until the result is disowned, which it must be.
unsafe fn adopt(raw: RawFd) -> Fd {
    // SAFETY: the caller's promise.
    let fd = Fd::open_with(|adopt| adopt(unsafe { OwnedFd::from_raw_fd(raw) }));
    rustix::io::ioctl_fionbio(&fd, true).expect("any open descriptor takes this flag");
    fd
}
