//! Background threads that keep out of the program's way.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::thread::{Builder, JoinHandle};

use crate::{Error, Result};

/// Starts a thread with every signal blocked, so that the program's signals go to its own threads.
pub(crate) fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> Result<JoinHandle<()>> {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    // SAFETY: `sigfillset` fills `all` before it is read, and `before` is only written.
    unsafe {
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
    }
    let thread = Builder::new().name(name.into()).spawn(work);
    // SAFETY: the call above filled `before`.
    unsafe { libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut()) };
    thread.map_err(|error| Error::system("start a thread", error))
}

/// Has this thread run soon after it wakes, though another is computing on its core. It gets no
/// greater share of that core. Kernels before 6.12 ignore the request.
pub(crate) fn ask_for_short_turns() {
    const TURN_NS: u64 = 100_000;
    let bytes = size_of::<libc::sched_attr>();
    // SAFETY: zeroes are a `sched_attr`, and both calls get one of the size that they are told.
    unsafe {
        let mut attributes: libc::sched_attr = std::mem::zeroed();
        let is_known =
            libc::syscall(libc::SYS_sched_getattr, 0, &raw mut attributes, bytes, 0) == 0;
        if is_known && attributes.sched_policy == libc::SCHED_OTHER as u32 {
            attributes.sched_runtime = TURN_NS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
        }
    }
}

/// A panic is reported where it happens, and must not turn every later call into another.
#[inline]
pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
