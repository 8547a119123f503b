//! The four calls that change who is in the group.

use std::time::{Duration, Instant};

use super::Group;
use super::vote::HUGE;
use crate::membership::{Cause, Clerk, Prospect};
use crate::{Error, ErrorKind, Motion, Result};

/// While rank 0 waits for newcomers, it tells the others so at least this often.
const BULLETIN_INTERVAL: Duration = Duration::from_secs(1);
const REASON_BYTES_MAX: usize = 1024;

/// What rank 0 has to say of a resize. The other ranks vote 0.
mod bulletin {
    pub(super) const PENDING: u64 = 1;
    pub(super) const READY: u64 = 2;
    pub(super) const FAILED: u64 = 3;
    pub(super) const COORDINATOR_LOST: u64 = 4;
}

/// What a call did to the membership.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The group's epoch after the call.
    pub epoch: u64,
    /// Whether that is a new one. If so, ranks may have moved, and state should be synchronised.
    pub changed: bool,
    /// Whether this rank is no longer in the group.
    pub detached: bool,
}

impl Group {
    /// Whether this rank has heard of a change that `update` would apply. No other rank takes part.
    pub fn is_change_due(&self) -> bool {
        self.generation.is_current() && self.clerk().is_some_and(Clerk::is_due)
    }

    /// The least and the greatest size that the job may have, unless it is a process by itself.
    pub fn size_range(&self) -> Option<(usize, usize)> {
        let terms = self.clerk().filter(|_| self.generation.is_current())?.terms();
        Some((terms.size_min, terms.size_max))
    }

    /// Whether a resize has taken this rank out.
    pub fn is_detached(&self) -> bool {
        self.state.broken.as_ref().is_some_and(|error| error.kind() == ErrorKind::Detached)
    }

    /// Asks for a size, for a later `update` to apply. Any rank may, and it does not wait.
    pub fn propose(&mut self, size: usize) -> Result<()> {
        self.check_whole("propose")?;
        self.usable()?;
        self.allow(size)?;
        self.clerk().map_or(Ok(()), |clerk| clerk.request(size))
    }

    /// Applies whatever change is ready. With none, it is one small reduction.
    #[inline]
    pub fn update(&mut self) -> Result<Change> {
        self.check_whole("update")?;
        self.deliver_requests();
        let mut due = [u64::from(self.clerk().is_some_and(Clerk::is_due))];
        self.vote(Motion::Update, &mut due)?;
        if due == [0] { Ok(self.unchanged()) } else { self.apply(Motion::Update) }
    }

