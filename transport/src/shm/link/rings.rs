//! Which ring a channel sends from. The longer it finds none free, the further it looks: first among
//! the usual ones, then in the whole pool, and at last it builds an annex. So it always gets one.

use std::io;
use std::time::{Duration, Instant};

use super::Local;
use crate::shm::annex::Annex;
use crate::shm::pool::{RINGS, USUAL_RINGS};
use crate::shm::ring::Ring;

/// A channel that has had no ring for so long is held up by stalled ones, and gets an extra ring.
const STARVATION: Duration = Duration::from_millis(2);
/// After so long it builds an annex. That is slower to come by, since no other channel can use it.
const FAMINE: Duration = Duration::from_millis(100);

impl Local {
    #[inline]
    pub(super) fn ring(&mut self) -> &mut Ring {
        self.ring.as_mut().expect("the channel holds a ring")
    }

    /// The payload at `offset` from the start of our first ring, if that is our memory.
    #[inline]
    pub(super) fn own_slot(&self, offset: u32, bytes: usize) -> Option<*mut u8> {
        let in_annex = || self.annex.as_ref()?.payload(offset, bytes);
        self.pool.mapping.payload(offset, bytes).or_else(in_annex)
    }

    /// Tries the ring that we had last, then the others. It may find none for now.
    #[inline]
    pub(super) fn borrow_ring(&mut self) -> io::Result<()> {
        if self.try_ring(self.last_ring) { Ok(()) } else { self.borrow_another() }
    }

    fn borrow_another(&mut self) -> io::Result<()> {
        let hunger = self.starved.map_or(Duration::ZERO, |since| since.elapsed());
        // Channel 0 is opened again while evicted peers may still hold its slots, and only the pool
        // can move a ring away from them. So it has the last ring to itself, in place of an annex.
        let can_build = self.channel != 0;
        let rings = if hunger > STARVATION { RINGS - usize::from(can_build) } else { USUAL_RINGS };
        if (0..rings).any(|index| self.try_ring(index)) {
            return Ok(());
        }
        if can_build && hunger > FAMINE {
            let (annex, mut ring) = Annex::build(&self.pool, self.channel)?;
            ring.assign(&self.readers);
            (self.ring, self.annex, self.starved) = (Some(ring), Some(annex), None);
        } else {
            self.starved.get_or_insert_with(Instant::now);
        }
        Ok(())
    }

    #[inline]
    fn try_ring(&mut self, index: usize) -> bool {
        let Some(mut ring) = self.pool.rings[index].take() else { return false };
        if !ring.assign(&self.readers) {
            self.pool.rings[index].store(Some(ring));
            return false;
        }
        (self.ring, self.last_ring, self.starved) = (Some(ring), index, None);
        true
    }

    /// Lets other channels have the ring once its messages are read, unless it is in our annex. No
    /// slot may be out on loan.
    #[inline(always)]
    pub(crate) fn return_ring(&mut self) {
        if let Some(ring) = self.ring.take_if(|ring| ring.index < RINGS) {
            self.pool.rings[ring.index].store(Some(ring));
        }
    }

    /// As the channel closes. Slots that never came back keep one of the pool's rings from being
    /// assigned again, until the peers have closed the channel too, or `Pool::renew`. An annex that
    /// is still being read is left for a sweep of the berths.
    pub(super) fn give_up_ring(&mut self) {
        self.return_ring();
        if self.annex.take().is_some() && self.ring().is_vacant() {
            Annex::raze(&self.pool, self.channel);
        }
    }
}
