//! Sees one call through: until it is done, or until all ranks can be told why it is not.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use ringfold_transport::{Interest, LinkError, Stop, Tag};

use super::links::Links;
use super::timer::Timer;
use super::{Lane, interrupt};
use crate::call::Signature;
use crate::execute::{self, Brief, Halt, Operation, Patience, Progress, Work};
use crate::membership::{Cause, Fault, Plea};
use crate::{Error, Rank, Result};

/// The agent gives a verdict well within this time, unless it cannot run at all.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(3);

const REVOKED: &str = "a failed call of another group took this buffer away from the peers";
pub(super) const BUG: &str = "a bug in ringfold; standard error says where";

/// What a step achieved.
pub(super) enum Pulse {
    Done,
    /// It got further, and may get further still.
    More,
    Blocked(Wait),
}

impl Pulse {
    #[inline]
    fn blocker(&self) -> Option<Rank> {
        if let Self::Blocked(Wait::Peer(peer)) = *self { Some(peer) } else { None }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Wait {
    Peer(Rank),
    /// For the lane's waker, or this time.
    Stir(Option<Instant>),
}

enum Trouble {
    Link(Rank, Box<LinkError>),
    Overdue(Rank),
    Own(Cause),
}

pub(super) struct Driver {
    /// A lane of one has none.
    pub(super) links: Option<Links>,
    pub(super) broken: Option<Error>,
    /// That of the call in flight, or else of the next.
    number: u64,
    /// What the short cut has sent of the next call.
    sends: usize,
    /// The call in flight, once the links that it starts with are open.
    operation: Option<Operation>,
    timeout: Duration,
    /// When it first slept.
    since: Option<Instant>,
    /// What we think has gone wrong, and until when we wait for the agent to know better.
    doom: Option<Box<(Fault, Instant)>>,
    timer: Timer,
}

/// Breaks a lane on every rank, if a bug makes a call unwind from outside a step.
struct Unwinding<'a>(&'a Lane);

impl Drop for Unwinding<'_> {
    fn drop(&mut self) {
        let (lane, cause) = (self.0, Cause::Failed(BUG.into()));
        lane.alarm.raise(&lane.own_fault(lane.ledger.unfinished(), cause.clone()));
        lane.declare(cause);
    }
}

impl Driver {
    pub(super) fn new(links: Option<Links>, number: u64, timer: Timer) -> Self {
        let (broken, operation, timeout, since, doom) = Default::default();
        Self { links, broken, number, sends: 0, operation, timeout, since, doom, timer }
    }

    /// # Safety
    /// The work's memory is the call's until `step`, with the same work, gives `Done` or an error.
    pub(super) unsafe fn begin(&mut self, lane: &Lane, work: &Work) -> Result<()> {
        (self.timeout, self.since) = (work.timeout.unwrap_or(lane.timeout), None);
        if let Some(error) = &self.broken {
            return Err(error.clone());
        }
        let is_same = || lane.ledger.call(self.number) == Some(work.signature());
        assert!(self.sends == 0 || is_same(), "the short cut began another call");
        lane.ledger.begin(self.number, &work.signature());
        self.timer.begin_call(self.number, work);
        if let (Some(links), sends @ 1..) = (&mut self.links, std::mem::take(&mut self.sends)) {
            let tag = tag(lane, self.number, work.signature());
            // SAFETY: the caller's promise.
            self.operation = Some(unsafe { links.executor.resume(work, tag, sends) });
        }
        if lane.alarm.is_raised(self.number) {
            Err(self.conclude(lane, Some(work)))
        } else {
            Ok(())
        }
    }

    /// Tries the short cut, and returns whether that has finished the call. If not, the lane's next
    /// `call` must be this one, and goes on from there.
    ///
    /// # Safety
    /// The memory is the call's until this returns.
    #[inline(always)]
    pub(super) unsafe fn hasten(&mut self, lane: &Lane, brief: &Brief) -> bool {
        let (Some(links), None, 0) = (&mut self.links, &self.broken, self.sends) else {
            return false;
        };
        if self.timer.is_tracing() {
            return false;
        }
        let tag = tag(lane, self.number, brief.call.signature());
        lane.ledger.begin(self.number, &tag.call);
        if lane.alarm.is_raised(self.number) {
            return false;
        }
        let unwinding = Unwinding(lane);
        // SAFETY: the caller's promise.
        let outcome = unsafe { links.executor.hasten(brief, &tag) };
        std::mem::forget(unwinding);
        match outcome {
            Ok(()) => {
                lane.ledger.finish(self.number);
                self.number += 1;
            }
            Err(sends) => self.sends = sends,
        }
        outcome.is_ok()
    }

