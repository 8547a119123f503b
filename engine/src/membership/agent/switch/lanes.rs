//! The agent's work for the lanes: it brings them their links, and carries their news.

use std::collections::BTreeMap;
use std::time::Instant;

use ringfold_transport::ChannelId;
use ringfold_transport::shm::Mooring;

use super::Switch;
use crate::membership::protocol::watch::{Deed, Message, Rumour, SideWatch};
use crate::membership::view::MemberId;
use crate::membership::{Cause, Charter, Delivery, Fault, LaneId, Plea, Scope, Strand};

/// Those of one epoch.
pub(super) struct Lanes {
    pub(super) side_watch: SideWatch,
    pub(super) open: BTreeMap<LaneId, Charter>,
    /// What has come for lanes that we have yet to open.
    waiting: Vec<(LaneId, MemberId, Delivery)>,
}

impl Lanes {
    pub(super) fn new(side_watch: SideWatch) -> Self {
        Self { side_watch, open: BTreeMap::new(), waiting: Vec::new() }
    }

    pub(super) fn deliver(&mut self, lane: LaneId, member: MemberId, delivery: Delivery) {
        let Some(charter) = self.open.get(&lane) else {
            return self.waiting.push((lane, member, delivery));
        };
        let _ = charter.deliveries.send((member, delivery));
        charter.alarm.waker().wake();
    }

    /// Fails our own lanes, and tells nobody: the others have gone on.
    pub(super) fn evict(&self, fault: &Fault) {
        let side = self.open.values().filter(|charter| charter.id != LaneId::WORLD);
        side.for_each(|charter| charter.alarm.raise(&Fault { from: 0, ..fault.clone() }));
    }

    fn enrol(&mut self, charter: Charter) {
        let id = charter.id;
        self.side_watch.enrol(&charter);
        self.open.insert(id, charter);
        let due: Vec<_> = self.waiting.extract_if(.., |(lane, ..)| *lane == id).collect();
        due.into_iter().for_each(|(lane, member, delivery)| self.deliver(lane, member, delivery));
    }
}

impl Switch {
    pub(super) fn handle_plea(&mut self, epoch: u64, plea: Plea) {
        // Whatever the epoch, since a berth is not free again until its peers have heard of it.
        if let Plea::Enrol(Charter { id, berth: Some((berth, members)), .. }) = &plea {
            self.tell_locals(members, epoch, &Message::Berth(*id, *berth));
        }
        let Some(duty) = self.duty.as_mut().filter(|duty| duty.view.epoch == epoch) else { return };
        let (now, lanes) = (Instant::now(), &mut duty.lanes);
        match plea {
            Plea::Enrol(charter) => lanes.enrol(charter),
            Plea::Close(scope) => self.close_lanes(scope),
            Plea::Open(lane, member) => self.open_wire(lane, member),
            Plea::Knock(lane) => self.knock(lane),
            Plea::Declare(LaneId::WORLD, fault) => duty.watch.declare(fault),
            Plea::Declare(lane, fault) => lanes.side_watch.start(Rumour::Fault(lane, fault)),
            Plea::Suspect(lane, fault) => self.suspect_in(lane, fault),
            Plea::Overdue(LaneId::WORLD, number, timeout) => {
                duty.watch.handle_overdue(number, timeout, now)
            }
            Plea::Overdue(lane, number, timeout) => {
                lanes.side_watch.start(Rumour::Overdue { lane, number, timeout })
            }
            Plea::EndAll(fault) => lanes.side_watch.start(Rumour::Over(fault)),
        }
        self.watch(|_| {});
    }

    /// Takes a mooring even on a berth of an epoch that is over, since letting go of it frees it.
    pub(super) fn handle_berth(
        &mut self,
        member: MemberId,
        epoch: u64,
        lane: LaneId,
        id: ChannelId,
    ) {
        let mooring = self.locals.get(&member).and_then(|(_, peer)| Mooring::new(peer, id));
        let duty = self.duty.as_mut().filter(|duty| duty.view.epoch == epoch);
        if let Some((duty, mooring)) = duty.zip(mooring) {
            duty.lanes.deliver(lane, member, Delivery::Mooring(mooring));
        }
    }

