//! Opens the links that are not shared memory, and hands them to their lanes.
//!
//! A link starts as its TCP connections. If both members have RDMA they try that, talking over the
//! first connection, and keep the connections for their data only if it does not work.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ringfold_transport::control::ConnectionId;
use ringfold_transport::fork::Fd;
use ringfold_transport::rdma::{self, Host, Monitor, Outcome, Party};
use ringfold_transport::tcp::TcpLink;
use ringfold_transport::{Transport, Wire};
use serde::{Deserialize, Serialize};

use super::{Purpose, Switch};
use crate::Rank;
use crate::counters::Accounts;
use crate::membership::path::{Pair, Path};
use crate::membership::view::MemberId;
use crate::membership::{Cause, Delivery, Fault, LaneId, Paths, View};
use crate::settings::Settings;

/// How often to ask the NICs whether their ports are up and their links whole.
const INSPECTION: Duration = Duration::from_millis(100);

/// What a connection is to a link.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Opening {
    epoch: u64,
    pub(super) lane: LaneId,
    stream: usize,
}

/// A search for an RDMA route. It has a thread, since NICs are slow to set up and heartbeats must go on.
struct Negotiation {
    view: Arc<View>,
    lane: LaneId,
    peer: Rank,
    /// All but the first.
    sockets: Vec<Fd>,
    outcome: Receiver<io::Result<Outcome>>,
    thread: JoinHandle<()>,
}

pub(crate) struct Wires {
    streams: usize,
    rdma: Option<Arc<Host>>,
    /// By member, epoch and lane: the links that still lack some of their streams, or their view.
    gathering: BTreeMap<(MemberId, u64, LaneId), BTreeMap<usize, Fd>>,
    negotiations: Vec<Negotiation>,
    stop: Arc<AtomicBool>,
    monitors: Vec<((LaneId, MemberId), Monitor)>,
    inspected: Instant,
    pub(super) paths: Paths,
    pub(super) accounts: Arc<Accounts>,
}

impl Wires {
    pub(crate) fn new(
        settings: &Settings,
        rdma: Option<Arc<Host>>,
        paths: Paths,
        accounts: Arc<Accounts>,
    ) -> Self {
        let (gathering, negotiations, stop, monitors) = Default::default();
        let (streams, inspected) = (settings.tcp_streams, Instant::now());
        Self { streams, rdma, gathering, negotiations, stop, monitors, inspected, paths, accounts }
    }

    pub(super) fn forget_before(&mut self, epoch: u64) {
        self.gathering.retain(|&(_, of, _), _| of >= epoch);
    }

    /// A NIC, unlike the kernel, drops what it has not yet sent when the process ends.
    pub(super) fn drain(&self) {
        let deadline = Instant::now() + rdma::LINGER;
        self.monitors.iter().for_each(|(_, monitor)| monitor.drain(deadline));
    }
}

impl Drop for Wires {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.negotiations.drain(..).for_each(|negotiation| _ = negotiation.thread.join());
    }
}

impl Switch {
    pub(super) fn open_wire(&mut self, lane: LaneId, member: MemberId) {
        let rank = self.duty.as_ref().and_then(|duty| duty.view.rank_of(member));
        let (Some(rank), epoch) = (rank, self.epoch()) else { return };
        for stream in 0..self.wires.streams {
            self.dial(rank, Purpose::Wire(Opening { epoch, lane, stream }));
        }
    }

    /// At either end, a connection for a link has opened.
    pub(super) fn handle_opening(&mut self, id: ConnectionId, member: MemberId, opening: Opening) {
        let Opening { epoch, lane, stream } = opening;
        if epoch < self.epoch() || stream >= self.wires.streams {
            return self.switchboard.close(id);
        }
        let Some(socket) = self.switchboard.detach(id) else {
            return self.blame(lane, member, "the connection failed as it opened".into());
        };
        self.wires.gathering.entry((member, epoch, lane)).or_default().insert(stream, socket);
    }

    /// Takes each link that is opening as far as it can go.
    pub(super) fn tend_wires(&mut self) {
        let Some(view) = self.duty.as_ref().map(|duty| Arc::clone(&duty.view)) else { return };
        for ((member, epoch, lane), sockets) in std::mem::take(&mut self.wires.gathering) {
            if sockets.len() < self.wires.streams || epoch != view.epoch {
                self.wires.gathering.insert((member, epoch, lane), sockets);
            } else if let Some(peer) = view.rank_of(member) {
                self.choose(&view, lane, peer, sockets.into_values().collect());
            }
        }
        for negotiation in std::mem::take(&mut self.wires.negotiations) {
            match negotiation.outcome.try_recv() {
                Err(mpsc::TryRecvError::Empty) => self.wires.negotiations.push(negotiation),
                outcome => self.conclude(negotiation, outcome.map_err(io::Error::other).flatten()),
            }
        }
        if !self.wires.monitors.is_empty() && self.wires.inspected.elapsed() >= INSPECTION {
            self.inspect_links();
        }
    }

