//! The background thread's work once there is a view: linking up, and running the watch.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use ringfold_transport::Channel;
use ringfold_transport::control::{ConnectionId, Event, Interface, Target};

use super::{Installed, Intro, Purpose, Role, Switch, WORLD};
use crate::Rank;
use crate::membership::endpoint;
use crate::membership::view::MemberId;
use crate::membership::watch::{Output, Watch};
use crate::membership::{Alarm, Cause, Fault, Ledger, View};

/// A member has the liveness time to answer, but at least this: enough to try all of its addresses.
const DIALLING_MIN: Duration = Duration::from_secs(5);
const ADVICE: &str = "set RINGFOLD_PORTS behind a firewall, and RINGFOLD_ADVERTISE behind NAT";

pub(super) struct Duty {
    pub(super) view: Arc<View>,
    pub(super) alarm: Arc<Alarm>,
    pub(super) watch: Watch,
    pub(super) ledger: Arc<Ledger>,
    /// The joiner waits until there are control links to these neighbours.
    unlinked: BTreeSet<MemberId>,
    /// When to stop waiting for those of them that should dial us.
    link_by: Instant,
    interfaces: Vec<Interface>,
    joiner: Option<(Channel, Sender<Installed>)>,
}

impl Switch {
    pub(super) fn install(
        &mut self,
        view: Arc<View>,
        ledger: Arc<Ledger>,
        reply: Sender<Installed>,
    ) {
        self.close_unneeded(&view);
        let local = self
            .locals
            .iter()
            .filter_map(|(&member, peer)| Some((view.rank_of(member)?, Arc::clone(peer))));
        let channel =
            match Channel::new(WORLD, view.members.len(), self.pool.as_ref(), local.collect()) {
                Ok(channel) => channel,
                Err(error) => return drop(reply.send(Err(error))),
            };
        let (now, neighbours) = (Instant::now(), view.neighbours());
        let mut watch = Watch::new(self.me, self.liveness, Arc::clone(&ledger), now);
        for rank in view.topology.local_ranks(view.rank).iter().filter(|&&rank| rank != view.rank) {
            watch.handle_link(view.members[*rank].id, neighbours.contains(rank), now);
        }
        let remote: Vec<_> = neighbours.into_iter().filter(|&rank| !view.is_local(rank)).collect();
        let unlinked = remote.iter().map(|&rank| view.members[rank].id).collect();
        let alarm = Arc::new(Alarm::new(channel.waker(), self.switchboard.waker()));
        // Later than a dialler gives up, since it knows more about what went wrong.
        let link_by = now + self.dialling_time() + DIALLING_MIN;
        let interfaces =
            if view.topology.hosts().len() == 1 { Vec::new() } else { endpoint::interfaces() };
        let joiner = Some((channel, reply));
        self.duty =
            Some(Duty { view, alarm, watch, ledger, unlinked, link_by, interfaces, joiner });

        remote.into_iter().for_each(|rank| self.dial(rank, Purpose::Control));
        let early = |(&id, role): (&ConnectionId, &Role)| {
            if let Role::Early(member) = role { Some((id, *member)) } else { None }
        };
        for (id, member) in self.roles.iter().filter_map(early).collect::<Vec<_>>() {
            self.link(id, member);
        }
        std::mem::take(&mut self.early)
            .into_iter()
            .for_each(|(id, event)| self.handle_event(id, event));
        self.watch(|_| {});
    }

    /// Drops the pairings that the topology does not use, and in one host stops listening at all.
    fn close_unneeded(&mut self, view: &View) {
        self.locals
            .retain(|&member, _| view.rank_of(member).is_some_and(|rank| view.is_local(rank)));
        self.controls.retain(|member, id| {
            let needed = self.locals.contains_key(member);
            if !needed {
                self.switchboard.close(*id);
                self.roles.remove(id);
            }
            needed
        });
        if view.topology.hosts().len() == 1 {
            self.switchboard.stop_listening();
        }
    }

    fn dialling_time(&self) -> Duration {
        self.liveness.max(DIALLING_MIN)
    }

