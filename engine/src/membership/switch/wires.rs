//! Opens the links that are not shared memory, and hands them to the calling thread.
//!
//! A link starts as its TCP connections. If both members have RDMA they try that, talking over the
//! first connection, and keep the connections for their data only if it does not work.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ringfold_transport::control::ConnectionId;
use ringfold_transport::fork::Fd;
use ringfold_transport::rdma::{self, Host, Monitor, Outcome, Party};
use ringfold_transport::tcp::TcpLink;
use ringfold_transport::{ChannelId, Transport, Wire};
use serde::{Deserialize, Serialize};

use super::{Purpose, Switch, WORLD};
use crate::Rank;
use crate::membership::path::{Pair, Path};
use crate::membership::view::MemberId;
use crate::membership::{Cause, Fault, View};
use crate::settings::Settings;

/// How often to ask the NICs whether their ports are up.
const INSPECTION: Duration = Duration::from_millis(100);

/// A new link to a member, for the world channel of an epoch.
pub(in crate::membership) struct Opened {
    pub(in crate::membership) member: MemberId,
    pub(in crate::membership) epoch: u64,
    pub(in crate::membership) wire: Box<dyn Wire>,
    pub(in crate::membership) path: Path,
}

/// What a connection is to a link.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Opening {
    epoch: u64,
    channel: ChannelId,
    stream: usize,
}

/// A search for an RDMA route. It has a thread, since NICs are slow to set up and heartbeats must go on.
struct Negotiation {
    view: Arc<View>,
    peer: Rank,
    /// All but the first.
    sockets: Vec<Fd>,
    outcome: Receiver<io::Result<Outcome>>,
    thread: JoinHandle<()>,
}

pub(in crate::membership) struct Wires {
    streams: usize,
    rdma: Option<Arc<Host>>,
    /// By member and epoch: the links that still lack some of their streams, or their view.
    gathering: BTreeMap<(MemberId, u64), BTreeMap<usize, Fd>>,
    negotiations: Vec<Negotiation>,
    stop: Arc<AtomicBool>,
    monitors: Vec<Monitor>,
    inspected: Instant,
    opened: Sender<Opened>,
}

impl Wires {
    pub(in crate::membership) fn new(
        settings: &Settings,
        rdma: Option<Arc<Host>>,
        opened: Sender<Opened>,
    ) -> Self {
        let (gathering, negotiations, stop, monitors) = Default::default();
        let (streams, inspected) = (settings.tcp_streams, Instant::now());
        Self { streams, rdma, gathering, negotiations, stop, monitors, inspected, opened }
    }

    pub(super) fn forget_before(&mut self, epoch: u64) {
        self.gathering.retain(|&(_, of), _| of >= epoch);
        self.monitors.retain(|monitor| monitor.counters().is_some());
    }

    /// A NIC, unlike the kernel, drops what it has not yet sent when the process ends.
    pub(super) fn drain(&self) {
        let deadline = Instant::now() + rdma::LINGER;
        self.monitors.iter().for_each(|monitor| monitor.drain(deadline));
    }
}

impl Drop for Wires {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        self.negotiations.drain(..).for_each(|negotiation| _ = negotiation.thread.join());
    }
}

impl Switch {
    pub(super) fn open_wire(&mut self, rank: Rank) {
        let epoch = self.epoch();
        for stream in 0..self.wires.streams {
            self.dial(rank, Purpose::Wire(Opening { epoch, channel: WORLD, stream }));
        }
    }

    /// At either end, a connection for a link has opened.
    pub(super) fn handle_opening(&mut self, id: ConnectionId, member: MemberId, opening: Opening) {
        let Opening { epoch, channel, stream } = opening;
        if channel != WORLD || epoch < self.epoch() || stream >= self.wires.streams {
            return self.switchboard.close(id);
        }
        let Some(socket) = self.switchboard.detach(id) else {
            return self.suspect(member, "the connection failed as it opened".into());
        };
        self.wires.gathering.entry((member, epoch)).or_default().insert(stream, socket);
    }

