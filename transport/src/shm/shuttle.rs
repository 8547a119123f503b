//! Slots that travel: whoever has read a *shuttle* keeps it, and answers in it.
//!
//! To fill a slot of its ring, a sender must first take each cache line back from its last reader.
//! The lines of a shuttle are in its own cache already, so every crossing carries data. Between Zen 3
//! cores that share no cache, that made an exchange of 4 KiB 1.6 times as fast, and one of 512 KiB 2.2.
//!
//! A link has four, and each end starts with the two in its own mailbox. Only a message hands one
//! over, so the queue orders all accesses. A sender that has none left uses its ring.

#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ptr::null_mut;

/// The longest payload.
const SHUTTLE_BYTES: usize = 64 << 10;
/// Only so many channel ids have shuttles, and only channels with so many peers use them. That bounds
/// their memory, which would otherwise grow with the pairs of ranks.
pub(super) const DOCKS: usize = 16;
pub(super) const PEERS_MAX: usize = 15;

/// One end's two shuttles. Like a ring's slots, they start in the middle of a page.
#[repr(C, align(4096))]
pub(super) struct Dock {
    _margin: UnsafeCell<[u8; 2048]>,
    shuttles: [UnsafeCell<[u8; SHUTTLE_BYTES]>; 2],
}

/// One end's account of a link's shuttles. It numbers ours 0 and 1, and the peer's 2 and 3.
pub(super) struct Shuttles {
    /// Null where a channel has no dock.
    places: [*mut u8; 4],
    /// A stack of those that we hold, the warmest on top: a byte each, with its number plus one.
    held: u32,
    /// How many we have sent since one last came.
    unanswered: u8,
}

// SAFETY: these point into mappings that any thread can use.
unsafe impl Send for Shuttles {}

impl Shuttles {
    /// Neither end may still be using them for an earlier channel. They must outlive this.
    pub(super) fn new([ours, theirs]: [Option<&Dock>; 2]) -> Self {
        let place = |dock: Option<&Dock>, index: usize| {
            dock.map_or(null_mut(), |dock| dock.shuttles[index].get().cast())
        };
        let places = [place(ours, 0), place(ours, 1), place(theirs, 0), place(theirs, 1)];
        Self { places, held: if ours.is_some() { 0x0201 } else { 0 }, unanswered: 0 }
    }

    /// One to send so many bytes in, and what to call it in the envelope.
    #[inline]
    pub(super) fn take(&mut self, bytes: usize) -> Option<(*mut u8, u32)> {
        // More in a row are no exchange, and the ring is the better for a stream.
        let is_useful = bytes <= SHUTTLE_BYTES && self.unanswered < 2;
        let number = (self.held & 0xff).checked_sub(1).filter(|_| is_useful)?;
        (self.held, self.unanswered) = (self.held >> 8, self.unanswered + 1);
        Some((self.places[number as usize % 4], number))
    }

    /// The one that the peer's envelope names, if it exists and has room for so many bytes.
    #[inline]
    pub(super) fn find(&self, named: u32, bytes: usize) -> Option<*mut u8> {
        let place = self.places[Self::renumber(named) as usize];
        (!place.is_null() && bytes <= SHUTTLE_BYTES).then_some(place)
    }

    /// Keeps the one that the peer's envelope names.
    #[inline]
    pub(super) fn keep(&mut self, named: u32) {
        if self.find(named, 0).is_some() {
            (self.held, self.unanswered) = (self.held << 8 | (Self::renumber(named) + 1), 0);
        }
    }

    /// Our number for what the peer calls `named`.
    #[inline]
    pub(super) fn renumber(named: u32) -> u32 {
        (named ^ 2) % 4
    }
}
