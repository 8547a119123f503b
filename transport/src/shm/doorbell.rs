//! Lets one thread sleep until any process has something for it.
//!
//! The sleeper arms, looks for work once more, and sleeps. A ringer publishes its work, then looks
//! at the bell. Each has a full fence between its store and its load, so at least one of them sees
//! the other's store and no wake-up is lost. Ringing for a waking thread makes no system call.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::sync::{Futex, fence};

const AWAKE: u32 = 0;
const ARMED: u32 = 1;

#[repr(transparent)]
pub(crate) struct Doorbell(pub(super) Futex);

impl Doorbell {
    pub(crate) fn arm(&self) {
        self.0.word.store(ARMED, Relaxed);
        fence(SeqCst);
    }

    pub(crate) fn disarm(&self) {
        self.0.word.store(AWAKE, Relaxed);
    }

    /// Returns at once if the bell has rung since `arm`.
    pub(crate) fn sleep(&self, timeout: Duration) {
        self.0.wait(ARMED, timeout);
    }

    pub(crate) fn ring(&self) {
        Self::ring_all([self]);
    }

    /// Rings several bells for the price of one fence.
    #[inline]
    pub(crate) fn ring_all<'a>(bells: impl IntoIterator<Item = &'a Self>) {
        fence(SeqCst);
        for Self(futex) in bells {
            if futex.word.load(Relaxed) == ARMED && futex.word.swap(AWAKE, Relaxed) == ARMED {
                futex.wake();
            }
        }
    }
}
