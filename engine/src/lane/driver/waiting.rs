//! What a blocked call does: on its own thread it backs off and sleeps, and for the runner it says
//! what it waits for. Either way, this is where it times out.

use std::time::{Duration, Instant};

use ringfold_transport::Interest;

use super::failure::Trouble;
use super::{Driver, Pulse, Wait};
use crate::Result;
use crate::execute::Backoff;
use crate::lane::{Lane, interrupt};
use crate::membership::Cause;

impl Driver {
    /// Repeats a step on this thread until it is done, and spins, yields or sleeps in between.
    #[inline]
    pub(in crate::lane) fn persist(
        &mut self,
        lane: &Lane,
        mut step: impl FnMut(&mut Self) -> Result<Pulse>,
    ) -> Result<()> {
        let (mut backoff, mut armed) = (Backoff::new(lane.pace), false);
        loop {
            let pulse = step(self);
            if let Ok(Pulse::Blocked(wait)) = pulse {
                if !backoff.pause() {
                    // The first time round only arms the doorbell, so that we look once more.
                    if std::mem::replace(&mut armed, true) {
                        self.sleep(lane, wait);
                    }
                    lane.alarm.waker().arm();
                }
                continue;
            }
            if std::mem::take(&mut armed) {
                self.disarm(lane);
            }
            match pulse? {
                Pulse::Done => return Ok(()),
                _ => backoff.reset(),
            }
        }
    }

    pub(in crate::lane) fn disarm(&mut self, lane: &Lane) {
        match &mut self.links {
            Some(links) => links.executor.channel.disarm(),
            None => lane.alarm.waker().disarm(),
        }
    }

    /// Whether what it waits for comes through shared memory.
    pub(in crate::lane) fn is_local(&self, wait: Wait) -> bool {
        matches!((wait, &self.links), (Wait::Peer(peer), Some(links)) if links.executor.channel.is_local(peer))
    }

    /// In place of sleeping, for the runner. `None` if another step may get further.
    pub(in crate::lane) fn interest(&mut self, lane: &Lane, wait: Wait) -> Option<Interest> {
        match (wait, self.deadline(lane, wait), &mut self.links) {
            (Wait::Peer(peer), until, Some(links)) => links.executor.channel.interest(peer, until),
            (_, until, _) => Some(Interest::new(lane.alarm.waker().clone(), until)),
        }
    }

    #[cold]
    fn sleep(&mut self, lane: &Lane, wait: Wait) {
        let until = self.deadline(lane, wait);
        let left = until.map_or(Duration::MAX, |at| at.saturating_duration_since(Instant::now()));
        let left = interrupt::limit(left);
        let outcome = match (wait, &mut self.links) {
            (Wait::Peer(peer), Some(links)) => links.executor.channel.sleep(peer, left),
            _ => lane.alarm.waker().doze(left),
        };
        if let (Err(error), None) = (outcome, &self.doom) {
            self.give_up(lane, Cause::Failed(format!("cannot wait: {error}")));
        }
        if self.since.is_none_or(|since| since.elapsed() > interrupt::GRACE) {
            interrupt::check(lane);
        }
    }

    /// Also notices that the call has timed out.
    fn deadline(&mut self, lane: &Lane, wait: Wait) -> Option<Instant> {
        let peer = match wait {
            Wait::Peer(peer) => peer,
            Wait::Stir(until) => return until,
        };
        let now = Instant::now();
        let deadline = self.since.get_or_insert(now).checked_add(self.timeout)?;
        if now >= deadline {
            self.report(lane, Trouble::Overdue(peer));
        }
        Some(deadline)
    }
}
