//! Real rosters, with models of all that surrounds them: programs, links and heartbeats.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use fastrand::Rng;

use super::super::{Charge, Exit, FIRST_EPOCH, Place, Record, Roster, Stage, Terms};
use super::store::Store;
use crate::membership::view::{MemberId, neighbours};

const TICK: Duration = Duration::from_millis(25);
/// In ticks.
pub(super) const LIVENESS: u32 = 40;

/// What a member's program is doing.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Program {
    Starting,
    /// In `init` or `recover`.
    Waiting,
    /// In the barrier that opens a view.
    Entering,
    Training,
    /// In an `update` that has agreed on a newer view.
    Moving,
    /// A call has failed, and it has yet to recover.
    Failed,
    Ended,
}

pub(super) struct Node {
    pub(super) roster: Roster,
    pub(super) program: Program,
    /// The epoch that it entered last.
    epoch: Option<u64>,
    pub(super) paused_until: u32,
    pub(super) cut_from_store_until: u32,
    /// Nodes on different sides cannot reach each other.
    pub(super) side: bool,
    /// Whether anything has happened that could justify evicting it.
    pub(super) suspect: bool,
    last_ran: u32,
    last_saw_store: u32,
}

/// What has become of a view.
#[derive(Default)]
struct Fate {
    entered: usize,
    /// By side: whether a fault has been flooded.
    broken: [bool; 2],
    /// An `update` has agreed to leave it.
    superseded: bool,
}

pub(super) struct World {
    pub(super) random: Rng,
    pub(super) tick: u32,
    pub(super) nodes: Vec<Node>,
    pub(super) store: Store,
    pub(super) split_since: u32,
    /// The epoch and the size of the last step that a whole group took, and its tick.
    pub(super) last_step: (u64, usize, u32),
    /// As in etcd, a crash does not end a lease.
    leases_linger: bool,
    /// Else only the store tells of a fault that a member has not seen itself.
    floods: bool,
    fates: BTreeMap<u64, Fate>,
    start: Instant,
}

impl World {
    pub(super) fn new(mut random: Rng, terms: Terms) -> Self {
        let place = |id| Place { id: MemberId(id), host: id as u32 / 8, wired: true };
        let places = (0..terms.size_first as u64).map(place).collect();
        let first = Record { epoch: FIRST_EPOCH, places, planned: false, detached: vec![], terms };
        let (leases_linger, floods, first) = (random.bool(), random.u8(..8) > 0, Arc::new(first));
        let (nodes, store, fates, last_step) = Default::default();
        let (tick, split_since, start) = (0, 0, Instant::now());
        let mut world = Self {
            random,
            tick,
            nodes,
            store,
            split_since,
            last_step,
            leases_linger,
            floods,
            fates,
            start,
        };
        world.store.history.insert(FIRST_EPOCH, Arc::clone(&first));
        // `init` returns only once every founder's status is in the store.
        for &Place { id, .. } in &first.places {
            let mut roster = Roster::new(id, TICK * LIVENESS);
            roster.found(Arc::clone(&first));
            world.store.connect(id, 0);
            roster.handle_connected(start);
            world.store.serve(id, roster.poll_output(start).unwrap());
            world.add(roster, Program::Training, Some(FIRST_EPOCH));
        }
        world
    }

    pub(super) fn start_newcomer(&mut self) {
        let id = MemberId(self.nodes.len() as u64);
        self.add(Roster::new(id, TICK * LIVENESS), Program::Starting, None);
    }

    fn add(&mut self, roster: Roster, program: Program, epoch: Option<u64>) {
        let (last_ran, last_saw_store) = (self.tick, self.tick);
        let (paused_until, cut_from_store_until, side, suspect) = Default::default();
        self.nodes.push(Node {
            roster,
            program,
            epoch,
            paused_until,
            cut_from_store_until,
            side,
            suspect,
            last_ran,
            last_saw_store,
        });
    }

    pub(super) fn end(&mut self, index: usize) {
        self.nodes[index].program = Program::Ended;
        if !self.leases_linger && self.tick >= self.nodes[index].cut_from_store_until {
            self.store.expire(MemberId(index as u64));
        }
    }

