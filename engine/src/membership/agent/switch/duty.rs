//! The agent's work once there is a view: linking up, and running the watch.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::{Duration, Instant};

use ringfold_transport::Channel;
use ringfold_transport::control::{ConnectionId, Event, Interface, Target};

use super::lanes::Lanes;
use super::{Installed, Intro, Purpose, Role, Switch, WORLD};
use crate::Rank;
use crate::membership::host::endpoint;
use crate::membership::protocol::roster::Charge;
use crate::membership::protocol::watch::{Output, Rumour, SideWatch, Watch};
use crate::membership::view::MemberId;
use crate::membership::{Cause, Fault, LaneId, Ledger, View};

/// Enough to try all of a member's addresses.
pub(super) const DIALLING_MIN: Duration = Duration::from_secs(5);

/// How long a member has to answer.
pub(crate) fn dialling_time(liveness: Duration) -> Duration {
    liveness.max(DIALLING_MIN)
}
const ADVICE: &str = "set RINGFOLD_PORTS behind a firewall, and RINGFOLD_ADVERTISE behind NAT";

pub(super) struct Duty {
    pub(super) view: Arc<View>,
    pub(super) watch: Watch,
    pub(super) lanes: Lanes,
    pub(super) ledger: Arc<Ledger>,
    /// The links that the watch talks over.
    pub(super) controls: BTreeMap<MemberId, ConnectionId>,
    /// The joiner waits until there are control links to these neighbours.
    pub(super) unlinked: BTreeSet<MemberId>,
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
        let last_epoch = self.epoch();
        self.watch(|watch| watch.leave(Cause::Moved));
        let local_ranks = view.topology.local_ranks(view.rank).iter().copied();
        let local_ranks: Vec<_> = local_ranks.filter(|&rank| rank != view.rank).collect();
        let channel = match self.open_channel(&view, &local_ranks) {
            Ok(channel) => channel,
            Err(error) => return drop(reply.send(Err(error))),
        };
        let next = local_ranks.iter().find(|&&rank| rank > view.rank).or(local_ranks.first());
        let ward = next.and_then(|&rank| self.locals.get(&view.members[rank].id));
        self.sentry.post(ward.map(|(_, peer)| Arc::clone(peer)));
        self.alarm.reset();
        self.wires.forget_before(view.epoch);
        let (now, neighbours) = (Instant::now(), view.neighbours());
        let mut watch = Watch::new(self.me, self.liveness, Arc::clone(&ledger), now);
        let (mut controls, mut dead) = (BTreeMap::new(), Vec::new());
        for rank in local_ranks {
            let member = view.members[rank].id;
            watch.handle_link(member, neighbours.contains(&rank), now);
            match self.locals.get(&member) {
                Some(&(id, _)) => _ = controls.insert(member, id),
                None => dead.push(member),
            }
        }
        let remote: Vec<_> = neighbours.into_iter().filter(|&rank| !view.is_local(rank)).collect();
        let unlinked = remote.iter().map(|&rank| view.members[rank].id).collect();
        // Later than a dialler gives up, since it knows more about what went wrong.
        let link_by = now + dialling_time(self.liveness) + DIALLING_MIN;
        // Newcomers never dial, and get higher ranks, so a group on one host need not listen.
        let is_one_host = view.topology.hosts().len() == 1;
        let interfaces = if is_one_host { Vec::new() } else { endpoint::interfaces() };
        if is_one_host {
            self.switchboard.stop_listening();
        }
        let (epoch, joiner) = (view.epoch, None);
        let unknown = view.members.iter().find(|it| it.is_unknown()).map(|member| member.id);
        let lanes = Lanes::new(SideWatch::new(self.me, Arc::clone(&ledger)));
        self.duty = Some(Duty {
            view,
            watch,
            lanes,
            ledger,
            controls,
            unlinked,
            link_by,
            interfaces,
            joiner,
        });