    /// A whole call, on this thread.
    ///
    /// # Safety
    /// The work's memory is the call's until this returns.
    pub(super) unsafe fn call(&mut self, lane: &Lane, work: &Work) -> Result<()> {
        let unwinding = Unwinding(lane);
        // SAFETY: the caller's promise.
        let outcome = unsafe { self.begin(lane, work) };
        let outcome = outcome.and_then(|()| self.persist(lane, |driver| driver.step(lane, work)));
        std::mem::forget(unwinding);
        outcome
    }

    /// Takes the call as far as it can go without waiting.
    #[inline]
    pub(super) fn step(&mut self, lane: &Lane, work: &Work) -> Result<Pulse> {
        let mut pulse = Pulse::More;
        if self.doom.is_none() {
            self.timer.begin_step();
            // Even after a bug, the peers must be told and must let go of the caller's buffers.
            let outcome = catch_unwind(AssertUnwindSafe(|| self.advance(lane, work)));
            match outcome.unwrap_or_else(|_| Err(Trouble::Own(Cause::Failed(BUG.into())))) {
                Ok(Pulse::Done) => {
                    lane.ledger.finish(self.number);
                    self.timer.end_call();
                    (self.number, self.operation) = (self.number + 1, None);
                    return Ok(Pulse::Done);
                }
                Ok(other) => pulse = other,
                Err(trouble) => self.report(lane, trouble),
            }
        }
        self.timer.end_step(pulse.blocker());
        self.unless_failed(lane, Some(work), pulse)
    }

    /// Between calls: `Done` if the next one could begin.
    pub(super) fn check(&mut self, lane: &Lane) -> Result<Pulse> {
        match &self.broken {
            Some(error) => Err(error.clone()),
            None => self.unless_failed(lane, None, Pulse::Done),
        }
    }

    /// Between calls: whether nothing has gone wrong with the one before.
    pub(super) fn upholds_last_call(&self, lane: &Lane) -> bool {
        self.doom.is_none() && !lane.alarm.is_raised(self.number.saturating_sub(1))
    }

    /// Between calls: fails the next one on every rank.
    pub(super) fn give_up(&mut self, lane: &Lane, cause: Cause) {
        self.report(lane, Trouble::Own(cause));
    }

