//! Lets one thread sleep until any process has something for it.
//!
//! The sleeper arms, looks for work once more, and sleeps. A ringer publishes its work, then looks
//! at the bell. Each has a full fence between its store and its load, so at least one of them sees
//! the other's store and no wake-up is lost. Ringing for a waking thread makes no system call.
//!
//! A thread that waits for many bells and sockets at once cannot sleep on a futex. It arms its bells
//! as *polled*, and a ringer then knocks on a descriptor instead.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use super::sync::{Futex, fence};

const AWAKE: u32 = 0;
const ARMED: u32 = 1;
const POLLED: u32 = 2;

#[repr(transparent)]
pub(crate) struct Doorbell(pub(super) Futex);

impl Doorbell {
    pub(crate) fn arm(&self) {
        self.0.word.store(ARMED, Relaxed);
        fence(SeqCst);
    }

    pub(crate) fn arm_polled(&self) {
        self.0.word.store(POLLED, Relaxed);
        fence(SeqCst);
    }

    /// Whether nobody has rung or taken the bell since `arm_polled`.
    pub(crate) fn is_polled(&self) -> bool {
        self.0.word.load(Relaxed) == POLLED
    }

    pub(crate) fn disarm(&self) {
        self.0.word.store(AWAKE, Relaxed);
    }

    /// Returns at once if the bell has rung since `arm`.
    pub(crate) fn sleep(&self, timeout: Duration) {
        self.0.wait(ARMED, timeout);
    }

    /// Rings one bell, which comes with its way to knock.
    pub(crate) fn ring(&self, knock: impl FnOnce()) {
        Ringer::new().ring(self, knock);
    }
}

/// Rings several bells for the price of one fence, about the work that was published before it was made.
pub(crate) struct Ringer(());

impl Ringer {
    #[inline(always)]
    pub(crate) fn new() -> Self {
        fence(SeqCst);
        Self(())
    }

    #[inline(always)]
    pub(crate) fn ring(&self, Doorbell(futex): &Doorbell, knock: impl FnOnce()) {
        if futex.word.load(Relaxed) != AWAKE {
            match futex.word.swap(AWAKE, Relaxed) {
                ARMED => futex.wake(),
                POLLED => knock(),
                _ => {}
            }
        }
    }
}
