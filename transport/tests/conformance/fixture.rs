//! Makes connected channels, over real memfds, loopback sockets and RDMA devices.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ringfold_transport::fork::Fd;
use ringfold_transport::rdma::{Config, Host, Outcome, Party, RdmaLink, negotiate};
use ringfold_transport::shm::{Geometry, Invitation, Peer, Pool};
use ringfold_transport::tcp::TcpLink;
use ringfold_transport::{Channel, ChannelId, DEPTH, MESSAGE_BYTES_MAX, WINDOW_BYTES, Wire};

/// What joins the ranks of a test.
#[derive(Clone, Copy)]
pub(crate) struct Fabric {
    /// The ranks below this share memory.
    local_ranks: usize,
    /// Makes the two ends of a link for any other pair.
    wire: fn() -> [Box<dyn Wire>; 2],
}

pub(crate) const SHM: Fabric = Fabric { local_ranks: usize::MAX, wire: || unreachable!() };
pub(crate) const TCP: Fabric = Fabric { local_ranks: 0, wire: || tcp(1) };
pub(crate) const STRIPED: Fabric = Fabric { local_ranks: 0, wire: || tcp(3) };
/// With three ranks, one channel has links of both kinds.
pub(crate) const MIXED: Fabric = Fabric { local_ranks: 2, wire: || tcp(1) };
pub(crate) const RDMA: Fabric =
    Fabric { local_ranks: 0, wire: || rdma().map(|end| Box::new(end) as _) };

/// How long a NIC retries.
pub(crate) const PATIENCE: Duration = Duration::from_secs(2);

pub(crate) fn rdma() -> [RdmaLink; 2] {
    let ports = std::env::var("TEST_RDMA_PORTS").expect("set by tests/rdma/run");
    let (ports, sockets) = (ports.split_once(' ').unwrap(), UnixStream::pair().unwrap());
    let end = |port: &str, ranks, socket: UnixStream| {
        let config = Config { devices: port.parse().unwrap(), ..Config::default() };
        let (host, stop) = (&Host::survey(&config, PATIENCE).unwrap(), &AtomicBool::new(false));
        socket.set_nonblocking(true).unwrap();
        let socket = Fd::open(|| std::io::Result::Ok(socket.into())).unwrap();
        match negotiate(Party { host, turn: 0, ranks, stop }, socket).unwrap() {
            Outcome::Linked(link, _) => link,
            Outcome::Unlinked(_, why) => panic!("no RDMA from {why}"),
        }
    };
    std::thread::scope(|scope| {
        let higher = scope.spawn(|| end(ports.1, [1, 0], sockets.1));
        [end(ports.0, [0, 1], sockets.0), higher.join().unwrap()]
    })
}

fn tcp(streams: usize) -> [Box<dyn Wire>; 2] {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let mut ends = [Vec::new(), Vec::new()];
    for _ in 0..streams {
        let dialled = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        for (end, stream) in ends.iter_mut().zip([dialled, listener.accept().unwrap().0]) {
            stream.set_nonblocking(true).unwrap();
            stream.set_nodelay(true).unwrap();
            end.push(Fd::open(|| std::io::Result::Ok(stream.into())).unwrap());
        }
    }
    ends.map(|sockets| Box::new(TcpLink::new(sockets)) as _)
}

impl Fabric {
    pub(crate) fn connect<const N: usize>(self) -> Mesh<N> {
        let pools: Vec<_> = (0..self.local_ranks.min(N)).map(|_| Pool::new().unwrap()).collect();
        let mut peers = BTreeMap::new();
        for (a, b) in pairs(pools.len()) {
            let (of_a, from_a) = Invitation::new(&pools[a]).unwrap();
            let (of_b, from_b) = Invitation::new(&pools[b]).unwrap();
            peers.insert((a, b), Arc::new(of_a.pair(from_b, pools[b].nonce()).unwrap()));
            peers.insert((b, a), Arc::new(of_b.pair(from_a, pools[a].nonce()).unwrap()));
        }
        Mesh { fabric: self, pools, peers }
    }
}

/// `N` ranks that know each other.
pub(crate) struct Mesh<const N: usize> {
    fabric: Fabric,
    pools: Vec<Arc<Pool>>,
    /// By (owner, peer).
    peers: BTreeMap<(usize, usize), Arc<Peer>>,
}

impl<const N: usize> Mesh<N> {
    /// Every rank's end of a new channel.
    pub(crate) fn open(&self, id: ChannelId) -> [Channel; N] {
        let mut ends = std::array::from_fn(|rank| {
            let local = self.peers.range((rank, 0)..(rank, N));
            let local = local.map(|(&(_, other), peer)| (other, Arc::clone(peer))).collect();
            Channel::new(id, N, self.pools.get(rank), local).unwrap()
        });
        for (a, b) in pairs(N).filter(|pair| !self.peers.contains_key(pair)) {
            let [of_a, of_b] = (self.fabric.wire)();
            ends[a].attach(b, of_a);
            ends[b].attach(a, of_b);
        }
        ends
    }

    /// The longest message that every link takes.
    pub(crate) fn bytes_max(&self) -> usize {
        self.geometry().map_or(MESSAGE_BYTES_MAX, |geometry| geometry.slot_bytes)
    }

    /// How many messages of this length a link must take while none is received.
    pub(crate) fn promised(&self, bytes: usize) -> usize {
        let slots = self.geometry().filter(|_| bytes > 0).map_or(DEPTH, |geometry| geometry.slots);
        DEPTH.min(slots).min(WINDOW_BYTES.div_ceil(bytes.max(1)))
    }

    fn geometry(&self) -> Option<Geometry> {
        (self.pools.len() > 1).then(|| Geometry::for_ranks(self.pools.len()))
    }
}

fn pairs(size: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..size).flat_map(|b| (0..b).map(move |a| (a, b)))
}