    /// Asks for a size, waits until it can be had, and applies it.
    pub fn resize(&mut self, size: usize) -> Result<Change> {
        self.check_whole("resize")?;
        self.deliver_requests();
        if let Some((_, sides)) = self.disagreement(Motion::Resize, &[size])? {
            let [one, other] = sides.map(|(rank, size)| match size {
                HUGE => format!("rank {rank} for one that is out of range"),
                _ => format!("rank {rank} for {size}"),
            });
            let message = format!("the ranks asked for different sizes: {one}, but {other}");
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        self.allow(size)?;
        if size == self.size() {
            self.withdraw_requests();
            // Or that could withdraw what another rank proposes next.
            self.vote(Motion::Resize, &mut [0])?;
            return Ok(self.unchanged());
        }
        let timeout = self.state.settings.timeout;
        let deadline = Instant::now() + timeout;
        let mut outcome = self.first_clerk().map_or(Ok(()), |clerk| clerk.request(size));
        loop {
            let mut news = [0];
            if let Some(clerk) = self.first_clerk() {
                let pause = deadline.min(Instant::now() + BULLETIN_INTERVAL.min(timeout / 4));
                let prospect = outcome.and_then(|()| {
                    match clerk.await_plan(self.state.lane.ledger.unfinished(), pause)? {
                        Prospect::Pending if pause == deadline => Err(clerk.shortfall(size)),
                        prospect => Ok(prospect),
                    }
                });
                news = [match &prospect {
                    Ok(Prospect::Pending) => bulletin::PENDING,
                    Ok(Prospect::Ready) => bulletin::READY,
                    Err(error) if error.kind() == ErrorKind::ResizeFailed => bulletin::FAILED,
                    Err(_) => bulletin::COORDINATOR_LOST,
                }];
                outcome = prospect.map(drop);
            }
            self.vote(Motion::Resize, &mut news)?;
            match news {
                [bulletin::PENDING] => {}
                [bulletin::READY] => match self.apply(Motion::Resize)? {
                    // A newcomer has died just now, or the store has.
                    Change { changed: false, .. } if !self.is_as_wanted()? => {}
                    change => return Ok(change),
                },
                [bulletin::FAILED] => return self.fail(ErrorKind::ResizeFailed, outcome),
                _ => return self.fail(ErrorKind::CoordinatorLost, outcome),
            }
        }
    }

    /// Moves to a new view, with every member that lives and calls this too.
    pub fn recover(&mut self) -> Result<Change> {
        self.check_whole("recover")?;
        let was_aborted = self.state.lane.alarm.forgive_abort();
        if was_aborted || self.state.broken.is_none() {
            let cause = if was_aborted { Cause::Aborted } else { self.state.reason_to_recover() };
            self.state.lane.declare(cause);
        }
        self.mend().inspect(|_| self.state.seat.count_recovery())
    }

    /// Rank 0 commits what is ready, and all go to the newest view that any of them has seen.
    #[cold]
    fn apply(&mut self, motion: Motion) -> Result<Change> {
        self.first_clerk().inspect(|clerk| clerk.commit(motion == Motion::Resize));
        let mut newest = [self.clerk().map_or(0, Clerk::newest_epoch)];
        self.vote(motion, &mut newest)?;
        if newest[0] > self.epoch() { self.follow_plan() } else { Ok(self.unchanged()) }
    }

    /// A later request may have overruled a resize, and asked for the present size.
    fn is_as_wanted(&mut self) -> Result<bool> {
        let mut wanted = [self.first_clerk().and_then(Clerk::wanted).unwrap_or(0) as u64];
        self.vote(Motion::Resize, &mut wanted)?;
        Ok(wanted == [self.size() as u64])
    }

    /// Gives every rank the reason that rank 0 has.
    fn fail(&mut self, kind: ErrorKind, outcome: Result<()>) -> Result<Change> {
        self.withdraw_requests();
        let mut reason = outcome.err().map_or(Vec::new(), |error| error.to_string().into_bytes());
        reason.resize(REASON_BYTES_MAX, 0);
        self.broadcast_bytes(&mut reason, 0)?;
        Err(Error::new(kind, String::from_utf8_lossy(&reason).trim_end_matches('\0')))
    }

    /// Before a vote, so that no request that any rank makes after it can be overtaken by ours.
    #[inline]
    fn deliver_requests(&self) {
        if let Some(clerk) = self.clerk().filter(|clerk| clerk.is_unsettled()) {
            clerk.deliver(self.state.lane.ledger.unfinished());
        }
    }

    fn withdraw_requests(&self) {
        if let Some(clerk) = self.first_clerk().filter(|clerk| clerk.request(self.size()).is_ok()) {
            clerk.settle();
        }
    }

    fn allow(&self, size: usize) -> Result<()> {
        let alone = "this process is alone, and cannot grow: start it with `ringfold run`";
        match self.clerk() {
            Some(clerk) => clerk.terms().allow(size).map_err(Error::invalid),
            None => (size == 1).then_some(()).ok_or_else(|| Error::invalid(alone)),
        }
    }

    #[inline]
    fn clerk(&self) -> Option<&Clerk> {
        self.state.tenure.as_ref().map(|tenure| &tenure.clerk)
    }

    /// That of rank 0, which alone plans changes.
    fn first_clerk(&self) -> Option<&Clerk> {
        self.clerk().filter(|_| self.rank() == 0)
    }

    #[inline]
    pub(super) fn unchanged(&self) -> Change {
        Change { epoch: self.epoch(), changed: false, detached: false }
    }
}
