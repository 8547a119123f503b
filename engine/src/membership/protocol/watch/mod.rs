//! Finds faults and spreads the news of them. It has no I/O and no clock of its own.
//!
//! Neighbours exchange heartbeats, and pass on anything that they hear for the first time.
//! - A member that has been in one call for a whole tick *claims* that call. Every member compares
//!   the claim with its own call of that number, at once or when it gets there. That finds a
//!   mismatch even when the two calls chose different algorithms and no data ever meets.
//! - A member whose call times out says that it is *overdue*. One that has not arrived then owns
//!   up, and one that does not even pass the message on is named by its neighbours.
//!
//! The [`Watch`] does this for the collectives of the whole group, and the [`SideWatch`] for the rest.

mod claims;
mod side;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfold_transport::ChannelId;
use serde::{Deserialize, Serialize};

use self::claims::Claims;
pub(crate) use self::side::{Deed, Rumour, SideWatch};
use super::roster::Charge;
use crate::call::Signature;
use crate::membership::ledger::Standing;
use crate::membership::view::MemberId;
use crate::membership::{Cause, Fault, LaneId, Ledger, Scope};

const TICK_MAX: Duration = Duration::from_millis(250);
const HEARTBEATS_PER_LIVENESS: u32 = 10;
/// How long a neighbour has to pass on that a call is overdue.
const INQUEST: Duration = Duration::from_millis(500);
/// How long a suspicion waits for a better explanation. Longer than an inquest or a claim takes.
const SUSPICION: Duration = Duration::from_millis(1000);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Message {
    Heartbeat(Standing),
    /// Answers the heartbeat of a view that the sender has not entered yet.
    Alive,
    Claim {
        number: u64,
        member: MemberId,
        call: Signature,
    },
    Overdue {
        number: u64,
        timeout: Duration,
    },
    Fault(Fault),
    Rumour(Rumour),
    /// [`Rumour::Knock`], for the receiver alone.
    Knock(LaneId),
    /// To a local member: the sender's berth for a lane.
    Berth(LaneId, ChannelId),
    /// To a local member: the sender has closed these lanes, so its berths are of no use any more.
    Unberth(Scope),
    /// The sender is about to close its link, and that is no crash.
    Goodbye,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Output {
    Send(MemberId, Message),
    Raise(Fault),
}

struct Peer {
    /// Other peers are local ones, whose links we have anyway: they show a death the soonest.
    is_neighbour: bool,
    heard: Instant,
    standing: Standing,
}

struct Inquest {
    began: Instant,
    number: u64,
    timeout: Duration,
}

pub(crate) struct Watch {
    me: MemberId,
    liveness: Duration,
    ledger: Arc<Ledger>,
    peers: BTreeMap<MemberId, Peer>,
    /// Each fails an earlier call than the one before it.
    faults: Vec<Fault>,
    claims: Claims,
    inquest: Option<Inquest>,
    suspicion: Option<(Instant, Fault)>,
    last_tick: Instant,
    last_heartbeat: Instant,
    /// When we last woke from a stop that was long enough to explain our silence.
    last_stall: Option<Instant>,
    outputs: VecDeque<Output>,
    accusations: Vec<(MemberId, Charge)>,
    losses: Vec<Fault>,
}

impl Watch {
    pub(crate) fn new(me: MemberId, liveness: Duration, ledger: Arc<Ledger>, now: Instant) -> Self {
        Self {
            me,
            liveness,
            claims: Claims::new(me, Arc::clone(&ledger)),
            ledger,
            peers: BTreeMap::new(),
            faults: Vec::new(),
            inquest: None,
            suspicion: None,
            last_tick: now,
            last_heartbeat: now,
            last_stall: None,
            outputs: VecDeque::new(),
            accusations: Vec::new(),
            losses: Vec::new(),
        }
    }

    pub(crate) fn poll_output(&mut self) -> Option<Output> {
        self.outputs.pop_front()
    }

    /// A member that we have ourselves lost touch with. These go on after the first fault.
    pub(crate) fn poll_accusation(&mut self) -> Option<(MemberId, Charge)> {
        self.accusations.pop()
    }

    /// A loss that we have not spread, since the whole group had failed already. Subgroups may not have.
    pub(crate) fn poll_loss(&mut self) -> Option<Fault> {
        self.losses.pop()
    }

    /// Those to pass a rumour on to. One that we start goes to the other local members too.
    pub(crate) fn listeners(&self, is_ours: bool) -> impl Iterator<Item = MemberId> {
        self.peers.iter().filter(move |(_, peer)| is_ours || peer.is_neighbour).map(|it| *it.0)
    }

    /// When to call `handle_tick`.
    pub(crate) fn next_tick(&self) -> Instant {
        self.last_tick + self.tick()
    }

    fn tick(&self) -> Duration {
        TICK_MAX.min(self.liveness / HEARTBEATS_PER_LIVENESS)
    }

    pub(crate) fn handle_link(&mut self, member: MemberId, is_neighbour: bool, now: Instant) {
        self.peers.insert(member, Peer { is_neighbour, heard: now, standing: Standing::default() });
        self.outputs.extend(
            self.faults.iter().map(|fault| Output::Send(member, Message::Fault(fault.clone()))),
        );
    }

    pub(crate) fn handle_closed(&mut self, member: MemberId) {
        if self.peers.remove(&member).is_some() {
            self.lose(member, Charge::Gone, Cause::Crashed);
        }
    }

    pub(crate) fn handle_message(&mut self, from: MemberId, message: Message, now: Instant) {
        let Some(peer) = self.peers.get_mut(&from) else { return };
        peer.heard = now;
        match message {
            Message::Heartbeat(standing) => peer.standing = standing,
            Message::Claim { number, member, call } => self.handle_claim(number, member, call),
            Message::Overdue { number, timeout } => self.handle_overdue(number, timeout, now),
            Message::Alive
            | Message::Rumour(_)
            | Message::Knock(_)
            | Message::Berth(..)
            | Message::Unberth(_) => {}
            Message::Fault(fault) => {
                let is_farewell =
                    fault.culprit == from && matches!(fault.cause, Cause::Left { .. });
                self.accusations.extend(is_farewell.then_some((from, Charge::Gone)));
                let was_stopped = self.was_stopped(now);
                match fault.cause {
                    // It may be the accuser that is cut off. That is for a recovery to decide.
                    Cause::Silent(time) if fault.culprit == self.me && !was_stopped => {
                        self.declare(Fault { cause: Cause::Unheard(time), ..fault })
                    }
                    _ => self.declare(fault),
                }
            }
            Message::Goodbye => _ = self.peers.remove(&from),
        }
    }

    pub(crate) fn handle_tick(&mut self, now: Instant) {
        self.note_stall(now);
        // Time in which we ourselves did not run says nothing about the others.
        let absence = now.saturating_duration_since(self.next_tick() + self.tick());
        self.peers.values_mut().for_each(|peer| peer.heard = now.min(peer.heard + absence));
        for member in self.quiet_neighbours(|heard| now - heard > self.liveness) {
            self.lose(member, Charge::Silent, Cause::Silent(self.liveness));
        }

        let standing = self.ledger.standing();
        if now - self.last_heartbeat >= self.liveness / HEARTBEATS_PER_LIVENESS {
            self.last_heartbeat = now;
            self.spread(&Message::Heartbeat(standing));
        }
        if let Some((number, call)) = self.claims.stuck_call() {
            self.handle_claim(number, self.me, call);
        }
        self.last_tick = now;
        self.claims.compare().into_iter().for_each(|fault| self.declare(fault));
        self.claims.forget_old();

        if let Some(Inquest { began, number, timeout }) =
            self.inquest.take_if(|inquest| now >= inquest.began + INQUEST)
            && let Some(&member) = self.quiet_neighbours(|heard| heard < began).first()
        {
            self.declare(Fault {
                from: number,
                culprit: member,
                cause: Cause::Late(timeout, self.peers[&member].standing),
            });
        }
        if let Some((_, fault)) = self.suspicion.take_if(|(since, _)| now >= *since + SUSPICION) {
            self.declare_unless_explained(fault);
        }
    }

    /// Our own call has timed out, or another member's has.
    pub(crate) fn handle_overdue(&mut self, number: u64, timeout: Duration, now: Instant) {
        if self.inquest.is_some() || self.fails(number) {
            return;
        }
        let standing = self.ledger.standing();
        if !standing.busy && standing.unfinished() <= number {
            return self.declare(Fault {
                from: number,
                culprit: self.me,
                cause: Cause::Late(timeout, standing),
            });
        }
        self.inquest = Some(Inquest { began: now, number, timeout });
        self.spread(&Message::Overdue { number, timeout });
    }

    /// Declares the fault soon, unless what really happened comes out first.
    pub(crate) fn suspect(&mut self, fault: Fault, now: Instant) {
        self.suspicion.get_or_insert((now, fault));
    }

    pub(crate) fn declare(&mut self, fault: Fault) {
        if !self.fails(fault.from) {
            self.outputs.push_back(Output::Raise(fault.clone()));
            self.spread(&Message::Fault(fault.clone()));
            self.faults.push(fault);
        }
    }

    /// Tells every peer all that we know, and then that we are going.
    pub(crate) fn leave(&mut self, cause: Cause) {
        let from = self.ledger.unfinished();
        let left = Fault { from, culprit: self.me, cause };
        let news = self
            .faults
            .iter()
            .chain([&left])
            .cloned()
            .map(Message::Fault)
            .chain([Message::Goodbye]);
        for member in std::mem::take(&mut self.peers).into_keys() {
            self.outputs.extend(news.clone().map(|message| Output::Send(member, message)));
        }
    }

    fn lose(&mut self, culprit: MemberId, charge: Charge, cause: Cause) {
        self.accusations.push((culprit, charge));
        let fault = Fault { from: 0, culprit, cause };
        if self.fails(0) { self.losses.push(fault) } else { self.declare(fault) }
    }

    /// Whether we have lately woken from a stop that would explain a silence.
    pub(crate) fn was_stopped(&mut self, now: Instant) -> bool {
        self.note_stall(now);
        self.last_stall.is_some_and(|woke| now - woke < self.liveness)
    }

    fn note_stall(&mut self, now: Instant) {
        if now.saturating_duration_since(self.last_tick) > self.liveness / 2 {
            self.last_stall = Some(now);
        }
    }

    fn declare_unless_explained(&mut self, fault: Fault) {
        if !self.fails(fault.from.max(self.ledger.unfinished())) {
            self.declare(fault);
        }
    }

    fn fails(&self, number: u64) -> bool {
        self.faults.last().is_some_and(|fault| fault.from <= number)
    }

    fn quiet_neighbours(&self, is_too_old: impl Fn(Instant) -> bool) -> Vec<MemberId> {
        let quiet =
            self.peers.iter().filter(|(_, peer)| peer.is_neighbour && is_too_old(peer.heard));
        quiet.map(|(&member, _)| member).collect()
    }

    fn handle_claim(&mut self, number: u64, member: MemberId, call: Signature) {
        match self.claims.hear(number, (member, call)) {
            Ok(false) => {}
            Ok(true) => {
                self.spread(&Message::Claim { number, member, call });
                self.claims.compare().into_iter().for_each(|fault| self.declare(fault));
            }
            Err(fault) => self.declare(fault),
        }
    }

    fn spread(&mut self, message: &Message) {
        let neighbours = self.peers.iter().filter(|(_, peer)| peer.is_neighbour);
        self.outputs.extend(neighbours.map(|(&member, _)| Output::Send(member, message.clone())));
    }
}