        self.relink(last_epoch);
        remote.into_iter().for_each(|rank| self.dial(rank, Purpose::Control(epoch)));
        // The channel lacks these, so the joiner gets it only once the alarm is raised for them.
        dead.into_iter().for_each(|member| self.watch(|watch| watch.handle_closed(member)));
        // It may only have been away from the store. But those who have its card would derive other
        // thresholds and paths than we do, so no call of this view may finish.
        if let Some(culprit) = unknown {
            let cause = Cause::Unreachable("it left before we had its card".into(), self.me);
            self.watch(|watch| watch.declare(Fault { from: 0, culprit, cause }));
        }
        self.duty.as_mut().expect("just made").joiner = Some((channel, reply));
        self.watch(|_| {});
    }

    /// The pairings are those of the last view, and so are their queues.
    fn open_channel(&self, view: &View, local_ranks: &[Rank]) -> io::Result<Channel> {
        let peer =
            |&rank: &Rank| Some((rank, Arc::clone(&self.locals.get(&view.members[rank].id)?.1)));
        let local: Vec<_> = local_ranks.iter().filter_map(peer).collect();
        let kept: Vec<_> = local.iter().map(|(_, peer)| Arc::clone(peer)).collect();
        let (pool, size) = (self.pool.as_ref(), view.members.len());
        pool.map(|pool| pool.renew(&kept)).transpose()?;
        let mut channel =
            Channel::with_waker(WORLD, size, pool, local, self.alarm.waker().clone())?;
        channel.discard_before(view.epoch as u32);
        Ok(channel)
    }

    /// Connects to a higher rank. A lower one connects to us.
    pub(super) fn dial(&mut self, rank: Rank, purpose: Purpose) {
        let Some(duty) = self.duty.as_ref().filter(|duty| rank > duty.view.rank) else { return };
        let member = &duty.view.members[rank];
        let Some(endpoint) = &member.tcp else {
            return self.suspect(
                purpose.lane(),
                member.id,
                "it left before we had its address".into(),
            );
        };
        let id = self.switchboard.reach(Target {
            name: member.id.0,
            addresses: endpoint.candidates(&duty.interfaces),
            deadline: Instant::now() + dialling_time(self.liveness),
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
                self.suspect(
                    purpose.lane(),
                    member.id,
                    format!("cannot connect to {reason}; {ADVICE}"),
                );
            }
            (_, Purpose::Wire(opening)) => self.handle_opening(id, member.id, opening),
            _ => self.link(id, member.id, view.epoch),
        }
    }

    /// We could not link to a member. A recovery must not keep both of us, unless our own stop
    /// may be why.
    pub(super) fn suspect(&mut self, lane: LaneId, culprit: MemberId, reason: String) {
        if !self.duty.as_mut().is_some_and(|duty| duty.watch.was_stopped(Instant::now())) {
            self.desk.accuse(self.epoch(), culprit, Charge::Silent);
        }
        self.blame(lane, culprit, reason);
    }

    /// Fails the current call for lack of a link, unless the member turns out to be gone.
    pub(super) fn blame(&mut self, lane: LaneId, culprit: MemberId, reason: String) {
        let Some(duty) = &self.duty else { return };
        let ledger = duty.lanes.open.get(&lane).map_or(&duty.ledger, |charter| &charter.ledger);
        let cause = Cause::Unreachable(reason, self.me);
        self.suspect_in(lane, Fault { from: ledger.unfinished(), culprit, cause });
    }

    /// Blames a neighbour that should have dialled us by now.
    fn miss_dialler(&mut self) {
        let Some(Duty { view, unlinked, link_by, joiner: Some(_), .. }) = &self.duty else {
            return;
        };
        if let (Some(&member), Some(endpoint)) = (unlinked.first(), &view.members[view.rank].tcp)
            && Instant::now() >= *link_by
        {
            self.blame(
                LaneId::WORLD,
                member,
                format!("no connection from it came to {endpoint}; {ADVICE}"),
            );
        }
    }

    /// Passes on an abort, what the store has said, and the time.
    pub(super) fn keep_watch(&mut self) {
        self.miss_dialler();
        let Some(Duty { ledger, watch, .. }) = &self.duty else { return };
        let (now, from, culprit) = (Instant::now(), ledger.unfinished(), self.me);
        let fault = |cause| Fault { from, culprit, cause };
        if now >= watch.next_tick() {
            self.close_retired(now);
            self.duty.iter_mut().for_each(|duty| duty.lanes.side_watch.handle_tick(now));
            self.watch(|watch| watch.handle_tick(now));
        }
        if self.alarm.is_aborted() {
            self.watch(|watch| watch.declare(fault(Cause::Aborted)));
        }
        self.notice_aborts();
        if self.evicted {
            self.alarm.raise(&fault(Cause::Evicted));
            self.duty.iter_mut().for_each(|duty| duty.lanes.evict(&fault(Cause::Evicted)));
        } else if self.abandoned.epoch >= self.epoch() {
            // The cause is on its way over the links, unless some member never entered this view.
            let is_linked = from > 0 || self.abandoned.all_entered;
            self.watch(|watch| match is_linked {
                true => watch.suspect(fault(Cause::Abandoned), now),
                false => watch.declare(fault(Cause::Abandoned)),
            });
        }
        self.watch(|_| {});
    }

    /// Tells the watch something, and does what it then asks for.
    pub(super) fn watch(&mut self, tell: impl FnOnce(&mut Watch)) {
        let Some(duty) = &mut self.duty else { return };
        tell(&mut duty.watch);
        let mut faults = Vec::new();
        while let Some(output) = duty.watch.poll_output() {
            match output {
                Output::Send(member, message) => {
                    let id = duty.controls.get(&member);
                    id.inspect(|&&id| self.switchboard.send(id, &(duty.view.epoch, message)));
                }
                Output::Raise(fault) => {
                    duty.lanes.side_watch.handle_world_fault(&fault);
                    faults.push((LaneId::WORLD, fault));
                }
            }
        }
        while let Some(fault) = duty.watch.poll_loss() {
            duty.lanes.side_watch.start(Rumour::Loss(fault));
        }
        faults.extend(self.spread_rumours());
        let Some(duty) = &mut self.duty else { return };
        // The news has gone out first, since a program may react to its error by dying.
        for (lane, fault) in faults {
            let side = duty.lanes.open.get(&lane).map(|charter| &charter.alarm);
            side.or((lane == LaneId::WORLD).then_some(&self.alarm)).inspect(|it| it.raise(&fault));
        }
        while let Some((member, charge)) = duty.watch.poll_accusation() {
            self.desk.accuse(duty.view.epoch, member, charge);
        }
        if let Some((channel, reply)) =
            duty.joiner.take_if(|_| duty.unlinked.is_empty() || self.alarm.is_raised(0))
        {
            let _ = reply.send(Ok(channel));
        }
    }
}
