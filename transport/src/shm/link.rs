//! One channel's links to the local peers.
//!
//! A message is a cell in the queue to each reader. Its payload is in that cell if it fits, and
//! otherwise in one slot of the sender's ring. A *lent* slot comes back with the reader's reply
//! written over it: each cache line then crosses between the cores twice instead of four times,
//! which made large reductions 1.6 times as fast.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::ptr::slice_from_raw_parts_mut;
use std::sync::Arc;
use std::time::{Duration, Instant};

use zerocopy::IntoBytes;

use super::doorbell::Doorbell;
use super::pool::{RINGS, USUAL_RINGS};
use super::queue::{Cell, Queue};
use super::ring::Ring;
use super::segment::{self, Mapping};
use super::{Board, Geometry, Mooring, Peer, Pool, cache};
use crate::{ChannelId, DEPTH, LinkError, Odometer, Stop, Tag, waker};

/// The first 32 share the stamp's cache line, and the rest are in the line that is fetched with it.
const INLINE_BYTES: usize = 96;
/// So much of the next slot is claimed while we wait. That made calls of 1 to 4 KiB a quarter faster.
const PREFETCH_BYTES_MAX: usize = 4 << 10;

/// A channel that has had no ring for so long is held up by stalled ones, and gets an extra ring.
const STARVATION: Duration = Duration::from_millis(2);

/// Where an envelope's payload is. Not an enum, since another process writes it.
mod place {
    pub(super) const INLINE: u32 = 0;
    pub(super) const SENT: u32 = 1;
    pub(super) const LENT: u32 = 2;
    pub(super) const RETURNED: u32 = 3;
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Envelope {
    /// The payload's length, times four, plus its place.
    word: u32,
    tag: Tag,
    /// The payload, or its offset and its slot.
    body: [u32; INLINE_BYTES / 4],
}

const _: () = assert!(size_of::<Cell<Envelope>>() == 128);

impl Envelope {
    #[inline]
    fn address(&mut self, tag: &Tag, bytes: usize, place: u32) {
        (self.word, self.tag) = ((bytes as u32) << 2 | place, *tag);
    }

    #[inline]
    fn point(&mut self, tag: &Tag, bytes: usize, place: u32, [offset, slot]: [u32; 2]) {
        (self.body[0], self.body[1]) = (offset, slot);
        self.address(tag, bytes, place);
    }

    #[inline]
    fn bytes(&self) -> usize {
        (self.word >> 2) as usize
    }