    /// A mismatch, a timeout or an abort.
    pub(super) fn fail_call(&mut self, index: usize) {
        let Node { epoch, side, .. } = self.nodes[index];
        epoch.into_iter().for_each(|epoch| self.fate(epoch).broken[usize::from(side)] = true);
    }

    pub(super) fn advance(&mut self) {
        self.tick += 1;
        let mut order: Vec<_> = (0..self.nodes.len()).collect();
        self.random.shuffle(&mut order);
        for index in order {
            self.serve(index);
            let node = &mut self.nodes[index];
            if node.program != Program::Ended && self.tick >= node.paused_until {
                node.last_ran = self.tick;
                self.listen(index);
                self.watch(index);
                self.run(index);
                self.speak(index);
            }
        }
        self.step();
    }

    fn now(&self) -> Instant {
        self.start + TICK * self.tick
    }

    fn fate(&mut self, epoch: u64) -> &mut Fate {
        self.fates.entry(epoch).or_default()
    }

    /// How many of so many queued messages get through in this tick.
    fn some_of(&mut self, queued: usize) -> usize {
        if queued == 0 || self.random.bool() { queued } else { self.random.usize(..queued) }
    }

    /// The store's side of one connection. Requests can land after their sender has died.
    fn serve(&mut self, index: usize) {
        let id = MemberId(index as u64);
        let Some(connection) = self.store.connections.get(&id) else { return };
        if self.tick - connection.last_heard > LIVENESS {
            self.store.expire(id);
        } else if self.tick >= self.nodes[index].cut_from_store_until {
            for _ in 0..self.some_of(connection.requests.len()) {
                let request = self.store.connections.get_mut(&id).unwrap().requests.pop_front();
                self.store.serve(id, request.unwrap());
            }
        }
    }

    fn listen(&mut self, index: usize) {
        let (id, now, node) = (MemberId(index as u64), self.now(), &mut self.nodes[index]);
        if self.tick < node.cut_from_store_until {
            if self.tick - node.last_saw_store > LIVENESS {
                node.roster.handle_disconnected();
            }
            return;
        }
        node.last_saw_store = self.tick;
        if node.roster.session.is_none() || !self.store.connections.contains_key(&id) {
            self.store.connect(id, self.tick);
            node.roster.handle_connected(now);
        }
        for watch in 0..2 {
            let count = self.some_of(self.store.connections[&id].watches[watch].len());
            let connection = self.store.connections.get_mut(&id).unwrap();
            connection.last_heard = self.tick;
            for news in connection.watches[watch].drain(..count) {
                self.nodes[index].roster.handle_news(news, now);
            }
        }
    }

    fn speak(&mut self, index: usize) {
        let now = self.now();
        while let Some(output) = self.nodes[index].roster.poll_output(now) {
            if let Some(connection) = self.store.connections.get_mut(&MemberId(index as u64)) {
                connection.requests.push_back(output);
            }
        }
    }

    /// Heartbeats between neighbours.
    fn watch(&mut self, index: usize) {
        let Node { epoch: Some(epoch), side, ref roster, .. } = self.nodes[index] else { return };
        let record = Arc::clone(&self.store.history[&epoch]);
        let rank = record.rank_of(roster.me).unwrap();
        for neighbour in neighbours(rank, record.places.len()) {
            let id = record.places[neighbour].id;
            let other = &self.nodes[id.0 as usize];
            let said_goodbye = other.epoch > Some(epoch)
                || other.roster.stage() == Stage::Out(Exit::Detached)
                    && other.program == Program::Ended;
            let silent_since = if other.side == side { other.last_ran } else { self.split_since };
            let charge = if said_goodbye {
                continue;
            } else if other.program == Program::Ended && other.side == side {
                if self.random.bool() { Charge::Gone } else { Charge::Dead }
            } else if self.tick - silent_since > LIVENESS {
                Charge::Silent
            } else {
                continue;
            };
            if self.random.bool() {
                self.nodes[index].roster.accuse(id, charge);
                self.fail_call(index);
            }
        }
    }

