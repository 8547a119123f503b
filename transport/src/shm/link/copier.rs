//! Fills a ring's slots through the cache or past it, whichever is the faster just now.
//!
//! Between cores that share a cache, a broadcast of 256 KiB took 12 µs with cached stores and 19 µs
//! with streamed ones. Between two core complexes of the same Zen 3 it took 43 µs and 18 µs. A virtual
//! machine neither tells nor keeps the distance, so the sender times its own copies. Readers see no
//! difference, and so ranks need not agree.

use std::time::Instant;

use super::Payload;
use crate::shm::Stores;

/// Below this, the readers' trip to memory costs more than the sender can save.
const STREAMED_BYTES_MIN: usize = 8 << 10;
/// One copy in so many is timed.
const SAMPLE_PERIOD: u32 = 4;
/// One in so many tries the way that has been the slower.
const TRIAL_PERIOD: u32 = 128;

pub(super) struct Copier {
    copies: u32,
    /// Nanoseconds for 64 KiB, by the kind of stores.
    costs: [u32; 2],
}

impl Copier {
    pub(super) fn new() -> Self {
        Self { copies: 0, costs: [u32::MAX; 2] }
    }

    #[inline]
    pub(super) fn fill(&mut self, slot: &mut [u8], payload: &impl Payload) -> Stores {
        match payload.as_slice() {
            Some(bytes) if cfg!(target_arch = "x86_64") && bytes.len() >= STREAMED_BYTES_MIN => {
                self.copy(slot, bytes)
            }
            _ => {
                payload.write(slot);
                Stores::Cached
            }
        }
    }

    fn copy(&mut self, slot: &mut [u8], bytes: &[u8]) -> Stores {
        let (stores, is_timed) = self.next();
        let start = is_timed.then(Instant::now);
        stores.copy(slot, bytes);
        if let Some(start) = start {
            let cost = (start.elapsed().as_nanos() << 16) / bytes.len() as u128;
            self.note(stores, cost.try_into().unwrap_or(u32::MAX));
        }
        stores
    }

    /// The stores for a copy, and whether to time it.
    fn next(&mut self) -> (Stores, bool) {
        self.copies = self.copies.wrapping_add(1);
        // Streaming must win by a fifth, since its readers then wait for memory.
        let [cached, streamed] = self.costs.map(u64::from);
        let is_streamed = (5 * cached > 6 * streamed) != self.copies.is_multiple_of(TRIAL_PERIOD);
        let stores = if is_streamed { Stores::Streamed } else { Stores::Cached };
        (stores, self.copies.is_multiple_of(SAMPLE_PERIOD))
    }

    /// A cost falls at once but rises slowly, so that a page fault or a lost time slice changes little.
    fn note(&mut self, stores: Stores, cost: u32) {
        let known = &mut self.costs[stores as usize];
        *known = cost.min(known.saturating_add(*known / 4 + 1));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// How many of 1,000 copies are streamed, once it has had 300 to learn these costs. Every 23rd is
    /// interrupted.
    fn streamed(copier: &mut Copier, costs: [u32; 2]) -> usize {
        let copy = |index: usize| {
            let (stores, is_timed) = copier.next();
            if is_timed {
                let interruption = if index.is_multiple_of(23) { 4_000_000 } else { 0 };
                copier.note(stores, costs[stores as usize] + interruption);
            }
            stores
        };
        (0..1300).map(copy).skip(300).filter(|&stores| stores == Stores::Streamed).count()
    }

    #[test]
    fn it_follows_the_cores_as_they_move_apart_and_together() {
        let mut copier = Copier::new();
        for _ in 0..3 {
            assert!((1..20).contains(&streamed(&mut copier, [2_600, 3_400])));
            assert!((980..1000).contains(&streamed(&mut copier, [10_000, 3_400])));
        }
    }
}