    /// A message of this epoch that is about side lanes.
    pub(super) fn handle_lane_message(&mut self, from: MemberId, message: &Message) {
        let Some(lanes) = self.duty.as_mut().map(|duty| &mut duty.lanes) else { return };
        match message {
            // Whether this member was stopped, or its accuser cut off, is for the watch to say.
            &Message::Rumour(Rumour::Loss(Fault { from, culprit, cause: Cause::Silent(time) }))
                if culprit == self.me =>
            {
                let fault = Fault { from, culprit, cause: Cause::Unheard(time) };
                lanes.side_watch.hear(Rumour::Loss(fault));
            }
            Message::Rumour(rumour) => lanes.side_watch.hear(rumour.clone()),
            &Message::Knock(lane) => lanes.side_watch.act_on(Rumour::Knock(lane)),
            Message::Unberth(scope) => {
                lanes.waiting.retain(|&(lane, member, _)| member != from || !scope.covers(lane));
            }
            _ => {}
        }
    }

    pub(super) fn suspect_in(&mut self, lane: LaneId, fault: Fault) {
        let Some(duty) = &mut self.duty else { return };
        match lane {
            LaneId::WORLD => duty.watch.suspect(fault, Instant::now()),
            _ => duty.lanes.side_watch.suspect(lane, fault, Instant::now()),
        }
    }

    /// Passes on the aborts of subgroups, and that of the whole group, which reaches them all.
    pub(super) fn notice_aborts(&mut self) {
        let Some(Lanes { side_watch, open, .. }) = self.duty.as_mut().map(|duty| &mut duty.lanes)
        else {
            return;
        };
        for charter in open.values().filter(|charter| charter.alarm.is_aborted()) {
            let fault = Fault {
                from: charter.ledger.unfinished(),
                culprit: self.me,
                cause: Cause::Aborted,
            };
            side_watch.start(match charter.id {
                LaneId::WORLD => Rumour::Over(fault),
                lane => Rumour::Fault(lane, fault),
            });
        }
    }

    /// Does what the side watch asks for, but returns the faults to raise once the news is out.
    pub(super) fn spread_rumours(&mut self) -> Vec<(LaneId, Fault)> {
        let (Some(duty), mut faults) = (&mut self.duty, Vec::new()) else { return Vec::new() };
        while let Some(deed) = duty.lanes.side_watch.poll_deed() {
            match deed {
                Deed::Spread(rumour, is_ours) => {
                    let message = (duty.view.epoch, Message::Rumour(rumour));
                    let links =
                        duty.watch.listeners(is_ours).filter_map(|it| duty.controls.get(&it));
                    links.for_each(|&id| self.switchboard.send(id, &message));
                }
                Deed::Raise(lane, fault) => faults.push((lane, fault)),
                Deed::Serve(lane) => {
                    let group = duty.lanes.open.get(&LaneId::of_group(lane.group));
                    group.and_then(|group| group.porter.as_ref()).inspect(|porter| porter(lane));
                }
            }
        }
        faults
    }

    fn close_lanes(&mut self, scope: Scope) {
        let Some(duty) = &mut self.duty else { return };
        let (epoch, Lanes { side_watch, open, waiting }) = (duty.view.epoch, &mut duty.lanes);
        side_watch.leave(scope, true);
        waiting.retain(|&(lane, ..)| !scope.covers(lane));
        let closed = open.values_mut().filter(|charter| scope.covers(charter.id));
        let mut told: Vec<_> =
            closed.filter_map(|it| it.berth.take()).flat_map(|it| it.1).collect();
        open.retain(|&lane, _| !scope.covers(lane));
        told.sort_unstable();
        told.dedup();
        self.tell_locals(&told, epoch, &Message::Unberth(scope));
    }

    /// A member that we have a link to is told alone, and any other through everybody.
    fn knock(&mut self, lane: LaneId) {
        let (Some(duty), Strand::Fetches([_, owner])) = (&mut self.duty, lane.strand) else {
            return;
        };
        match duty.controls.get(&owner) {
            Some(&id) => self.switchboard.send(id, &(duty.view.epoch, Message::Knock(lane))),
            None => duty.lanes.side_watch.start(Rumour::Knock(lane)),
        }
    }

    fn tell_locals(&mut self, members: &[MemberId], epoch: u64, message: &Message) {
        for &(id, _) in members.iter().filter_map(|member| self.locals.get(member)) {
            self.switchboard.send(id, &(epoch, message));
        }
    }
}
