//! `src/shm/sync.rs`, in loom's terms.

use std::sync::atomic::Ordering::{self, Relaxed};
use std::time::Duration;

pub(crate) use loom::cell::UnsafeCell;
pub(crate) use loom::sync::atomic::{AtomicU32, AtomicU64, fence};
use loom::sync::{Condvar, Mutex};

#[derive(Default)]
pub(crate) struct Futex {
    pub(crate) word: Word,
    /// The kernel's lock, under which it compares the word and queues the sleeper.
    bucket: Mutex<()>,
    sleepers: Condvar,
}

impl Futex {
    /// Never times out, so that a lost wake-up is a deadlock.
    pub(crate) fn wait(&self, expected: u32, _timeout: Duration) {
        let bucket = self.bucket.lock().unwrap();
        if self.word.load(Relaxed) == expected {
            drop(self.sleepers.wait(bucket));
        }
    }

    pub(crate) fn wake(&self) {
        let _bucket = self.bucket.lock().unwrap();
        self.sleepers.notify_one();
    }
}

/// Loom leaves a store unordered against another thread's swap, though a swap directly follows the
/// store that it read. A ringer could then see its own old swap for ever, so stores swap too.
#[derive(Default)]
pub(crate) struct Word(AtomicU32);

impl Word {
    pub(crate) fn load(&self, order: Ordering) -> u32 {
        self.0.load(order)
    }

    pub(crate) fn store(&self, value: u32, order: Ordering) {
        self.0.swap(value, order);
    }

    pub(crate) fn swap(&self, value: u32, order: Ordering) -> u32 {
        self.0.swap(value, order)
    }
}
