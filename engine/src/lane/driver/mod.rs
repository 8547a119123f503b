//! Sees one call through: until it is done, or until all ranks can be told why it is not.
//!
//! This file begins a call and steps it, on the lane's `links` and under its `timer`. `waiting` is for
//! a step that blocks, and `failure` for one that goes wrong.

mod failure;
mod links;
mod timer;
mod waiting;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use ringfold_transport::{Stop, Tag};

use self::failure::{Trouble, Unwinding};
pub(super) use self::links::Links;
pub(super) use self::timer::Timer;
use super::Lane;
use crate::call::Signature;
use crate::execute::{self, Brief, Halt, Operation, Progress, Work};
use crate::membership::{Cause, Fault};
use crate::{Error, Rank, Result};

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
}

#[inline(always)]
fn tag(lane: &Lane, number: u64, call: Signature) -> Tag {
    Tag { epoch: lane.view.epoch as u32, sequence: number as u32, call }
}
