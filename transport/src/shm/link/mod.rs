//! One channel's links to the local peers.
//!
//! A message is a cell in the queue to each reader. Its payload is in that cell if it fits, and
//! otherwise in a shuttle or in one slot of the sender's ring. A *lent* slot comes back with the
//! reader's reply written over it: each cache line then crosses between the cores twice instead of
//! four times, which made large reductions 1.6 times as fast.
//!
//! This file opens the links and wakes the peers, `rings` finds a ring, and `messages` sends and takes.
//! Two things are learned as it goes: how best to fill a slot (`copier`), and how long to wait before
//! looking for a message (`stagger`).

#![allow(unsafe_code)]

mod copier;
mod messages;
mod payload;
mod rings;
mod stagger;

use std::io;
use std::sync::Arc;
use std::time::Instant;

use self::copier::Copier;
pub use self::messages::Trade;
pub(crate) use self::payload::Payload;
use self::stagger::Stagger;
use super::annex::Annex;
use super::doorbell::Ringer;
use super::envelope::Envelope;
use super::queue::Queue;
use super::ring::{Readers, Ring};
use super::segment::{self, Mapping};
use super::shuttle::{self, Shuttles};
use super::{Board, Geometry, Mooring, Peer, Pool};
use crate::{ChannelId, DEPTH, Odometer, waker};

struct Link {
    queue: Queue<Envelope, DEPTH>,
    shuttles: Shuttles,
    /// After those two, which point into it.
    peer: Arc<Peer>,
    /// The channel's id at the peer's end.
    channel: ChannelId,
    rank: usize,
    arena: Option<Mapping>,
    annex: Option<Annex>,
    in_to_wake: bool,
}

impl Link {
    #[inline(always)]
    fn wake(&self, ringer: &Ringer) {
        ringer
            .ring(&self.peer.pool.desk(self.channel).doorbell, || waker::knock(&self.peer.knocker));
    }
}

/// Links are numbered by their position among the local peers.
pub(crate) struct Local {
    channel: ChannelId,
    pool: Arc<Pool>,
    readers: Arc<Readers>,
    links: Vec<Link>,
    ring: Option<Box<Ring>>,
    last_ring: usize,
    /// Once there is one, `ring` is the one in it.
    annex: Option<Annex>,
    copier: Copier,
    stagger: Stagger,
    odometer: Odometer,
    /// The links on which we have pushed or popped since the last `wake_peers`.
    to_wake: Vec<usize>,
    /// Since when every ring has been with other channels. Nobody rings our bell when one comes free.
    pub(crate) starved: Option<Instant>,
    /// How often to look at an empty link or board before giving up.
    pub(crate) looks: u32,
}

impl Local {
    /// The peers must be done with the last channel that had these ids before a payload is sent.
    pub(crate) fn new(
        channel: ChannelId,
        pool: Arc<Pool>,
        peers: Vec<(usize, Mooring)>,
        odometer: Odometer,
    ) -> io::Result<Self> {
        let to_wake = Vec::with_capacity(peers.len());
        let has_shuttles = peers.len() <= shuttle::PEERS_MAX;
        let links = peers.iter().map(|&(rank, Mooring { ref peer, id })| {
            // SAFETY: the link keeps the peer.
            let queue = unsafe { peer.queue([channel, id]) }?;
            let docks = peer.docks([channel, id]).map(|dock| dock.filter(|_| has_shuttles));
            let (shuttles, peer) = (Shuttles::new(docks), Arc::clone(peer));
            let (arena, annex) = (None, None);
            Ok(Link { queue, shuttles, peer, channel: id, rank, arena, annex, in_to_wake: false })
        });
        let links = links.collect::<io::Result<_>>()?;
        let readers = Arc::new(Readers {
            geometry: Geometry::for_ranks(peers.len() + 1),
            peers: peers.into_iter().map(|(_, mooring)| mooring).collect(),
        });
        Ok(Self {
            channel,
            pool,
            readers,
            links,
            ring: None,
            last_ring: 0,
            annex: None,
            copier: Copier::new(),
            stagger: Stagger::default(),
            odometer,
            to_wake,
            starved: None,
            looks: 0,
        })
    }

    pub(crate) fn discard_before(&mut self, epoch: u32) {
        let is_stale =
            |envelope: &Envelope| envelope.tag.epoch.wrapping_sub(epoch).cast_signed() < 0;
        for link in 0..self.links.len() {
            while self.links[link].queue.front().is_some_and(is_stale) {
                self.links[link].queue.pop();
                self.wake_later(link);
            }
        }
        self.wake_peers();
    }

    pub(crate) fn peers(&self) -> impl Iterator<Item = (usize, &Arc<Peer>)> {
        self.links.iter().map(|link| (link.rank, &link.peer))
    }

    #[inline]
    pub(crate) fn links(&self) -> usize {
        self.links.len()
    }

    /// Rings the bells of the peers that we have done something for. This is put off until we
    /// block or finish, because its fence would otherwise stall behind every message.
    #[inline]
    pub(crate) fn wake_peers(&mut self) {
        if !self.to_wake.is_empty() {
            let ringer = Ringer::new();
            self.to_wake.iter().for_each(|&link| self.links[link].wake(&ringer));
            self.forget_wakes();
        }
    }

    /// Rings the bells of all peers.
    #[inline(always)]
    pub(crate) fn ring_all(&mut self) {
        let ringer = Ringer::new();
        for link in &self.links {
            link.wake(&ringer);
        }
        self.forget_wakes();
    }

    #[inline(always)]
    fn forget_wakes(&mut self) {
        while let Some(link) = self.to_wake.pop() {
            self.links[link].in_to_wake = false;
        }
    }

    #[inline]
    pub(crate) fn board(&self) -> &Board {
        &self.pool.desk(self.channel).board
    }

    pub(crate) fn peer(&self, link: usize) -> (&Peer, &Board) {
        let Link { peer, channel, .. } = &self.links[link];
        (peer, &peer.pool.desk(*channel).board)
    }

    /// Maps all that the peer has allocated, if that reaches `end`, and returns where it starts.
    pub(crate) fn arena(&mut self, link: usize, end: u64) -> io::Result<*mut u8> {
        let Link { peer, arena, .. } = &mut self.links[link];
        if arena.as_ref().is_none_or(|arena| (arena.len() as u64) < end) {
            let bytes = segment::sealed_bytes(&peer.arena)?;
            *arena = Some(Mapping::new(&peer.arena, bytes as usize)?);
        }
        let start = arena.as_ref().and_then(|arena| arena.span(0, end as usize));
        start.ok_or_else(|| io::Error::other("it offered a buffer outside its memory"))
    }

    /// Notes that we have pushed or popped on a link.
    #[inline]
    pub(crate) fn wake_later(&mut self, link: usize) {
        if !std::mem::replace(&mut self.links[link].in_to_wake, true) {
            self.to_wake.push(link);
        }
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        self.give_up_ring();
        // SAFETY: the queues are about to be dropped.
        self.links.iter().for_each(|link| unsafe { link.peer.release(self.channel) });
    }
}
