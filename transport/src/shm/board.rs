//! Where a member offers its allocated buffers to its local peers, for the length of one call.
//!
//! A peer may touch the buffers only if it saw the offer *after* posting its own. The owner may
//! use them again only if it saw no offer of the peer's *after* withdrawing its own. With a full
//! fence between each post and look, one of the two always sees the other.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};

use super::sync::{AtomicU32, AtomicU64, fence};
use crate::Tag;

/// Two buffers, as offsets in their owner's arena.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Offer {
    /// To be read.
    pub input: u64,
    /// To be written.
    pub output: u64,
}

/// What a board says about one call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Posting {
    /// The owner has not reached the call, or has gone past it.
    Nothing,
    /// The owner, whose call has this tag, is in the call and its buffers may be used.
    Offered(Tag, Offer),
    /// The owner's data will go through the rings.
    Declined,
    /// The owner has left the call, whether it finished or failed.
    Withdrawn,
}

const OFFERED: u64 = 1;
const DECLINED: u64 = 2;
const WITHDRAWN: u64 = 3;

/// Written only by its owner.
#[repr(C)]
pub struct Board {
    pub(super) stamp: AtomicU64,
    pub(super) input: AtomicU64,
    pub(super) output: AtomicU64,
    pub(super) call: [AtomicU32; 4],
}

fn stamp(tag: &Tag, state: u64) -> u64 {
    u64::from(tag.epoch) << 34 | u64::from(tag.sequence) << 2 | state
}

impl Board {
    /// Posts an offer, which must be declined or withdrawn before the next.
    pub fn offer(&self, tag: &Tag, offer: Offer) {
        // A reader that sees any of the new fields also sees that the last offer has ended.
        fence(Release);
        self.input.store(offer.input, Relaxed);
        self.output.store(offer.output, Relaxed);
        self.call.iter().zip(tag.call).for_each(|(word, value)| word.store(value, Relaxed));
        // Releases the fields, and the contents of the buffers, to `look`.
        self.stamp.store(stamp(tag, OFFERED), Release);
        fence(SeqCst);
    }

    /// Forgets the last call of a channel that no peer looks at any more.
    pub(super) fn clear(&self) {
        self.stamp.store(0, Relaxed);
    }

    /// Says that the owner takes part in this call through the rings only.
    #[inline]
    pub fn decline(&self, tag: &Tag) {
        self.stamp.store(stamp(tag, DECLINED), Release);
    }

    /// Ends the offer, and says that the owner is done with its peers' buffers.
    pub fn withdraw(&self, tag: &Tag) {
        self.stamp.store(stamp(tag, WITHDRAWN), Release);
        fence(SeqCst);
    }

    /// Whether the offer still stands. If so, it stood during every read made before this one.
    pub fn still_offers(&self, tag: &Tag) -> bool {
        fence(Acquire);
        self.stamp.load(Acquire) == stamp(tag, OFFERED)
    }

    /// Reads what is posted for the call with this epoch and sequence number.
    pub fn look(&self, tag: &Tag) -> Posting {
        match self.stamp.load(Acquire) ^ stamp(tag, 0) {
            OFFERED => {
                let offer =
                    Offer { input: self.input.load(Relaxed), output: self.output.load(Relaxed) };
                let call = self.call.each_ref().map(|word| word.load(Relaxed));
                if self.still_offers(tag) {
                    Posting::Offered(Tag { call, ..*tag }, offer)
                } else {
                    self.look(tag)
                }
            }
            DECLINED => Posting::Declined,
            WITHDRAWN => Posting::Withdrawn,
            _ => Posting::Nothing,
        }
    }
}
