//! The time in which the supervisor has run, so that a run survives being suspended as a whole.

use std::cell::Cell;
use std::time::{Duration, Instant};

/// The supervisor looks every few milliseconds. No longer gap than this is counted.
const GAP_MAX: Duration = Duration::from_millis(250);

thread_local! {
    static LAST: Cell<(Instant, Duration)> = Cell::new((Instant::now(), Duration::ZERO));
}

pub(crate) fn now() -> Duration {
    let (looked, total) = LAST.get();
    let instant = Instant::now();
    let total = total + (instant - looked).min(GAP_MAX);
    LAST.set((instant, total));
    total
}
