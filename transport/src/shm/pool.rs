//! A member's main segment, which all of its local peers map.

#![allow(unsafe_code)]

use std::io;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;

use super::arena::Arena;
use super::berth::Berths;
use super::doorbell::Doorbell;
use super::ring::{RING_BYTES, Ring};
use super::segment::{self, Mapping};
use super::{Board, Mooring, Nonce, Peer};
use crate::fork::Fd;
use crate::{ChannelId, waker};

/// Channel ids are below this.
pub const CHANNELS_MAX: usize = 4096;

/// Channels take turns with so many rings.
pub(super) const USUAL_RINGS: usize = 6;

/// A ring costs no memory until it is used, and those beyond the usual ones go only to a channel that
/// stalled ones would otherwise hold up.
pub(super) const RINGS: usize = 64;

/// The places for rings. Those beyond `RINGS` are spares.
pub(super) const SITES: usize = RINGS + 32;

/// Slots start in the middle of a page, far from where large arrays do. Zen 3 copies several times
/// slower to an address 1 to 31 bytes further into its page, and `malloc` gives 16.
pub(super) const MARGIN_BYTES: usize = 2 << 10;
const HEADER_BYTES: usize = size_of::<Header>().next_multiple_of(64 << 10) + MARGIN_BYTES;
const POOL_BYTES: usize = HEADER_BYTES + SITES * RING_BYTES;

/// Where peers find a member on one channel.
#[repr(C)]
pub(crate) struct Desk {
    pub(crate) doorbell: CachePadded<Doorbell>,
    pub(crate) board: CachePadded<Board>,
}

#[repr(C)]
struct Header {
    nonce: AtomicU64,
    /// The robust futex of its [`Sentry`](super::Sentry).
    pulse: AtomicU32,
    desks: [Desk; CHANNELS_MAX],
    /// Where in the arena each channel's annex ends, or zero.
    annex_ends: [AtomicU64; CHANNELS_MAX],
}

/// Our pool or a peer's.
pub(super) struct PoolMapping(Mapping);

impl PoolMapping {
    pub(super) fn new(file: &Fd) -> io::Result<Self> {
        Mapping::new(file, POOL_BYTES).map(Self)
    }

    #[inline]
    fn header(&self) -> &Header {
        // SAFETY: the header is made of atomic integers.
        unsafe { self.0.header() }
    }

    pub(super) fn nonce(&self) -> Nonce {
        self.header().nonce.load(Relaxed)
    }

    pub(super) fn pulse(&self) -> &AtomicU32 {
        &self.header().pulse
    }

    #[inline]
    pub(super) fn desk(&self, channel: ChannelId) -> &Desk {
        &self.header().desks[usize::from(channel)]
    }

    pub(super) fn annex_end(&self, channel: ChannelId) -> &AtomicU64 {
        &self.header().annex_ends[usize::from(channel)]
    }

    /// The payload at `offset` from the start of the first ring, if it lies inside the pool.
    #[inline]
    pub(super) fn payload(&self, offset: u32, bytes: usize) -> Option<*mut u8> {
        self.0.span(HEADER_BYTES + offset as usize, bytes)
    }
}

/// The shared memory of one member. Channels borrow its rings while they have payloads to send.
pub struct Pool {
    pub(super) file: Fd,
    pub(super) mapping: PoolMapping,
    pub(super) arena: Arc<Arena>,
    /// Written to for a doorbell that is polled.
    pub(crate) knocker: Fd,
    pub(super) berths: Mutex<Berths>,
    /// Empty while a channel has the ring.
    pub(super) rings: [AtomicCell<Option<Box<Ring>>>; RINGS],
    haunts: Mutex<Vec<Haunt>>,
}

/// A peer that held a slot in a site when its ring was renewed.
struct Haunt {
    site: usize,
    peer: Weak<Peer>,
    /// It was kept, and will have let go once it is known to be in the new view.
    is_kept: bool,
}

