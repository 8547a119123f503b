//! The things that break a group, and how each rank tells its user about them.

use std::cell::Cell;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, de};

use super::ledger::Standing;
use super::view::MemberId;
use super::{Ledger, Strand, View};
use crate::call::{Numbered, Signature};
use crate::{Error, ErrorKind};

pub(super) const EVICTED: &str = "was silent or cut off, and the others have gone on without it";

/// Whoever finds a fault tells everyone, so that all ranks blame the same member.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Fault {
    /// The number of the first call that fails. Earlier ones can still finish.
    pub(crate) from: u64,
    pub(crate) culprit: MemberId,
    pub(crate) cause: Cause,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Cause {
    Crashed,
    Silent(Duration),
    /// Some member has called it silent, though it was running all the time.
    Unheard(Duration),
    Left {
        finalized: bool,
    },
    /// It has gone on to a later view.
    Moved,
    /// It called `recover` though none of its calls had failed.
    Recovering,
    /// The store says that some other member has given this view up.
    Abandoned,
    /// The store has a later view, without the culprit.
    Evicted,
    Aborted,
    /// In call `number`, the culprit made `call` and the witness made another.
    Mismatch {
        number: u64,
        call: Signature,
        witness: MemberId,
        witness_call: Signature,
    },
    /// It made a call that it had to refuse, for this reason.
    Refused(String),
    /// It had not arrived when another rank had waited so long.
    Late(Duration, Standing),
    /// Every rank arrived, but the witness waited so long for the culprit's data.
    Stuck(Duration, MemberId),
    /// The witness could not exchange data with it, for this reason.
    Unreachable(String, MemberId),
    /// Its system refused it something.
    Failed(String),
    /// For so long, it had not marked the tensor of this name as ready.
    Unmarked(Duration, String),
    /// It is going on to a planned view.
    Changing,
    /// A planned view has left it out.
    Detached,
    /// It has closed the lane itself.
    Closed,
    /// Another lane of the group had this fault.
    Elsewhere(Strand, #[serde(deserialize_with = "inner_fault")] Box<Fault>),
    /// Its call does not fit that of another member, in this way.
    Disputed(String),
    /// For so long, its GPU had not got to a call.
    Busy(Duration),
}

/// Real faults nest once or twice. Without a limit, a short message could use up the stack.
fn inner_fault<'de, D: Deserializer<'de>>(from: D) -> Result<Box<Fault>, D::Error> {
    const DEPTH_MAX: u32 = 16;
    thread_local!(static DEPTH: Cell<u32> = const { Cell::new(0) });
    let depth = DEPTH.replace(DEPTH.get() + 1);
    let too_deep = || Err(de::Error::custom("faults are nested too deeply"));
    let fault = if depth < DEPTH_MAX { Box::deserialize(from) } else { too_deep() };
    DEPTH.set(depth);
    fault
}

impl Cause {
    /// Whether the culprit is out of reach, in every group that holds it.
    pub(super) fn is_loss(&self) -> bool {
        use Cause::*;
        matches!(self, Crashed | Silent(_) | Unheard(_) | Unreachable(..) | Failed(_))
    }
}

impl Fault {
    /// What this fault, in one lane of a group, does to another.
    pub(super) fn elsewhere(&self, strand: Strand, from: u64) -> Self {
        Self {
            from,
            culprit: self.culprit,
            cause: Cause::Elsewhere(strand, Box::new(self.clone())),
        }
    }

    /// The error for the rank whose view and ledger these are.
    pub(crate) fn explain(&self, view: &View, ledger: &Ledger) -> Error {
        let name = |id| {
            view.rank_of(id).map_or("a member outside this group".into(), |rank| {
                view.members[rank].named(rank).to_string()
            })
        };
        let mut culprit = self.culprit;
        let who = name(culprit);
        let ours = ledger
            .call(self.from)
            .map_or(format!("call #{}", self.from), |call| Numbered(self.from, call).to_string());
        let (kind, message) = match &self.cause {
            Cause::Crashed => (ErrorKind::PeerLost, format!("{who} crashed or was killed")),
            Cause::Silent(time) if culprit == view.me() => (
                ErrorKind::Evicted,
                format!(
                    "{who}, this one, was silent for more than {time:?} (RINGFOLD_LIVENESS), and the others gave it up"
                ),
            ),
            Cause::Silent(time) => (
                ErrorKind::PeerLost,
                format!(
                    "{who} has been silent for {time:?} (RINGFOLD_LIVENESS): it is stopped, or its host is down or cut off"
                ),
            ),
            Cause::Unheard(time) => (
                ErrorKind::PeerLost,
                format!(
                    "{who} is running, but another rank has heard nothing from it for {time:?} (RINGFOLD_LIVENESS): the network between them is down"
                ),
            ),
            Cause::Left { finalized } => {
                let how =
                    if *finalized { "left the group" } else { "exited, and so left the group," };
                (
                    ErrorKind::PeerLost,
                    format!("{who} {how} before {ours}; every rank must make the same calls"),
                )
            }
            Cause::Moved => (ErrorKind::PeerLost, format!("{who} has gone on to a later view")),
            Cause::Recovering => {
                (ErrorKind::Aborted, format!("{who} called recover before {ours}"))
            }
            Cause::Abandoned => {
                return Error::new(
                    ErrorKind::PeerLost,
                    "another rank has failed, and is in recover",
                );
            }
            Cause::Evicted => (ErrorKind::Evicted, format!("{who}, this one, {EVICTED}")),
            Cause::Aborted => (ErrorKind::Aborted, format!("{who} aborted the group")),
            &Cause::Mismatch { number, call, witness, witness_call } => {
                // Of the two, blame the one that differs from us.
                let mut sides = [(culprit, call), (witness, witness_call)];
                sides.rotate_left(usize::from(ledger.call(number) == Some(call)));
                culprit = sides[0].0;
                let [theirs, other] = sides
                    .map(|(id, call)| format!("{} called {}", name(id), Numbered(number, call)));
                (ErrorKind::Mismatch, format!("{theirs}, but {other}"))
            }
            Cause::Refused(reason) => (
                ErrorKind::Mismatch,
                format!("{who} passed invalid arguments in place of {ours}: {reason}"),
            ),
            Cause::Disputed(how) => (ErrorKind::Mismatch, format!("{who} {how}")),
            Cause::Busy(time) => (
                ErrorKind::Timeout,
                format!(
                    "the GPU of {who} did not get through the work before a call within {time:?} (RINGFOLD_TIMEOUT)"
                ),
            ),
            Cause::Late(time, standing) => {
                let last = standing
                    .last
                    .map_or("none".into(), |(number, call)| Numbered(number, call).to_string());
                (
                    ErrorKind::Timeout,
                    format!(
                        "{who} did not reach {ours} within {time:?} (RINGFOLD_TIMEOUT); its last call was {last}"
                    ),
                )
            }
            Cause::Stuck(time, witness) => (
                ErrorKind::Timeout,
                format!(
                    "{ours} did not finish within {time:?} (RINGFOLD_TIMEOUT): {} was waiting for {who}",
                    name(*witness)
                ),
            ),
            Cause::Unreachable(reason, witness) => (
                ErrorKind::PeerLost,
                format!("{} cannot exchange data with {who}: {reason}", name(*witness)),
            ),
            Cause::Unmarked(time, tensor) => (
                ErrorKind::Timeout,
                format!(
                    "{who} did not mark the tensor {tensor:?} as ready within {time:?} (RINGFOLD_TIMEOUT)"
                ),
            ),
            Cause::Changing => {
                let message =
                    "the membership has changed, which ends subgroups and calls in flight";
                return Error::new(ErrorKind::Aborted, message);
            }
            Cause::Detached => {
                return Error::new(ErrorKind::Detached, "this rank was detached from the group");
            }
            Cause::Closed => {
                let message = "this rank has closed the group, or the gradient set, of this call";
                return Error::new(ErrorKind::Aborted, message);
            }
            Cause::Elsewhere(strand, fault) => {
                let prefix = format!("{} of this group failed: ", strand.noun());
                return fault.explain(view, &Ledger::new()).prefixed(&prefix);
            }
            Cause::Failed(reason) if culprit == view.me() => {
                (ErrorKind::System, format!("{who}, this one, failed: {reason}"))
            }
            Cause::Failed(reason) => (ErrorKind::PeerLost, format!("{who} failed: {reason}")),
        };
        view.rank_of(culprit).into_iter().fold(Error::new(kind, message), Error::blaming)
    }
}