    /// Takes each link that is opening as far as it can go.
    pub(super) fn tend_wires(&mut self) {
        let Some(view) = self.duty.as_ref().map(|duty| Arc::clone(&duty.view)) else { return };
        for ((member, epoch), sockets) in std::mem::take(&mut self.wires.gathering) {
            if sockets.len() < self.wires.streams || epoch != view.epoch {
                self.wires.gathering.insert((member, epoch), sockets);
            } else if let Some(peer) = view.rank_of(member) {
                self.choose(&view, peer, sockets.into_values().collect());
            }
        }
        for negotiation in std::mem::take(&mut self.wires.negotiations) {
            match negotiation.outcome.try_recv() {
                Err(mpsc::TryRecvError::Empty) => self.wires.negotiations.push(negotiation),
                outcome => self.conclude(negotiation, outcome.map_err(io::Error::other).flatten()),
            }
        }
        if !self.wires.monitors.is_empty() && self.wires.inspected.elapsed() >= INSPECTION {
            self.inspect_ports();
        }
    }

    fn choose(&mut self, view: &Arc<View>, peer: Rank, mut sockets: Vec<Fd>) {
        let pair = Pair::of(view, peer);
        let Some(host) = self.wires.rdma.clone().filter(|_| pair.lack_of_rdma().is_none()) else {
            let (wire, path) = (Box::new(TcpLink::new(sockets)), Path::foreseen(view, peer));
            return self.deliver(view, peer, wire, path, pair.is_lopsided());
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
                self.wires.negotiations.push(Negotiation { view, peer, sockets, outcome, thread });
            }
            Err(error) => self.suspect(view.members[peer].id, error.to_string()),
        }
    }

    fn conclude(&mut self, negotiation: Negotiation, outcome: io::Result<Outcome>) {
        let Negotiation { view, peer, mut sockets, thread, .. } = negotiation;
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
                self.wires.monitors.push(link.monitor());
                let path = path(Transport::Rdma, format!("RDMA works from {route}"), Some(link.monitor()));
                self.deliver(&view, peer, Box::new(link), path, false);
            }
            (Ok(Outcome::Unlinked(socket, why)), None) => {
                sockets.insert(0, socket);
                let path = path(Transport::Tcp, format!("RDMA does not work from {why}"), None);
                self.deliver(&view, peer, Box::new(TcpLink::new(sockets)), path, true);
            }
            (Ok(Outcome::Unlinked(_, why)), Some(rank)) => self.suspect(
                member,
                format!(
                    "rank {rank} does not allow TCP (RINGFOLD_TRANSPORT), and RDMA does not work from {why}"
                ),
            ),
            (Err(error), _) => self.suspect(member, format!("as they set up RDMA, {error}")),
        }
    }

    fn deliver(&self, view: &View, peer: Rank, wire: Box<dyn Wire>, path: Path, is_fallback: bool) {
        match is_fallback {
            true => tracing::warn!("rank {} to rank {peer} over {path}", view.rank),
            false => tracing::info!("rank {} to rank {peer} over {path}", view.rank),
        }
        let (member, epoch) = (view.members[peer].id, view.epoch);
        let _ = self.wires.opened.send(Opened { member, epoch, wire, path });
        self.alarm.nudge();
    }

    /// Fails a call that waits on a port which has been down for too long. Heartbeats would not,
    /// since they may take another network.
    fn inspect_ports(&mut self) {
        self.wires.inspected = Instant::now();
        let Some(standing) = self.duty.as_ref().map(|duty| duty.ledger.standing()) else { return };
        let (mut outages, limit) =
            (self.wires.monitors.iter().filter_map(Monitor::outage), self.liveness);
        if let Some((port, _)) = outages.find(|(_, time)| standing.busy && *time > limit) {
            let reason =
                format!("RDMA port {port} has been down for {limit:?} (RINGFOLD_LIVENESS)");
            let (from, cause) = (standing.unfinished(), Cause::Failed(reason));
            let fault = Fault { from, culprit: self.me, cause };
            self.watch(|watch| watch.declare(fault));
        }
    }
}
