//! A lane's waiting, timed by the thread that drives it and read by any.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crate::membership::MemberId;
use crate::{RANKS_MAX, Rank};

/// Each reading is one word, so a reader never sees half of a change.
pub(crate) struct Stopwatch {
    origin: Instant,
    members: Vec<MemberId>,
    /// By rank in the lane: twice the nanoseconds waited. During a wait it is odd, and the time at
    /// which that began has been taken off.
    waited: Box<[AtomicU64]>,
    /// The microsecond at which the present wait began, times `RANKS_MAX`, plus its peer.
    present: AtomicU64,
}

impl Stopwatch {
    pub(super) fn new(members: Vec<MemberId>) -> Self {
        let waited = members.iter().map(|_| AtomicU64::new(0)).collect();
        Self { origin: Instant::now(), members, waited, present: AtomicU64::new(0) }
    }

    pub(crate) fn members(&self) -> &[MemberId] {
        &self.members
    }

    /// It must be stopped before it is started again.
    pub(crate) fn start(&self, peer: Rank, now: Instant) {
        let (word, now) = (&self.waited[peer], self.nanoseconds(now));
        self.present.store(now / 1000 * RANKS_MAX as u64 + peer as u64, Relaxed);
        word.store(word.load(Relaxed).wrapping_sub(2 * now) | 1, Relaxed);
    }

    pub(crate) fn stop(&self, peer: Rank, now: Instant) {
        self.waited[peer].store(2 * self.total(peer, || now), Relaxed);
    }

    /// Whom the lane is waiting for, and for how long nothing has moved.
    pub(crate) fn present(&self) -> Option<(MemberId, Duration)> {
        let word = self.present.load(Relaxed);
        let (since, peer) = (word / RANKS_MAX as u64, (word % RANKS_MAX as u64) as Rank);
        let time = self.origin.elapsed().saturating_sub(Duration::from_micros(since));
        (self.waited[peer].load(Relaxed) % 2 == 1).then(|| (self.members[peer], time))
    }

    pub(super) fn totals(&self) -> impl Iterator<Item = (MemberId, Duration)> {
        let time = |peer| Duration::from_nanos(self.total(peer, Instant::now));
        let all = self.members.iter().enumerate().map(move |(peer, &member)| (member, time(peer)));
        all.filter(|(_, time)| !time.is_zero())
    }

    /// The clock is read after the word, so that it is not behind the start of a wait.
    fn total(&self, peer: Rank, now: impl FnOnce() -> Instant) -> u64 {
        let word = self.waited[peer].load(Relaxed);
        let running = if word % 2 == 1 { self.nanoseconds(now()) } else { 0 };
        (word.cast_signed() >> 1).saturating_add_unsigned(running).max(0).cast_unsigned()
    }

    fn nanoseconds(&self, moment: Instant) -> u64 {
        moment.saturating_duration_since(self.origin).as_nanos() as u64
    }
}