    #[inline]
    fn place(&self) -> u32 {
        self.word & 3
    }
}

/// Who may be reading a channel's ring. The ring keeps this when the channel gives it back.
pub(super) struct Roster {
    pub(super) geometry: Geometry,
    pub(super) peers: Vec<Mooring>,
}

impl Roster {
    pub(super) fn popped(&self, peer: usize) -> u64 {
        let Mooring { peer, id } = &self.peers[peer];
        peer.theirs().lanes[usize::from(*id)].popped()
    }
}

struct Link {
    queue: Queue<Envelope, DEPTH>,
    /// After `queue`, which must be dropped first.
    peer: Arc<Peer>,
    /// The channel's id at the peer's end.
    channel: ChannelId,
    rank: usize,
    arena: Option<Mapping>,
    in_to_wake: bool,
}

impl Link {
    #[inline(always)]
    fn bell(&self) -> (&Doorbell, impl FnOnce()) {
        (&*self.peer.pool.desk(self.channel).doorbell, || waker::knock(&self.peer.knocker))
    }
}

/// Links are numbered by their position among the local peers.
pub(crate) struct Local {
    channel: ChannelId,
    pool: Arc<Pool>,
    roster: Arc<Roster>,
    links: Vec<Link>,
    ring: Option<Box<Ring>>,
    last_ring: usize,
    /// The links on which we have pushed or popped since the last `wake_peers`.
    to_wake: Vec<usize>,
    /// Since when every ring has been with other channels. Nobody rings our bell when one comes free.
    pub(crate) starved: Option<Instant>,
    /// How often `peek` looks at an empty link before it gives up.
    pub(crate) looks: u32,
    odometer: Odometer,
}

impl Local {
    pub(crate) fn new(
        channel: ChannelId,
        pool: Arc<Pool>,
        peers: Vec<(usize, Mooring)>,
        odometer: Odometer,
    ) -> io::Result<Self> {
        let to_wake = Vec::with_capacity(peers.len());
        let links = peers.iter().map(|&(rank, Mooring { ref peer, id })| {
            // SAFETY: the link keeps the peer.
            let queue = unsafe { peer.queue([channel, id]) }?;
            let peer = Arc::clone(peer);
            Ok(Link { queue, peer, channel: id, rank, arena: None, in_to_wake: false })
        });
        let links = links.collect::<io::Result<_>>()?;
        let roster = Arc::new(Roster {
            geometry: Geometry::for_ranks(peers.len() + 1),
            peers: peers.into_iter().map(|(_, mooring)| mooring).collect(),
        });
        Ok(Self {
            channel,
            pool,
            roster,
            links,
            ring: None,
            last_ring: 0,
            to_wake,
            starved: None,
            looks: 0,
            odometer,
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

    #[inline]
    pub(crate) fn has_room(&mut self, link: usize) -> bool {
        self.links[link].queue.has_room()
    }

    /// Sends one payload, which `write` puts in place, on `count` links. All of them have room.
    #[inline]
    pub(crate) fn send(
        &mut self,
        (links, count): (impl Iterator<Item = usize>, usize),
        tag: &Tag,
        (bytes, write): (usize, impl Fn(&mut [u8])),
        lend: bool,
    ) -> Result<(), Stop> {
        if bytes <= INLINE_BYTES && !lend {
            let fill = |envelope: &mut Envelope| {
                write(&mut envelope.body.as_mut_bytes()[..bytes]);
                envelope.address(tag, bytes, place::INLINE);
            };
            links.for_each(|link| _ = self.push(link, fill));
            self.odometer.add(bytes * count);
            return Ok(());
        }
        assert!(bytes <= self.roster.geometry.slot_bytes);
        if self.ring.is_none() {
            self.borrow_ring();
        }
        let Some(slot) = self.ring.as_mut().and_then(|ring| ring.take(count)) else {
            let reader = self.ring.as_ref().and_then(|ring| ring.slowest_reader());
            return Err(Stop::Blocked(self.links[reader.unwrap_or(0)].rank));
        };
        let offset = self.ring().offset(slot);
        let target = self.pool.mapping.payload(offset, bytes).expect("a slot in the pool");
        // SAFETY: the slot is in bounds and was free, so nobody else is using it.
        write(unsafe { std::slice::from_raw_parts_mut(target, bytes) });
        let place = if lend { place::LENT } else { place::SENT };
        for link in links {
            let until =
                self.push(link, |envelope| envelope.point(tag, bytes, place, [offset, slot]));
            if !lend {
                self.ring().read_by(slot, link, until);
            }
        }
        self.odometer.add(bytes * count);
        if !lend && bytes <= PREFETCH_BYTES_MAX {
            let next = self
                .ring()
                .next_offset()
                .and_then(|offset| self.pool.mapping.payload(offset, bytes));
            next.into_iter().for_each(|next| cache::expect_write(next, bytes));
        }
        Ok(())
    }

    /// Like `send`, but it checks for room, and whoever calls it must wake all peers.
    #[inline(always)]
    pub(crate) fn send_quietly(&mut self, links: Range<usize>, tag: &Tag, payload: &[u8]) -> bool {
        let bytes = payload.len();
        for link in &mut self.links[links.clone()] {
            if !link.queue.has_room() {
                return false;
            }
        }
        if bytes > INLINE_BYTES {
            let write = |slot: &mut [u8]| slot.copy_from_slice(payload);
            return self.send((links.clone(), links.len()), tag, (bytes, write), false).is_ok();
        }
        self.odometer.add(bytes * links.len());
        for link in &mut self.links[links] {
            link.queue.push(|envelope| {
                envelope.body.as_mut_bytes()[..bytes].copy_from_slice(payload);
                envelope.address(tag, bytes, place::INLINE);
            });
        }
        true
    }

    /// Like `peek` for a message that was sent, but it wakes nobody and gives no reason.
    #[inline(always)]
    pub(crate) fn glimpse(&self, link: usize, tag: &Tag, bytes: usize) -> Option<*const u8> {
        self.watch(link, bytes);
        let Link { queue, peer, .. } = &self.links[link];
        let envelope = queue.front().filter(|it| it.tag == *tag && it.bytes() == bytes)?;
        match envelope.place() {
            place::INLINE if bytes <= INLINE_BYTES => Some(envelope.body.as_ptr().cast()),
            place::SENT => peer.pool.payload(envelope.body[0], bytes).map(<*mut u8>::cast_const),
            _ => None,
        }
    }

    /// Like `release` after a `glimpse`, but whoever calls it must wake all peers.
    #[inline(always)]
    pub(crate) fn pop_quietly(&mut self, link: usize) {
        self.links[link].queue.pop();
    }

    /// Watches an empty link for a moment. Going back to the caller for each look would add half
    /// of that round trip, some 50 ns, to every exchange.
    #[inline(always)]
    fn watch(&self, link: usize, bytes: usize) {
        let queue = &self.links[link].queue;
        let last_line = match bytes {
            ..=INLINE_BYTES => size_of::<Cell<Envelope>>() - INLINE_BYTES + bytes - 1,
            _ => 0,
        };
        for _ in 0..self.looks {
            cache::expect_read(queue.next_cell().cast::<u8>().wrapping_add(last_line));
            if queue.front().is_some() {
                return;
            }
            std::hint::spin_loop();
        }
    }

    #[inline]
    pub(crate) fn peek(&mut self, link: usize, tag: &Tag, bytes: usize) -> Result<*mut [u8], Stop> {
        if self.links[link].queue.front().is_none() {
            self.wake_peers();
            self.watch(link, bytes);
        }
        let Link { queue, peer, rank, .. } = &self.links[link];
        let envelope = queue.front().ok_or(Stop::Blocked(*rank))?;
        LinkError::check((&envelope.tag, envelope.bytes()), (tag, bytes))
            .map_err(|error| Stop::failed(*rank, error))?;
        let [offset, slot, ..] = envelope.body;
        let payload = match envelope.place() {
            place::INLINE => (bytes <= INLINE_BYTES).then_some(envelope.body.as_ptr() as *mut u8),
            place::SENT | place::LENT => peer.pool.payload(offset, bytes),
            _ => match &self.ring {
                Some(ring) if ring.is_held(slot) => self.pool.mapping.payload(offset, bytes),
                _ => None,
            },
        };
        let outside = || Stop::failed(*rank, LinkError::Violation("a payload outside the ring"));
        Ok(slice_from_raw_parts_mut(payload.ok_or_else(outside)?, bytes))
    }

    #[inline]
    pub(crate) fn release(&mut self, link: usize) {
        let envelope = self.links[link].queue.front().expect("a message was peeked");
        if envelope.place() == place::RETURNED {
            let slot = envelope.body[1];
            self.ring().put_back(slot);
        }
        self.links[link].queue.pop();
        self.wake_later(link);
    }

    /// Returns the lent slot at the front of a link that has room.
    #[inline]
    pub(crate) fn reply(&mut self, link: usize, tag: &Tag) -> Result<(), Stop> {
        let Link { queue, rank, .. } = &mut self.links[link];
        let lent = queue.front().expect("a message was peeked");
        if lent.place() != place::LENT {
            return Err(Stop::failed(*rank, LinkError::Violation("a message that was not lent")));
        }
        let (bytes, location) = (lent.bytes(), [lent.body[0], lent.body[1]]);
        queue.pop();
        self.push(link, |envelope| envelope.point(tag, bytes, place::RETURNED, location));
        self.odometer.add(bytes);
        Ok(())
    }

    /// Rings the bells of the peers that we have done something for. This is put off until we
    /// block or finish, because its fence would otherwise stall behind every message.
    #[inline]
    pub(crate) fn wake_peers(&mut self) {
        if !self.to_wake.is_empty() {
            Doorbell::ring_all(self.to_wake.iter().map(|&link| self.links[link].bell()));
            self.forget_wakes();
        }
    }

    /// Rings the bells of all peers.
    #[inline(always)]
    pub(crate) fn ring_all(&mut self) {
        Doorbell::ring_all(self.links.iter().map(Link::bell));
        self.forget_wakes();
    }

    #[inline(always)]
    fn forget_wakes(&mut self) {
        while let Some(link) = self.to_wake.pop() {
            self.links[link].in_to_wake = false;
        }
    }

    /// Lets other channels have the ring once its messages are read. No slot may be out on loan.
    #[inline(always)]
    pub(crate) fn return_ring(&mut self) {
        if let Some(ring) = self.ring.take() {
            self.pool.rings[ring.index].store(Some(ring));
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

    #[inline]
    fn push(&mut self, link: usize, fill: impl FnOnce(&mut Envelope)) -> u64 {
        self.wake_later(link);
        self.links[link].queue.push(fill)
    }

    #[inline]
    fn wake_later(&mut self, link: usize) {
        if !std::mem::replace(&mut self.links[link].in_to_wake, true) {
            self.to_wake.push(link);
        }
    }

    #[inline]
    fn ring(&mut self) -> &mut Ring {
        self.ring.as_mut().expect("the channel holds a ring")
    }

    /// Tries the ring that we had last, then the others.
    fn borrow_ring(&mut self) {
        let is_starving = self.starved.is_some_and(|since| since.elapsed() > STARVATION);
        let rings = if is_starving { RINGS } else { USUAL_RINGS };
        for index in std::iter::once(self.last_ring).chain(0..rings) {
            let Some(mut ring) = self.pool.rings[index].take() else { continue };
            if ring.assign(&self.roster) {
                (self.ring, self.last_ring, self.starved) = (Some(ring), index, None);
                return;
            }
            self.pool.rings[index].store(Some(ring));
        }
        self.starved.get_or_insert_with(Instant::now);
    }
}

impl Drop for Local {
    fn drop(&mut self) {
        // Slots that never came back keep the ring from being assigned again, until the peers have
        // closed the channel too, or `Pool::renew`.
        self.return_ring();
        // SAFETY: the queues are about to be dropped.
        self.links.iter().for_each(|link| unsafe { link.peer.release(self.channel) });
    }
}
