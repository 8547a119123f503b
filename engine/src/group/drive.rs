//! Drives an operation on the calling thread, until it is done or must fail.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use ringfold_transport::{LinkError, Stop, Tag};

use super::Shared;
use crate::execute::{Executor, Halt, Operation, Pace, Patience, Pause, Progress};
use crate::membership::{Agent, Cause, Fault};
use crate::{Error, Rank, Result};

/// The agent gives a verdict well within this time, unless it cannot run at all.
const VERDICT_TIMEOUT: Duration = Duration::from_secs(3);

const REVOKED: &str = "a failed call of another group took this buffer away from the peers";

/// What runs the calls of one view.
pub(super) struct Driver {
    pub(super) executor: Executor,
    pub(super) pace: Pace,
    pub(super) timeout: Duration,
}

enum Trouble {
    Alarm,
    Link(Rank, Box<LinkError>),
    Overdue(Rank),
    Own(String),
}

impl Driver {
    #[inline]
    pub(super) fn drive(
        &mut self,
        operation: &mut Operation,
        work: &crate::execute::Work,
        number: u64,
        shared: &Shared,
        agent: &mut Agent,
    ) -> Result<()> {
        // Even after a bug, the peers must be told and must let go of the caller's buffers.
        let outcome =
            catch_unwind(AssertUnwindSafe(|| self.run(operation, work, number, shared, agent)));
        let bug = |_| Err(Trouble::Own("a bug in ringfold; standard error says where".into()));
        outcome
            .unwrap_or_else(bug)
            .map_err(|trouble| self.fail(operation, work, trouble, number, shared, agent))
    }

    #[inline]
    fn run(
        &mut self,
        operation: &mut Operation,
        work: &crate::execute::Work,
        number: u64,
        shared: &Shared,
        agent: &mut Agent,
    ) -> Result<(), Trouble> {
        let mut patience = Patience::new(self.pace);
        let (mut position, mut armed) = (operation.position(), false);
        loop {
            let blocker = match self.executor.advance(operation, work) {
                Ok(Progress::Done) => break,
                Ok(Progress::More) => None,
                Err(Halt::Link(Stop::Blocked(peer))) => Some(peer),
                Err(Halt::Link(Stop::Failed(peer, error))) => {
                    return Err(Trouble::Link(peer, error));
                }
                Err(Halt::Revoked) => return Err(Trouble::Own(REVOKED.into())),
                Err(Halt::Unopened) => self.open_links(operation, shared, agent),
            };
            let channel = &mut self.executor.channel;
            if let Err(Stop::Failed(peer, error)) = channel.flush() {
                return Err(Trouble::Link(peer, error));
            }
            if shared.alarm.is_raised(number) {
                return Err(Trouble::Alarm);
            }
            if blocker.is_none() || position != operation.position() {
                position = operation.position();
                patience.renew();
                if std::mem::take(&mut armed) {
                    channel.disarm();
                }
            }
            let Some(peer) = blocker else { continue };
            let Pause::Sleep(waited) = patience.pause() else { continue };
            let left = self.timeout.checked_sub(waited).ok_or(Trouble::Overdue(peer))?;
            // The first time round only arms the doorbell, so that we look once more before sleeping.
            if std::mem::replace(&mut armed, true) {
                channel
                    .sleep(peer, left)
                    .map_err(|error| Trouble::Own(format!("cannot wait: {error}")))?;
            }
            channel.arm();
        }
        if armed {
            self.executor.channel.disarm();
        }
        Ok(())
    }

    /// Returns a peer whose link is still not open.
    #[cold]
    fn open_links(
        &mut self,
        operation: &Operation,
        shared: &Shared,
        agent: &mut Agent,
    ) -> Option<Rank> {
        let unopened = self.executor.unopened(operation).to_vec();
        agent.open(&unopened, &shared.view, &mut self.executor.channel);
        unopened.into_iter().find(|&peer| !self.executor.channel.is_open(peer))
    }

    /// Finds out what happened, tells the others, and takes the caller's buffers back from them.
    #[cold]
    fn fail(
        &mut self,
        operation: &mut Operation,
        work: &crate::execute::Work,
        trouble: Trouble,
        number: u64,
        shared: &Shared,
        agent: &mut Agent,
    ) -> Error {
        let me = shared.view.me();
        let blame = |peer: Rank, cause| Fault {
            from: number,
            culprit: shared.view.members[peer].id,
            cause,
        };
        // What this rank saw is often only a symptom, so it is a suspicion at first.
        let (fault, is_certain) = match trouble {
            Trouble::Alarm => (None, true),
            Trouble::Own(reason) => (Some(shared.own_fault(number, Cause::Failed(reason))), true),
            Trouble::Overdue(peer) => {
                agent.overdue(number, self.timeout);
                (Some(blame(peer, Cause::Stuck(self.timeout, me))), false)
            }
            Trouble::Link(peer, error) => match mismatch(&error, number, shared) {
                Some(cause) => (Some(blame(peer, cause)), true),
                None => (Some(blame(peer, Cause::Unreachable(error.to_string(), me))), false),
            },
        };
        if let Some(fault) = fault {
            if is_certain {
                agent.declare(fault.clone())
            } else {
                agent.suspect(fault.clone())
            }
            shared.alarm.wait(number, Instant::now() + VERDICT_TIMEOUT);
            shared.alarm.raise(&fault);
        }
        let error = shared.verdict(number);
        if let Err(cause) = self.executor.cancel(operation, work) {
            return error
                .prefixed(&format!("a stopped peer may still write to the output ({cause}); "));
        }
        error
    }
}

/// If a peer sent data of this call or an earlier one, under other arguments: the two calls.
fn mismatch(error: &LinkError, current: u64, shared: &Shared) -> Option<Cause> {
    let &LinkError::Unexpected(Tag { sequence, call, .. }) = error else { return None };
    let number = current.checked_sub((current as u32).wrapping_sub(sequence).into())?;
    let witness_call = shared.ledger.call(number).filter(|&ours| ours != call)?;
    Some(Cause::Mismatch { number, call, witness: shared.view.me(), witness_call })
}
