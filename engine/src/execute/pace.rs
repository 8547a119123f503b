//! How a blocked call passes the time: it spins, then yields, then sleeps.

use std::time::{Duration, Instant};

/// How freely a rank may use its core while it waits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Pace {
    /// It has a core to itself.
    Alone,
    /// Ranks outnumber cores, so the one that it waits for may need this one.
    Crowded,
    /// A CPU quota is shared by more ranks than it covers, so even yielding spends their time.
    Rationed,
}

impl Pace {
    /// How often to look at a local link, some 50 ns apart, before pausing.
    pub(crate) fn looks(self) -> u32 {
        if self == Self::Alone { 64 } else { 0 }
    }

    /// For how long to spin, and until when to yield. Waking a sleeper takes some 50 µs, which the
    /// next call of every other rank then waits for, so a rank does not go to sleep lightly.
    fn limits(self) -> (Duration, Duration) {
        let (spin, stay) = match self {
            Self::Alone => (50, 1000),
            Self::Crowded => (0, 200),
            Self::Rationed => (0, 20),
        };
        (Duration::from_micros(spin), Duration::from_micros(stay))
    }
}

/// The state of one call's waiting. A call that waits only a moment never reads the clock.
pub(crate) struct Backoff {
    pace: Pace,
    /// Since when nothing has moved.
    stalled: Option<Instant>,
}

impl Backoff {
    #[inline]
    pub(crate) fn new(pace: Pace) -> Self {
        Self { pace, stalled: None }
    }

    /// The call has got further.
    #[inline]
    pub(crate) fn reset(&mut self) {
        self.stalled = None;
    }

    /// Pauses briefly and returns true, unless nothing has moved for so long that it is time to sleep.
    pub(crate) fn pause(&mut self) -> bool {
        let (now, (spin, stay)) = (Instant::now(), self.pace.limits());
        match now - *self.stalled.get_or_insert(now) {
            waited if waited < spin => std::hint::spin_loop(),
            waited if waited < stay => std::thread::yield_now(),
            _ => return false,
        }
        true
    }
}
