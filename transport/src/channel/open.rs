//! How a channel comes by its links, and gives them up.

use std::io;
use std::sync::Arc;

use super::sleep::NAP;
use super::{Channel, ChannelId, Link};
use crate::shm::{Berth, Local, Mooring, Peer, Pool};
use crate::{Odometer, Waker, Wire};

impl Channel {
    /// Opens the links to the `local` peers, who all use this id too. Those to the rest of `size`
    /// come with `attach`.
    pub fn new(
        id: ChannelId,
        size: usize,
        pool: Option<&Arc<Pool>>,
        local: Vec<(usize, Arc<Peer>)>,
    ) -> io::Result<Self> {
        Self::with_waker(id, size, pool, local, Waker::for_channel(id, pool)?)
    }

    /// Like `new`, with the waker of the last channel that had this id, which has been dropped.
    pub fn with_waker(
        id: ChannelId,
        size: usize,
        pool: Option<&Arc<Pool>>,
        local: Vec<(usize, Arc<Peer>)>,
        waker: Waker,
    ) -> io::Result<Self> {
        let mut channel = Self::unopened(size, None, waker);
        if let Some(pool) = pool.filter(|_| !local.is_empty()) {
            let peers = local.into_iter().map(|(rank, peer)| (rank, Mooring::agreed(peer, id)));
            channel.open_locally(id, Arc::clone(pool), peers.collect())?;
        }
        Ok(channel)
    }

    /// One with no links yet. If it has local peers it needs a berth, and that berth's waker.
    pub fn unopened(size: usize, berth: Option<Berth>, waker: Waker) -> Self {
        Self {
            links: (0..size).map(|_| Link::Unopened).collect(),
            local: None,
            berth,
            backlog: Vec::with_capacity(size),
            exposed: Vec::with_capacity(size),
            reading: None,
            unblocked: false,
            nap: NAP,
            waker,
            odometer: Odometer::default(),
        }
    }

    /// Opens the links to all local peers of a channel that has a berth.
    pub fn moor(&mut self, peers: Vec<(usize, Mooring)>) -> io::Result<()> {
        let berth = self.berth.as_ref().expect("a channel with local peers has a berth");
        self.open_locally(berth.id(), Arc::clone(&berth.pool), peers)
    }

    fn open_locally(
        &mut self,
        id: ChannelId,
        pool: Arc<Pool>,
        peers: Vec<(usize, Mooring)>,
    ) -> io::Result<()> {
        let local = self.local.insert(Local::new(id, pool, peers, self.odometer.clone())?);
        for (index, (peer, _)) in local.peers().enumerate() {
            self.links[peer] = Link::Local(index);
        }
        Ok(())
    }

    /// The peers that it shares memory with.
    pub fn local_peers(&self) -> impl Iterator<Item = (usize, &Arc<Peer>)> {
        self.local.iter().flat_map(Local::peers)
    }

    /// Discards what local peers sent before this epoch. They must all have stopped sending it.
    pub fn discard_before(&mut self, epoch: u32) {
        self.local.iter_mut().for_each(|local| local.discard_before(epoch));
    }

    /// Gives up the wires, by peer. Those of a channel that is between calls can serve another.
    pub fn into_wires(self) -> impl Iterator<Item = (usize, Box<dyn Wire>)> {
        self.links.into_iter().enumerate().filter_map(|(peer, link)| match link {
            Link::Wire(wire) => Some((peer, wire)),
            _ => None,
        })
    }

    /// Lets a receive from a local peer look so many times before it reports that it is blocked.
    pub fn set_looks(&mut self, looks: u32) {
        self.local.iter_mut().for_each(|local| local.looks = looks);
    }

    /// Counts what it sends through shared memory, once for each reader. A wire has its own.
    pub fn odometer(&self) -> &Odometer {
        &self.odometer
    }

    /// Whether there is a link to `peer` yet.
    pub fn is_open(&self, peer: usize) -> bool {
        !matches!(self.links[peer], Link::Unopened)
    }

    /// Whether the link to `peer` is shared memory.
    #[inline]
    pub fn is_local(&self, peer: usize) -> bool {
        matches!(self.links[peer], Link::Local(_))
    }

    /// Makes `wire` the link to `peer`.
    pub fn attach(&mut self, peer: usize, wire: Box<dyn Wire>) {
        self.links[peer] = Link::Wire(wire);
    }
}
