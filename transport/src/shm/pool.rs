//! A member's main segment, which all of its local peers map.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use crossbeam_utils::atomic::AtomicCell;

use super::arena::Arena;
use super::doorbell::Doorbell;
use super::ring::{RING_BYTES, Ring};
use super::segment::{self, Mapping};
use super::{Board, Nonce};
use crate::ChannelId;
use crate::fork::Fd;

/// Channel ids are below this.
pub const CHANNELS_MAX: usize = 1024;

/// So many channels can have payloads unread at once. One more waits for its turn.
pub(super) const RINGS: usize = 6;

const HEADER_BYTES: usize = size_of::<Header>().next_multiple_of(64 << 10);
const POOL_BYTES: usize = HEADER_BYTES + RINGS * RING_BYTES;

/// Where peers find a member on one channel.
#[repr(C)]
pub(crate) struct Desk {
    pub(crate) doorbell: CachePadded<Doorbell>,
    pub(crate) board: CachePadded<Board>,
}

#[repr(C)]
struct Header {
    nonce: AtomicU64,
    desks: [Desk; CHANNELS_MAX],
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

    #[inline]
    pub(super) fn desk(&self, channel: ChannelId) -> &Desk {
        &self.header().desks[usize::from(channel)]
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
    /// Empty while a channel has the ring.
    pub(super) rings: [AtomicCell<Option<Box<Ring>>>; RINGS],
}

impl Pool {
    /// Creates the segment, with a random nonce in it.
    pub fn new() -> io::Result<Arc<Self>> {
        let file = segment::create("ringfold-pool", POOL_BYTES as u64)?;
        let mapping = PoolMapping::new(&file)?;
        mapping.header().nonce.store(u64::from_le_bytes(crate::random()?), Relaxed);
        let rings = std::array::from_fn(|index| AtomicCell::new(Some(Box::new(Ring::new(index)))));
        Ok(Arc::new(Self { file, mapping, arena: Arena::get()?, rings }))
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
