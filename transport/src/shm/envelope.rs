//! What a cell holds: a message's tag, and its payload or where to find that.

use zerocopy::IntoBytes;

use super::queue::Cell;
use crate::Tag;

/// The first 32 share the stamp's cache line, and the rest are in the line that is fetched with it.
pub(super) const INLINE_BYTES: usize = 96;

/// Where a payload is. Not an enum, since another process writes it.
pub(super) mod place {
    pub(in crate::shm) const INLINE: u32 = 0;
    /// In the sender's ring.
    pub(in crate::shm) const SENT: u32 = 1;
    /// The same, and to be written over.
    pub(in crate::shm) const LENT: u32 = 2;
    /// In the receiver's ring.
    pub(in crate::shm) const RETURNED: u32 = 3;
    /// In a shuttle, which is the receiver's from now on.
    pub(in crate::shm) const SHUTTLE: u32 = 4;
}

const PLACE_BITS: u32 = 3;

/// A slot's offset and its number, or a shuttle's number twice.
pub(super) type Location = [u32; 2];

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Envelope {
    /// The payload's length, and below that its place.
    word: u32,
    pub(super) tag: Tag,
    /// The payload, or its location.
    body: [u32; INLINE_BYTES / 4],
}

const _: () = assert!(size_of::<Cell<Envelope>>() == 128);

impl Envelope {
    /// How far into its cell the last byte of a message of this length is.
    #[inline]
    pub(super) fn reach(bytes: usize) -> usize {
        match bytes {
            ..=INLINE_BYTES => size_of::<Cell<Self>>() - INLINE_BYTES + bytes - 1,
            _ => 0,
        }
    }

    /// Returns the room for the payload.
    #[inline]
    pub(super) fn enclose(&mut self, tag: &Tag, bytes: usize) -> &mut [u8] {
        (self.word, self.tag) = ((bytes as u32) << PLACE_BITS | place::INLINE, *tag);
        &mut self.body.as_mut_bytes()[..bytes]
    }

    #[inline]
    pub(super) fn point(&mut self, tag: &Tag, bytes: usize, place: u32, location: Location) {
        (self.word, self.tag) = ((bytes as u32) << PLACE_BITS | place, *tag);
        self.body[..2].copy_from_slice(&location);
    }

    #[inline]
    pub(super) fn bytes(&self) -> usize {
        (self.word >> PLACE_BITS) as usize
    }

    #[inline]
    pub(super) fn place(&self) -> u32 {
        self.word & ((1 << PLACE_BITS) - 1)
    }

    #[inline]
    pub(super) fn location(&self) -> Location {
        [self.body[0], self.body[1]]
    }

    /// The payload, if so many bytes fit.
    #[inline]
    pub(super) fn enclosure(&self, bytes: usize) -> Option<*mut u8> {
        (bytes <= INLINE_BYTES).then_some(self.body.as_ptr().cast_mut().cast())
    }
}