    fn choose(&mut self, view: &Arc<View>, lane: LaneId, peer: Rank, mut sockets: Vec<Fd>) {
        let pair = Pair::of(view, peer);
        let Some(host) = self.wires.rdma.clone().filter(|_| pair.lack_of_rdma().is_none()) else {
            let (wire, path) = (Box::new(TcpLink::new(sockets)), Path::foreseen(view, peer));
            return self.deliver(view, (lane, peer), wire, path, pair.is_lopsided());
        };
        let me = &view.members[view.rank];
        let rivals = view.members[..view.rank].iter();
        let turn = rivals.filter(|it| it.host == me.host && it.means.rdma == me.means.rdma).count();
        let (ranks, socket) = ([view.rank, peer], sockets.remove(0));
        let (stop, waker) = (Arc::clone(&self.wires.stop), self.switchboard.waker());
        let (report, outcome) = mpsc::channel();
        let work = move || {
            let _ = report
                .send(rdma::negotiate(Party { host: &host, turn, ranks, stop: &stop }, socket));
            waker.wake();
        };
        match crate::thread::spawn("ringfold-rdma", work) {
            Ok(thread) => {
                let view = Arc::clone(view);
                self.wires.negotiations.push(Negotiation {
                    view,
                    lane,
                    peer,
                    sockets,
                    outcome,
                    thread,
                });
            }
            Err(error) => self.blame(lane, view.members[peer].id, error.to_string()),
        }
    }

    fn conclude(&mut self, negotiation: Negotiation, outcome: io::Result<Outcome>) {
        let Negotiation { view, lane, peer, mut sockets, thread, .. } = negotiation;
        let _ = thread.join();
        if view.epoch < self.epoch() {
            return;
        }
        let (pair, member) = (Pair::of(&view, peer), view.members[peer].id);
        let path = |transport, rest: String, monitor| Path {
            transport: Some(transport),
            reason: pair.reason(&rest),
            monitor,
        };
        match (outcome, pair.refuser(Transport::Tcp)) {
            (Ok(Outcome::Linked(link, route)), _) => {
                self.wires.monitors.push(((lane, member), link.monitor()));
                let path = path(Transport::Rdma, format!("RDMA works from {route}"), Some(link.monitor()));
                self.deliver(&view, (lane, peer), Box::new(link), path, false);
            }
            (Ok(Outcome::Unlinked(socket, why)), None) => {
                sockets.insert(0, socket);
                let path = path(Transport::Tcp, format!("RDMA does not work from {why}"), None);
                self.deliver(&view, (lane, peer), Box::new(TcpLink::new(sockets)), path, true);
            }
            (Ok(Outcome::Unlinked(_, why)), Some(rank)) => self.suspect(
                lane,
                member,
                format!(
                    "rank {rank} does not allow TCP (RINGFOLD_TRANSPORT), and RDMA does not work from {why}"
                ),
            ),
            // The peer may only be in another epoch, which is no reason to evict it.
            (Err(error), _) => self.blame(lane, member, format!("as they set up RDMA, {error}")),
        }
    }

    fn deliver(
        &mut self,
        view: &View,
        (lane, peer): (LaneId, Rank),
        wire: Box<dyn Wire>,
        path: Path,
        is_fallback: bool,
    ) {
        let (member, is_world) = (view.members[peer].id, lane == LaneId::WORLD);
        self.wires.accounts.add_link(path.transport.unwrap_or(Transport::Tcp), wire.odometer());
        match (self.wires.paths.note(member, path.clone(), is_world), is_fallback) {
            (true, true) => tracing::warn!("rank {} to rank {peer} over {path}", view.rank),
            (true, false) => tracing::info!("rank {} to rank {peer} over {path}", view.rank),
            (false, _) => {}
        }
        if let Some(duty) = &mut self.duty {
            duty.lanes.deliver(lane, member, Delivery::Wire(wire));
        }
    }

    /// Finds the failures that heartbeats would not, since they may take another network, and that
    /// no call would: one returns without waiting for what it has copied to arrive.
    fn inspect_links(&mut self) {
        self.wires.inspected = Instant::now();
        self.wires.monitors.retain(|(_, monitor)| !monitor.is_orphaned());
        let Some(lanes) = self.duty.as_ref().map(|duty| &duty.lanes.open) else { return };
        let is_busy = |lane| lanes.get(lane).is_some_and(|charter| charter.ledger.standing().busy);
        let (monitors, limit) = (self.wires.monitors.iter(), self.liveness);
        let busy = monitors.clone().filter(|((lane, _), _)| is_busy(lane));
        let mut outages = busy.filter_map(|(_, monitor)| monitor.outage());
        let mut failures = monitors.filter_map(|(link, monitor)| Some((*link, monitor.failure()?)));
        // The peer may be waiting in a call that we have finished.
        let fault = |culprit, cause| Fault { from: 0, culprit, cause };
        if let Some((port, _)) = outages.find(|(_, time)| *time > limit) {
            let reason =
                format!("RDMA port {port} has been down for {limit:?} (RINGFOLD_LIVENESS)");
            let fault = fault(self.me, Cause::Failed(reason));
            self.watch(|watch| watch.declare(fault));
        } else if let Some(((lane, peer), error)) = failures.next() {
            // No accusation: a recovery may find another route.
            let fault = fault(peer, Cause::Unreachable(error.to_string(), self.me));
            self.suspect_in(lane, fault);
        }
    }
}
