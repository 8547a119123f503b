//! A lane's executor, and the links that the agent brings it.

use std::collections::BTreeSet;
use std::io;
use std::sync::mpsc::Receiver;

use ringfold_transport::shm::Mooring;

use crate::Rank;
use crate::execute::{Executor, Operation, Pace};
use crate::lane::Lane;
use crate::membership::{Delivery, MemberId, Plea};

pub(in crate::lane) struct Links {
    pub(in crate::lane) executor: Executor,
    deliveries: Receiver<(MemberId, Delivery)>,
    /// The peers whose wires have been asked for.
    requested: BTreeSet<Rank>,
    /// The local peers, until the channel has a link to each.
    locals: Vec<(Rank, Option<Mooring>)>,
}

impl Links {
    /// `locals` are the local peers that the executor's channel has yet to moor to.
    pub(in crate::lane) fn new(
        mut executor: Executor,
        deliveries: Receiver<(MemberId, Delivery)>,
        locals: impl Iterator<Item = Rank>,
        pace: Pace,
    ) -> Self {
        executor.channel.set_looks(pace.looks());
        let locals = locals.map(|peer| (peer, None)).collect();
        Self { executor, deliveries, requested: BTreeSet::new(), locals }
    }

    /// A local peer that has yet to open its end of the lane.
    #[inline]
    pub(super) fn unmoored(&mut self, lane: &Lane) -> io::Result<Option<Rank>> {
        if self.locals.is_empty() { Ok(None) } else { self.moor(lane) }
    }

    /// Asks for the wires that an operation lacks. Returns a peer whose wire is still not open.
    #[cold]
    pub(super) fn open_wires(&mut self, operation: &Operation, lane: &Lane) -> Option<Rank> {
        let unopened = self.executor.unopened(operation).to_vec();
        for &peer in unopened.iter().filter(|&&peer| self.requested.insert(peer)) {
            lane.intercom.post(Plea::Open(lane.id, lane.member(peer)));
        }
        self.collect(lane);
        unopened.into_iter().find(|&peer| !self.executor.channel.is_open(peer))
    }

    #[cold]
    fn moor(&mut self, lane: &Lane) -> io::Result<Option<Rank>> {
        self.collect(lane);
        if let Some(&(peer, _)) = self.locals.iter().find(|(_, mooring)| mooring.is_none()) {
            return Ok(Some(peer));
        }
        let moorings = self.locals.drain(..).filter_map(|(peer, mooring)| Some((peer, mooring?)));
        self.executor.channel.moor(moorings.collect())?;
        self.executor.channel.set_looks(lane.pace.looks());
        Ok(None)
    }

    fn collect(&mut self, lane: &Lane) {
        let channel = &mut self.executor.channel;
        for (member, delivery) in self.deliveries.try_iter() {
            match (lane.rank_of(member), delivery) {
                (Some(peer), Delivery::Wire(wire)) if !channel.is_open(peer) => {
                    channel.attach(peer, wire)
                }
                (Some(peer), Delivery::Mooring(mooring)) => {
                    let place = self.locals.iter_mut().find(|(local, _)| *local == peer);
                    place.map(|(_, place)| place.insert(mooring));
                }
                _ => {}
            }
        }
    }
}