    /// Connects to a higher rank. A lower one connects to us.
    pub(super) fn dial(&mut self, rank: Rank, purpose: Purpose) {
        let Some(duty) = self.duty.as_ref().filter(|duty| rank > duty.view.rank) else { return };
        let member = &duty.view.members[rank];
        let Some(endpoint) = &member.tcp else { return };
        let id = self.switchboard.reach(Target {
            name: member.id.0,
            addresses: endpoint.candidates(&duty.interfaces),
            deadline: Instant::now() + self.dialling_time(),
            persistent: true,
        });
        self.switchboard.send(id, &Intro { from: self.me, purpose });
        self.roles.insert(id, Role::Dialling(rank, purpose));
    }

    pub(super) fn conclude_dial(
        &mut self,
        id: ConnectionId,
        rank: Rank,
        purpose: Purpose,
        event: Event,
    ) {
        let Some(Duty { view, .. }) = &self.duty else { return };
        let member = &view.members[rank];
        if let Some(address) = self.switchboard.peer_address(id) {
            tracing::debug!("rank {} reached rank {rank} at {address}", view.rank);
        }
        match (event, purpose) {
            (Event::Closed(reason), _) => {
                self.suspect(member.id, format!("cannot connect to {reason}; {ADVICE}"));
            }
            (_, Purpose::Wire(opening)) => self.handle_opening(id, member.id, opening),
            _ => self.link(id, member.id),
        }
    }

    /// Fails the current call for lack of a link, unless the member turns out to be gone.
    pub(super) fn suspect(&mut self, culprit: MemberId, reason: String) {
        let from = self.duty.as_ref().map_or(0, |duty| duty.ledger.standing().unfinished());
        let fault = Fault { from, culprit, cause: Cause::Unreachable(reason, self.me) };
        self.watch(|watch| watch.suspect(fault, Instant::now()));
    }

    /// Makes a TCP connection the control link to a neighbour.
    pub(super) fn link(&mut self, id: ConnectionId, member: MemberId) {
        if !self.duty.as_mut().is_some_and(|duty| duty.unlinked.remove(&member)) {
            self.roles.remove(&id);
            return self.switchboard.close(id);
        }
        self.roles.insert(id, Role::Control(member));
        self.controls.insert(member, id);
        self.watch(|watch| watch.handle_link(member, true, Instant::now()));
    }

    /// Blames a neighbour that should have dialled us by now.
    fn miss_dialler(&mut self) {
        let Some(Duty { view, unlinked, link_by, joiner: Some(_), .. }) = &self.duty else {
            return;
        };
        if let (Some(&member), Some(endpoint)) = (unlinked.first(), &view.members[view.rank].tcp)
            && Instant::now() >= *link_by
        {
            self.suspect(member, format!("no connection from it came to {endpoint}; {ADVICE}"));
        }
    }

    /// Passes on an abort, and the time.
    pub(super) fn keep_watch(&mut self) {
        self.miss_dialler();
        let Some(Duty { alarm, ledger, .. }) = &self.duty else { return };
        let abort = alarm.is_aborted().then(|| Fault {
            from: ledger.standing().unfinished(),
            culprit: self.me,
            cause: Cause::Aborted,
        });
        self.watch(|watch| {
            abort.into_iter().for_each(|fault| watch.declare(fault));
            let now = Instant::now();
            if now >= watch.next_tick() {
                watch.handle_tick(now);
            }
        });
    }

    /// Tells the watch something, and does what it then asks for.
    pub(super) fn watch(&mut self, tell: impl FnOnce(&mut Watch)) {
        let Some(duty) = &mut self.duty else { return };
        tell(&mut duty.watch);
        let mut faults = Vec::new();
        while let Some(output) = duty.watch.poll_output() {
            match output {
                Output::Send(member, message) => self
                    .controls
                    .get(&member)
                    .into_iter()
                    .for_each(|&id| self.switchboard.send(id, &message)),
                Output::Raise(fault) => faults.push(fault),
            }
        }
        // The news has gone out first, since a program may react to its error by dying.
        faults.iter().for_each(|fault| duty.alarm.raise(fault));
        if let Some((channel, reply)) =
            duty.joiner.take_if(|_| duty.unlinked.is_empty() || duty.alarm.is_raised(0))
        {
            let _ = reply.send(Ok((channel, Arc::clone(&duty.alarm))));
        }
    }
}
