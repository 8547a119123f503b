//! Which slots of a ring are free. This is the sender's private account; no peer sees it.

use std::sync::Arc;

use super::Mooring;

/// The most ranks that can share memory in one group.
pub const LOCAL_RANKS_MAX: usize = 1024;

pub(super) const RING_BYTES: usize = 1 << 20;

/// How a channel cuts its ring into slots. A message takes one slot, however many peers read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    /// So many payloads can be unreceived, or lent and not yet back.
    pub slots: usize,
    /// The longest payload.
    pub slot_bytes: usize,
}

impl Geometry {
    /// Leaves room for three messages to every other local rank, which a pipeline needs.
    pub fn for_ranks(local_ranks: usize) -> Self {
        let slots = (3 * local_ranks.saturating_sub(1)).next_power_of_two().max(16);
        Self { slots, slot_bytes: RING_BYTES / slots }
    }
}

/// Who may be reading a channel's ring. The ring keeps them when the channel gives it back.
pub(super) struct Readers {
    pub(super) geometry: Geometry,
    pub(super) peers: Vec<Mooring>,
}

impl Readers {
    fn popped(&self, peer: usize) -> u64 {
        let Mooring { peer, id } = &self.peers[peer];
        peer.theirs().halves[usize::from(*id)].popped()
    }
}

/// A slot that one peer may still be reading.
struct Reading {
    slot: u32,
    peer: u32,
    /// The reading is over when the peer has popped this many cells.
    until: u64,
}

pub(super) struct Ring {
    /// Its place among the pool's rings. That of an annex has none.
    pub(super) index: usize,
    /// Which part of the pool holds its slots.
    pub(super) site: usize,
    /// Those of the channel that borrowed the ring last.
    readers: Option<Arc<Readers>>,
    slot_bytes: usize,
    /// A stack, so that a pipeline reuses the few slots that are in cache. Cycling through the
    /// whole ring was 15% slower from 2 MiB up.
    free: Vec<u32>,
    /// For each slot, how many peers have yet to read or return it.
    holders: Vec<u16>,
    readings: Vec<Reading>,
}

impl Ring {
    pub(super) fn new(index: usize, site: usize) -> Self {
        let (free, holders, readings) = Default::default();
        Self { index, site, readers: None, slot_bytes: 0, free, holders, readings }
    }

    /// Gives the ring to a channel, unless somebody may still read messages of another in it.
    #[inline]
    pub(super) fn assign(&mut self, readers: &Arc<Readers>) -> bool {
        self.readers.as_ref().is_some_and(|last| Arc::ptr_eq(last, readers))
            || self.reassign(readers)
    }

    #[cold]
    fn reassign(&mut self, readers: &Arc<Readers>) -> bool {
        if !self.is_vacant() {
            return false;
        }
        self.holders.clear();
        self.readings.clear();
        let Geometry { slots, slot_bytes } = readers.geometry;
        self.slot_bytes = slot_bytes;
        self.free.clear();
        self.free.extend((0..slots as u32).rev());
        self.holders.resize(slots, 0);
        self.readings.reserve(slots.max(crate::DEPTH * readers.peers.len()) + 1);
        self.readers = Some(Arc::clone(readers));
        true
    }

    /// The peers that may yet touch a slot.
    pub(super) fn users(&mut self) -> &[Mooring] {
        self.reclaim();
        let readers = self.readers.as_ref().filter(|_| self.free.len() < self.holders.len());
        readers.map_or(&[], |readers| &readers.peers)
    }

    /// Whether no peer will touch a slot again.
    pub(super) fn is_vacant(&mut self) -> bool {
        self.users().iter().all(Mooring::is_deserted)
    }

    /// Takes a slot for so many holders.
    #[inline]
    pub(super) fn take(&mut self, holders: usize) -> Option<u32> {
        if self.free.is_empty() {
            self.reclaim();
        }
        let slot = self.free.pop()?;
        self.holders[slot as usize] = holders as u16;
        Some(slot)
    }

    /// The offset of the slot that `take` will return next, if one is free.
    #[inline]
    pub(super) fn next_offset(&mut self) -> Option<u32> {
        if self.free.is_empty() {
            self.reclaim();
        }
        self.free.last().map(|&slot| self.offset(slot))
    }

    /// The slot's offset among the pool's payloads.
    #[inline]
    pub(super) fn offset(&self, slot: u32) -> u32 {
        (self.site * RING_BYTES + slot as usize * self.slot_bytes) as u32
    }

    /// Notes that `peer` holds the slot until it has popped `until` cells.
    #[inline]
    pub(super) fn read_by(&mut self, slot: u32, peer: usize, until: u64) {
        // At most `DEPTH` readings of each peer can be unfinished, so this always makes room.
        if self.readings.len() == self.readings.capacity() {
            self.reclaim();
        }
        self.readings.push(Reading { slot, peer: peer as u32, until });
    }

    /// Whether `slot` is out on loan.
    #[inline]
    pub(super) fn is_held(&self, slot: u32) -> bool {
        self.holders.get(slot as usize).is_some_and(|&holders| holders > 0)
            && self.readings.iter().all(|reading| reading.slot != slot)
    }

    /// One holder is done with the slot.
    #[inline]
    pub(super) fn put_back(&mut self, slot: u32) {
        self.holders[slot as usize] -= 1;
        if self.holders[slot as usize] == 0 {
            self.free.push(slot);
        }
    }

    /// A peer that a taker is waiting for.
    pub(super) fn slowest_reader(&self) -> Option<usize> {
        self.readings.first().map(|reading| reading.peer as usize)
    }

    fn reclaim(&mut self) {
        let mut readings = std::mem::take(&mut self.readings);
        readings.retain(|reading| {
            let readers = self.readers.as_ref().expect("a ring in use has a channel");
            let over = readers.popped(reading.peer as usize) >= reading.until;
            if over {
                self.put_back(reading.slot);
            }
            !over
        });
        self.readings = readings;
    }
}
