//! How a call fails: it tells the agent what it saw, waits for the verdict, and breaks the lane.

use std::time::{Duration, Instant};

use ringfold_transport::{LinkError, Tag};

use super::{BUG, Driver, Pulse, Wait};
use crate::execute::Work;
use crate::lane::Lane;
use crate::membership::{Cause, Fault, Plea};
use crate::{Error, Rank, Result};

/// The agent gives a verdict well within this time, unless it cannot run at all.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(3);

pub(super) enum Trouble {
    Link(Rank, Box<LinkError>),
    Overdue(Rank),
    Own(Cause),
}

/// Breaks a lane on every rank, if a bug makes a call unwind from outside a step.
pub(super) struct Unwinding<'a>(pub(super) &'a Lane);

impl Drop for Unwinding<'_> {
    fn drop(&mut self) {
        let (lane, cause) = (self.0, Cause::Failed(BUG.into()));
        lane.alarm.raise(&lane.own_fault(lane.ledger.unfinished(), cause.clone()));
        lane.declare(cause);
    }
}

impl Driver {
    /// Between calls: fails the next one on every rank.
    pub(in crate::lane) fn give_up(&mut self, lane: &Lane, cause: Cause) {
        self.report(lane, Trouble::Own(cause));
    }

    #[inline]
    pub(super) fn unless_failed(
        &mut self,
        lane: &Lane,
        work: Option<&Work>,
        pulse: Pulse,
    ) -> Result<Pulse> {
        let verdict_by = self.doom.as_ref().map(|doom| doom.1);
        if lane.alarm.is_raised(self.number) || verdict_by.is_some_and(|by| Instant::now() >= by) {
            return Err(self.conclude(lane, work));
        }
        Ok(verdict_by.map_or(pulse, |by| Pulse::Blocked(Wait::Stir(Some(by)))))
    }

    /// Tells the agent. What this rank saw is often only a symptom, so it is a suspicion at first.
    #[cold]
    pub(super) fn report(&mut self, lane: &Lane, trouble: Trouble) {
        let (number, me) = (self.number, lane.view.me());
        let blame = |peer, cause| Fault { from: number, culprit: lane.member(peer), cause };
        let (fault, is_certain) = match trouble {
            Trouble::Own(cause) => (lane.own_fault(number, cause), true),
            Trouble::Overdue(peer) => {
                lane.intercom.post(Plea::Overdue(lane.id, number, self.timeout));
                (blame(peer, Cause::Stuck(self.timeout, me)), false)
            }
            Trouble::Link(_, error) if matches!(*error, LinkError::Lack(..)) => {
                (lane.own_fault(number, Cause::Failed(error.to_string())), true)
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
    pub(super) fn conclude(&mut self, lane: &Lane, work: Option<&Work>) -> Error {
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

/// If a peer sent data of this call or an earlier one, under other arguments: the two calls.
fn mismatch(error: &LinkError, current: u64, lane: &Lane) -> Option<Cause> {
    let &LinkError::Unexpected(Tag { sequence, call, .. }) = error else { return None };
    let number = current.checked_sub((current as u32).wrapping_sub(sequence).into())?;
    let witness_call = lane.ledger.call(number).filter(|&ours| ours != call)?;
    Some(Cause::Mismatch { number, call, witness: lane.view.me(), witness_call })
}