impl Pool {
    /// Creates the segment, with a random nonce in it.
    pub fn new() -> io::Result<Arc<Self>> {
        let file = segment::create("ringfold-pool", POOL_BYTES as u64)?;
        let mapping = PoolMapping::new(&file)?;
        mapping.header().nonce.store(u64::from_le_bytes(crate::random()?), Relaxed);
        let rings =
            std::array::from_fn(|index| AtomicCell::new(Some(Box::new(Ring::new(index, index)))));
        let (arena, knocker) = (Arena::get()?, waker::event()?);
        let (berths, haunts) = (Mutex::default(), Mutex::default());
        Ok(Arc::new(Self { file, mapping, arena, knocker, berths, rings, haunts }))
    }

    /// Frees the slots that unfinished calls left in use. No channel may be open, and no payload may
    /// be sent until the `kept` peers are done with all that was sent to them: see [`Self::settle`].
    ///
    /// Any other peer may be only stopped, and will go on reading and writing its slots when it
    /// wakes. So their ring moves to a spare site, and the old one is shunned while that peer lives.
    pub fn renew(&self, kept: &[Arc<Peer>]) -> io::Result<()> {
        let mut haunts = self.haunts.lock().unwrap_or_else(PoisonError::into_inner);
        let mut rings: Vec<_> = self.rings.iter().filter_map(AtomicCell::take).collect();
        for ring in &mut rings {
            let site = ring.site;
            let haunt =
                |user: &Mooring| Haunt { site, peer: Arc::downgrade(&user.peer), is_kept: true };
            haunts.extend(ring.users().iter().map(haunt));
        }
        haunts.retain_mut(|haunt| {
            haunt.is_kept &= kept.iter().any(|kept| Arc::as_ptr(kept) == haunt.peer.as_ptr());
            haunt.peer.upgrade().is_some_and(|peer| !peer.is_gone())
        });
        let is_free =
            |&site: &usize| haunts.iter().all(|haunt| haunt.is_kept || haunt.site != site);
        let sites: Vec<_> = (0..SITES).filter(is_free).collect();
        let fits = sites.len() >= rings.len();
        if fits {
            rings
                .iter_mut()
                .zip(sites)
                .for_each(|(ring, site)| **ring = Ring::new(ring.index, site));
        }
        rings.into_iter().for_each(|ring| self.rings[ring.index].store(Some(ring)));
        let full =
            || io::Error::other("too many evicted processes are stopped on this host; kill them");
        fits.then_some(()).ok_or_else(full)
    }

    /// The peers that were kept have left their old channels. Until this is said, one that is lost is
    /// still taken to hold the slots that it held then.
    pub fn settle(&self) {
        self.haunts.lock().unwrap_or_else(PoisonError::into_inner).retain(|haunt| !haunt.is_kept);
        self.berths.lock().unwrap_or_else(PoisonError::into_inner).sweep(self);
    }

    /// Forgets all peers. No channel may be open, or be opened later.
    pub fn vacate(&self) {
        self.rings.iter().for_each(|ring| drop(ring.take()));
    }

    /// What a peer reads if it really shares memory with us.
    pub fn nonce(&self) -> Nonce {
        self.mapping.nonce()
    }

    #[inline]
    pub(crate) fn desk(&self, channel: ChannelId) -> &Desk {
        self.mapping.desk(channel)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::shm::Invitation;
    use crate::{Channel, Tag};

    /// Where the first ring is once a peer that held a slot in it has been kept, and then lost.
    fn site_after_a_loss(is_settled: bool) -> usize {
        let [pool, other] = [(); 2].map(|()| Pool::new().unwrap());
        let [(ours, _), (_, theirs)] = [&pool, &other].map(|pool| Invitation::new(pool).unwrap());
        let peer = Arc::new(ours.pair(theirs, other.nonce()).unwrap());
        let mut channel = Channel::new(0, 2, Some(&pool), vec![(1, Arc::clone(&peer))]).unwrap();
        channel.lend(1, &Tag { epoch: 1, sequence: 1, call: [0; 4] }, &[7; 500]).unwrap();
        drop(channel);

        pool.renew(std::slice::from_ref(&peer)).unwrap();
        if is_settled {
            pool.settle();
        }
        pool.renew(&[]).unwrap();
        pool.rings[0].take().unwrap().site
    }

    #[test]
    fn a_peer_that_is_lost_between_two_views_keeps_its_old_slots_to_itself() {
        assert_eq!([true, false].map(site_after_a_loss), [0, 1]);
    }
}
