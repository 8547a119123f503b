//! Lets a language's runtime end a wait, as Python must on Ctrl-C. We install no signal handler.

use std::sync::OnceLock;
use std::time::Duration;

use super::Lane;

/// A signal ends most sleeps at once, but it may go to another thread.
const INTERVAL: Duration = Duration::from_millis(100);

/// A check may have to wait for the runtime's lock, so a call that is soon over makes none.
pub(super) const GRACE: Duration = Duration::from_millis(50);

static CHECK: OnceLock<fn() -> bool> = OnceLock::new();

/// From now on, a thread that sleeps in a call runs `check` at least ten times a second. If that
/// returns true, the call is aborted. It runs with the call's lane held, so whatever it waits for
/// must never be held by a thread that is calling us.
pub fn interrupt_with(check: fn() -> bool) {
    let _ = CHECK.set(check);
}

/// For how long a thread may sleep, that would otherwise sleep for this long.
pub(super) fn limit(sleep: Duration) -> Duration {
    if CHECK.get().is_some() { sleep.min(INTERVAL) } else { sleep }
}

pub(super) fn is_due() -> bool {
    CHECK.get().is_some_and(|check| check())
}

pub(super) fn check(lane: &Lane) {
    if is_due() {
        lane.alarm.abort();
    }
}