    /// Repeats a step on this thread until it is done, and spins, yields or sleeps in between.
    #[inline]
    pub(super) fn persist(
        &mut self,
        lane: &Lane,
        mut step: impl FnMut(&mut Self) -> Result<Pulse>,
    ) -> Result<()> {
        let (mut patience, mut armed) = (Patience::new(lane.pace), false);
        loop {
            let pulse = step(self);
            if let Ok(Pulse::Blocked(wait)) = pulse {
                if !patience.pause() {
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
                _ => patience.renew(),
            }
        }
    }

    pub(super) fn disarm(&mut self, lane: &Lane) {
        match &mut self.links {
            Some(links) => links.executor.channel.disarm(),
            None => lane.alarm.waker().disarm(),
        }
    }

    /// Whether what it waits for comes through shared memory.
    pub(super) fn is_local(&self, wait: Wait) -> bool {
        matches!((wait, &self.links), (Wait::Peer(peer), Some(links)) if links.executor.channel.is_local(peer))
    }

    /// In place of sleeping, for the runner. `None` if another step may get further.
    pub(super) fn interest(&mut self, lane: &Lane, wait: Wait) -> Option<Interest> {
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

    #[inline]
    fn advance(&mut self, lane: &Lane, work: &Work) -> Result<Pulse, Trouble> {
        let Some(links) = &mut self.links else {
            // SAFETY: promised to `begin`.
            unsafe { execute::alone(work) };
            return Ok(Pulse::Done);
        };
        let operation = match &mut self.operation {
            Some(operation) => operation,
            None => {
                let cannot =
                    |error| Trouble::Own(Cause::Failed(format!("cannot open a channel: {error}")));
                if let Some(peer) = links.unmoored(lane).map_err(cannot)? {
                    return Ok(Pulse::Blocked(Wait::Peer(peer)));
                }
                let tag = tag(lane, self.number, work.signature());
                // SAFETY: promised to `begin`.
                self.operation.insert(unsafe { links.executor.start(work, tag) })
            }
        };
        let position = operation.position();
        let blocker = match links.executor.advance(operation, work) {
            Ok(Progress::Done) => return Ok(Pulse::Done),
            Ok(Progress::More) => {
                // Else it was the barrier that some calls start with.
                if operation.position().0 > 0 {
                    self.timer.end_chunk();
                }
                None
            }
            Err(Halt::Link(Stop::Blocked(peer))) => Some(peer),
            Err(Halt::Link(Stop::Failed(peer, error))) => return Err(Trouble::Link(peer, error)),
            Err(Halt::Revoked) => return Err(Trouble::Own(Cause::Failed(REVOKED.into()))),
            Err(Halt::Unopened) => links.open_wires(operation, lane),
        };
        if let Err(Stop::Failed(peer, error)) = links.executor.channel.flush() {
            return Err(Trouble::Link(peer, error));
        }
        let blocker = blocker.filter(|_| position == operation.position());
        Ok(blocker.map_or(Pulse::More, |peer| Pulse::Blocked(Wait::Peer(peer))))
    }

    #[inline]
    fn unless_failed(&mut self, lane: &Lane, work: Option<&Work>, pulse: Pulse) -> Result<Pulse> {
        let verdict_by = self.doom.as_ref().map(|doom| doom.1);
        if lane.alarm.is_raised(self.number) || verdict_by.is_some_and(|by| Instant::now() >= by) {
            return Err(self.conclude(lane, work));
        }
        Ok(verdict_by.map_or(pulse, |by| Pulse::Blocked(Wait::Stir(Some(by)))))
    }

    /// Tells the agent. What this rank saw is often only a symptom, so it is a suspicion at first.
    #[cold]
    fn report(&mut self, lane: &Lane, trouble: Trouble) {
        let (number, me) = (self.number, lane.view.me());
        let blame = |peer, cause| Fault { from: number, culprit: lane.member(peer), cause };
        let (fault, is_certain) = match trouble {
            Trouble::Own(cause) => (lane.own_fault(number, cause), true),
            Trouble::Overdue(peer) => {
                lane.intercom.post(Plea::Overdue(lane.id, number, self.timeout));
                (blame(peer, Cause::Stuck(self.timeout, me)), false)
            }
            Trouble::Link(peer, error) => match mismatch(&error, number, lane) {
                Some(cause) => (blame(peer, cause), true),
                None => (blame(peer, Cause::Unreachable(error.to_string(), me)), false),
            },
        };
        let plea = if is_certain { Plea::Declare } else { Plea::Suspect };
        lane.intercom.post(plea(lane.id, fault.clone()));
        let patience = if self.links.is_some() { VERDICT_TIMEOUT } else { Duration::ZERO };
        self.doom = Some(Box::new((fault, Instant::now() + patience)));
    }

    /// Breaks the lane, and takes the caller's buffers back from the peers.
    #[cold]
    fn conclude(&mut self, lane: &Lane, work: Option<&Work>) -> Error {
        self.doom.take().inspect(|doom| lane.alarm.raise(&doom.0));
        let mut error = lane.verdict(self.number);
        if let (Some(links), Some(mut operation), Some(work)) =
            (&mut self.links, self.operation.take(), work)
            && let Err(cause) = links.executor.cancel(&mut operation, work)
        {
            error = error
                .prefixed(&format!("a stopped peer may still write to the output ({cause}); "));
        }
        self.timer.fail(&error);
        self.broken.insert(error).clone()
    }
}

#[inline(always)]
fn tag(lane: &Lane, number: u64, call: Signature) -> Tag {
    Tag { epoch: lane.view.epoch as u32, sequence: number as u32, call }
}

/// If a peer sent data of this call or an earlier one, under other arguments: the two calls.
fn mismatch(error: &LinkError, current: u64, lane: &Lane) -> Option<Cause> {
    let &LinkError::Unexpected(Tag { sequence, call, .. }) = error else { return None };
    let number = current.checked_sub((current as u32).wrapping_sub(sequence).into())?;
    let witness_call = lane.ledger.call(number).filter(|&ours| ours != call)?;
    Some(Cause::Mismatch { number, call, witness: lane.view.me(), witness_call })
}
