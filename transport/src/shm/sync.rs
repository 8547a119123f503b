//! The primitives under the queue, the doorbell and the board. `tests/loom.rs` compiles those
//! files against its own version of this one.

pub(super) use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::Duration;

use rustix::thread::futex;

#[repr(transparent)]
pub(super) struct UnsafeCell<T>(std::cell::UnsafeCell<T>);

impl<T> UnsafeCell<T> {
    #[inline]
    pub(super) fn with<R>(&self, read: impl FnOnce(*const T) -> R) -> R {
        read(self.0.get())
    }

    #[inline(always)]
    pub(super) fn with_mut<R>(&self, write: impl FnOnce(*mut T) -> R) -> R {
        write(self.0.get())
    }
}

/// A word that processes can sleep on.
#[repr(transparent)]
pub(super) struct Futex {
    pub(super) word: AtomicU32,
}

impl Futex {
    /// Sleeps if the word is `expected`. May return for no reason.
    pub(super) fn wait(&self, expected: u32, timeout: Duration) {
        let timeout = crate::waker::timespec(timeout);
        let _ = futex::wait(&self.word, futex::Flags::empty(), expected, Some(&timeout));
    }

    pub(super) fn wake(&self) {
        let _ = futex::wake(&self.word, futex::Flags::empty(), 1);
    }
}
