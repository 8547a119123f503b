//! What every entry point does: it keeps panics in, and keeps the error for the caller to read.

use std::cell::{RefCell, UnsafeCell};
use std::ffi::{CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicUsize};

use ringfold_engine::{Gauge, Place};

use super::constants::{RINGFOLD_INTERNAL, RINGFOLD_OK, ringfold_status, status};
use crate::{AbortHandle, Error, ErrorKind, Group, Result};

/// One rank's handle on a group.
pub struct ringfold_group {
    group: UnsafeCell<Group>,
    /// Set while a thread has `group`.
    busy: AtomicBool,
    abort: AbortHandle,
    /// An abort ends a call before it has itself returned, so `finalize` may come meanwhile.
    aborting: AtomicUsize,
    pub(super) place: Place,
    pub(super) gauge: Gauge,
}

thread_local! {
    static LAST_ERROR: RefCell<(CString, c_int)> = RefCell::new((CString::default(), -1));
}

impl ringfold_group {
    pub(super) fn new(group: Group) -> Self {
        Self {
            abort: group.abort_handle(),
            aborting: AtomicUsize::new(0),
            place: Place::of(&group.engine),
            gauge: group.engine.gauge(),
            busy: AtomicBool::new(false),
            group: UnsafeCell::new(group),
        }
    }

    pub(super) fn abort(&self) {
        self.aborting.fetch_add(1, Acquire);
        self.abort.abort();
        self.aborting.fetch_sub(1, Release);
    }

    /// Waits for the aborts that have begun, which takes two system calls each at most.
    pub(super) fn outlast_aborts(&self) {
        while !self.place.is_inherited() && self.aborting.load(Acquire) > 0 {
            std::thread::yield_now();
        }
    }

    /// Takes the group for this thread.
    #[inline]
    pub(super) fn claim(&self) -> Result<()> {
        match self.busy.swap(true, Acquire) {
            false => Ok(()),
            true => Err(invalid("another thread is in a call on this group")),
        }
    }
}

pub(super) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidArgument, message)
}

#[inline(always)]
pub(super) fn guard(action: impl FnOnce() -> Result<()>) -> ringfold_status {
    match catch_unwind(AssertUnwindSafe(action)) {
        Ok(Ok(())) => RINGFOLD_OK,
        Ok(Err(error)) => record(status(error.kind()), &error.to_string(), error.rank()),
        Err(_) => record(RINGFOLD_INTERNAL, "a bug in ringfold; standard error says where", None),
    }
}

/// # Safety
/// `handle` is null or a live handle.
#[inline(always)]
pub(super) unsafe fn with_group(
    handle: *mut ringfold_group,
    action: impl FnOnce(&mut Group) -> Result<()>,
) -> ringfold_status {
    struct Claim<'a>(&'a ringfold_group);
    impl Drop for Claim<'_> {
        fn drop(&mut self) {
            self.0.busy.store(false, Release);
        }
    }
    guard(|| {
        // SAFETY: the caller's promise.
        let handle =
            unsafe { handle.as_ref() }.ok_or_else(|| invalid("the group is a null pointer"))?;
        handle.claim()?;
        let _claim = Claim(handle);
        // SAFETY: no other thread has claimed it.
        action(unsafe { &mut *handle.group.get() })
    })
}

#[cold]
fn record(status: ringfold_status, message: &str, rank: Option<usize>) -> ringfold_status {
    let message = CString::new(message.replace('\0', " ")).unwrap_or_default();
    let _ =
        LAST_ERROR.try_with(|last| last.replace((message, rank.map_or(-1, |rank| rank as c_int))));
    status
}

/// What went wrong in this thread's last failed call. Never null. The text lasts until the thread's
/// next failed call.
#[unsafe(no_mangle)]
pub extern "C" fn ringfold_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().0.as_ptr()).unwrap_or(c"".as_ptr())
}

/// The rank at fault in this thread's last failed call, or -1 if there is none.
#[unsafe(no_mangle)]
pub extern "C" fn ringfold_last_error_rank() -> c_int {
    LAST_ERROR.try_with(|last| last.borrow().1).unwrap_or(-1)
}