    fn run(&mut self, index: usize) {
        if self.random.u8(..4) == 0 {
            return;
        }
        let node = &mut self.nodes[index];
        let fate = self.fates.entry(node.epoch.unwrap_or(0)).or_default();
        let flooded =
            fate.broken[usize::from(node.side)] && (self.floods || self.random.u8(..64) == 0);
        let fails =
            flooded || node.roster.breach().is_some() || !node.roster.status.accuses.is_empty();
        let newest = node.roster.record().cloned();
        let size = node.epoch.map_or(0, |epoch| self.store.history[&epoch].places.len());
        node.program = match (node.program, node.roster.stage()) {
            (_, Stage::Out(Exit::Evicted))
            | (Program::Waiting | Program::Moving, Stage::Out(_)) => {
                let evicted = node.roster.stage() == Stage::Out(Exit::Evicted);
                assert!(node.suspect || !evicted, "member {index} was evicted for nothing");
                return self.end(index);
            }
            (Program::Starting, _) => {
                node.roster.ready(Vec::new(), true);
                Program::Waiting
            }
            (Program::Waiting, Stage::Admitted) => return self.enter(index),
            (Program::Moving, _) if newest.map(|it| it.epoch) > node.epoch => {
                return self.enter(index);
            }
            // A call can finish on one rank and fail on another.
            (Program::Entering | Program::Training, _) if fails && self.random.bool() => {
                Program::Failed
            }
            (Program::Entering, _) if fate.entered == size => {
                node.roster.settle();
                Program::Training
            }
            (Program::Training, _) if fate.superseded => Program::Moving,
            (Program::Failed, _) if self.random.u8(..4) == 0 => {
                node.roster.recover();
                Program::Waiting
            }
            (program, _) => program,
        };
    }

    fn enter(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        let record = Arc::clone(node.roster.record().unwrap());
        assert_eq!(record, self.store.history[&record.epoch], "two views have one epoch");
        assert!(node.epoch < Some(record.epoch) && record.places.len() >= record.terms.size_min);
        node.roster.enter(record.epoch);
        (node.epoch, node.program) = (Some(record.epoch), Program::Entering);
        self.fate(record.epoch).entered += 1;
    }

    /// A group whose members can all work takes a step, which ends with an `update`.
    fn step(&mut self) {
        let members =
            |record: &Record| record.places.iter().map(|place| place.id.0 as usize).collect();
        let is_in = |index: &usize, epoch| {
            let Node { program, epoch: entered, .. } = self.nodes[*index];
            entered == Some(epoch) && matches!(program, Program::Entering | Program::Training)
        };
        let mut live = (self.store.history.iter()).filter(|&(&epoch, record)| {
            record.places.iter().all(|it| is_in(&(it.id.0 as usize), epoch))
        });
        let Some((&epoch, record)) = live.next() else { return };
        assert_eq!(live.next(), None, "a second group is live beside that of epoch {epoch}");
        let members: Vec<usize> = members(record);
        let nodes = || members.iter().map(|&index| &self.nodes[index]);
        let works = |node: &Node| {
            node.program == Program::Training
                && node.last_ran == self.tick
                && node.side == self.nodes[members[0]].side
        };
        if !nodes().all(works) || self.fates.get(&epoch).is_some_and(|fate| fate.superseded) {
            return;
        }
        assert!(epoch >= self.last_step.0, "epoch {epoch} ran after {}", self.last_step.0);
        self.last_step = (epoch, members.len(), self.tick);
        // Rank 0 does not wait for its commit here, which is the case of a store that is slow.
        let superseded =
            nodes().any(|node| node.roster.record().is_some_and(|it| it.epoch > epoch));
        self.fate(epoch).superseded = superseded;
        let commit = self.nodes[members[0]].roster.commit(false);
        let connection = self.store.connections.get_mut(&MemberId(members[0] as u64));
        connection.into_iter().for_each(|it| it.requests.extend(commit.clone()));
    }
}
