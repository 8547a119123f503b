//! When to try which of a peer's addresses. There is no I/O or clock here.
//!
//! They are tried in order, each with a head start on the next, as in RFC 8305. So a dead address
//! costs that head start and no more, and a live one is not overtaken by a worse one.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use super::{Address, Closed, ConnectionId, Frame};

const HEAD_START: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_millis(200);

/// Whom to connect to, and how hard to try.
pub struct Target {
    /// What its switchboard is called. Any other that answers is refused.
    pub name: u64,
    /// Where it may be, best first.
    pub addresses: Vec<Address>,
    /// When to give up.
    pub deadline: Instant,
    /// Whether to try an address again after a failure that may pass, such as a link being down.
    pub persistent: bool,
}

enum State {
    Untried,
    Trying(ConnectionId),
    Resting(Instant),
    Out,
}

struct Candidate {
    address: Address,
    state: State,
    failure: Option<Closed>,
}

pub(super) struct Race {
    pub(super) name: u64,
    /// Frames for the winner.
    pub(super) held: Vec<Frame>,
    candidates: Vec<Candidate>,
    next_start: Instant,
    deadline: Instant,
    persistent: bool,
}

impl Race {
    pub(super) fn new(target: Target, now: Instant) -> Self {
        let Target { name, addresses, deadline, persistent } = target;
        let untried = |address| Candidate { address, state: State::Untried, failure: None };
        let candidates = addresses.into_iter().map(untried).collect();
        Self { name, held: Vec::new(), candidates, next_start: now, deadline, persistent }
    }

    /// An address to try now, under the id `attempt`.
    pub(super) fn poll_attempt(&mut self, attempt: ConnectionId, now: Instant) -> Option<Address> {
        let candidate = self.candidates.iter_mut().find(|candidate| match candidate.state {
            State::Untried => now >= self.next_start,
            State::Resting(until) => now >= until,
            _ => false,
        })?;
        if let State::Untried = std::mem::replace(&mut candidate.state, State::Trying(attempt)) {
            self.next_start = now + HEAD_START;
        }
        Some(candidate.address.clone())
    }

    pub(super) fn handle_failure(&mut self, attempt: ConnectionId, reason: Closed, now: Instant) {
        let is_it = |candidate: &&mut Candidate| candidate.attempt() == Some(attempt);
        let Some(candidate) = self.candidates.iter_mut().find(is_it) else { return };
        let retry = self.persistent && may_pass(&reason);
        candidate.state = if retry { State::Resting(now + RETRY_PAUSE) } else { State::Out };
        if candidate.failure.replace(reason).is_none() {
            self.next_start = now;
        }
    }

    /// When there is next something to do.
    pub(super) fn next_wake(&self) -> Instant {
        let due = self.candidates.iter().filter_map(|candidate| match candidate.state {
            State::Untried => Some(self.next_start),
            State::Resting(until) => Some(until),
            _ => None,
        });
        due.fold(self.deadline, Instant::min)
    }

    pub(super) fn is_lost(&self, now: Instant) -> bool {
        now >= self.deadline
            || self.candidates.iter().all(|candidate| matches!(candidate.state, State::Out))
    }

    /// Those under way.
    pub(super) fn attempts(&self) -> impl Iterator<Item = ConnectionId> {
        self.candidates.iter().filter_map(Candidate::attempt)
    }

    pub(super) fn into_failure(self) -> Closed {
        let explain = |tried: Candidate| (tried.address, tried.failure.unwrap_or(Closed::TimedOut));
        Closed::Unreached(self.candidates.into_iter().map(explain).collect())
    }
}

impl Candidate {
    fn attempt(&self) -> Option<ConnectionId> {
        if let State::Trying(attempt) = self.state { Some(attempt) } else { None }
    }
}

/// A closed port, or the wrong listener, is an answer. These are not.
fn may_pass(reason: &Closed) -> bool {
    match reason {
        Closed::ByPeer | Closed::TimedOut => true,
        Closed::Io(error) => matches!(
            error.kind(),
            ErrorKind::NetworkUnreachable
                | ErrorKind::HostUnreachable
                | ErrorKind::NetworkDown
                | ErrorKind::AddrNotAvailable
                | ErrorKind::TimedOut
                // A socket's file that is yet to be made.
                | ErrorKind::NotFound
        ),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn address(name: &str) -> Option<Address> {
        Some(Address::Unix(name.into()))
    }

    fn race(now: Instant) -> Race {
        let addresses = ["a", "b", "c"].into_iter().filter_map(address).collect();
        let deadline = now + Duration::from_secs(10);
        Race::new(Target { name: 1, addresses, deadline, persistent: true }, now)
    }

    #[test]
    fn the_next_address_starts_after_a_head_start_or_at_once_after_a_failure() {
        let now = Instant::now();
        let mut race = race(now);
        assert_eq!(race.poll_attempt(ConnectionId(1), now), address("a"));
        assert_eq!(race.poll_attempt(ConnectionId(2), now), None);
        let now = race.next_wake();
        assert_eq!(race.poll_attempt(ConnectionId(2), now), address("b"));
        race.handle_failure(ConnectionId(2), Closed::Overflow, now);
        assert_eq!(race.poll_attempt(ConnectionId(3), now), address("c"));
        assert!(race.attempts().eq([ConnectionId(1), ConnectionId(3)]));
    }

    #[test]
    fn only_a_failure_that_may_pass_is_retried_and_only_until_the_deadline() {
        let now = Instant::now();
        let mut race = race(now);
        let refused = ErrorKind::ConnectionRefused;
        for (id, kind) in (1..).zip([refused, ErrorKind::HostUnreachable, refused]) {
            race.poll_attempt(ConnectionId(id), now).unwrap();
            race.handle_failure(ConnectionId(id), Closed::Io(kind.into()), now);
        }
        assert_eq!(race.poll_attempt(ConnectionId(4), race.next_wake()), address("b"));
        assert!(!race.is_lost(now) && race.is_lost(race.next_wake()));
        assert_eq!(
            race.into_failure().to_string(),
            "unix:a: connection refused; unix:b: host unreachable; unix:c: connection refused"
        );
    }
}
