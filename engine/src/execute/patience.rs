//! How a blocked call passes the time: it spins, then yields, then sleeps.

use std::time::{Duration, Instant};

/// Looks at the link between two looks at the clock.
const SPINS_PER_LOOK: u32 = 32;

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

pub(crate) enum Pause {
    /// The pause is over: try again.
    Brief,
    /// Nothing has moved for a while: sleep. The call has been waiting, on and off, for so long.
    Sleep(Duration),
}

/// The state of one call's waiting. A call that waits only a moment never reads the clock.
pub(crate) struct Patience {
    pace: Pace,
    spins: u32,
    /// Since when nothing has moved.
    stalled: Option<Instant>,
    /// When the call first had to wait in earnest.
    began: Option<Instant>,
}

impl Patience {
    #[inline]
    pub(crate) fn new(pace: Pace) -> Self {
        Self { pace, spins: 0, stalled: None, began: None }
    }

    /// The call has got further.
    #[inline]
    pub(crate) fn renew(&mut self) {
        (self.spins, self.stalled) = (0, None);
    }

    #[inline]
    pub(crate) fn pause(&mut self) -> Pause {
        if self.pace == Pace::Alone && self.spins < SPINS_PER_LOOK {
            self.spins += 1;
            std::hint::spin_loop();
            return Pause::Brief;
        }
        self.pause_by_the_clock()
    }

    fn pause_by_the_clock(&mut self) -> Pause {
        let (now, (spin, stay)) = (Instant::now(), self.pace.limits());
        let began = *self.began.get_or_insert(now);
        match now - *self.stalled.get_or_insert(now) {
            waited if waited < spin => self.spins = 0,
            waited if waited < stay => std::thread::yield_now(),
            _ => return Pause::Sleep(now - began),
        }
        Pause::Brief
    }
}
