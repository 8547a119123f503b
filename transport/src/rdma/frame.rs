//! What lies in a ring, and how much of it may.
//!
//! A ring's *positions* count bytes for ever. A frame starts at its position modulo
//! [`RING_BYTES`] and may hang over the end, so that it is always one write and one slice.

use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::verbs::{RECEIVES, SENDS};
use crate::{DEPTH, MESSAGE_BYTES_MAX, Tag, WINDOW_BYTES};

/// The body is the payload.
pub(super) const MESSAGE: u32 = 1;
/// The body is the [`Region`] to which the payload has been written.
pub(super) const PLACED: u32 = 2;
/// No message. The body is the [`Region`] of the writer's output, which is empty if we cannot reach it.
pub(super) const OFFER: u32 = 3;

#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Header {
    pub(super) tag: Tag,
    pub(super) kind: u32,
    pub(super) body_bytes: u32,
}

/// Part of a call's output.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Region {
    pub(super) address: u64,
    pub(super) bytes: u64,
    pub(super) key: u64,
}

pub(super) const HEADER_BYTES: usize = size_of::<Header>();
pub(super) const FRAME_BYTES_MAX: usize = span(MESSAGE_BYTES_MAX);

/// A reader sends its credits by themselves once it owes so many frames or bytes. A writer asks
/// for a completion as often.
pub(super) const BATCH_FRAMES: usize = DEPTH / 2;
pub(super) const BATCH_BYTES: usize = 128 << 10;

/// The most frames in a ring: those that a link promises, a batch, and room for offers.
pub(super) const FRAMES_MAX: usize = 2 * DEPTH;
/// The window, a batch, the frames' headers and padding, and the frame that there must be room for.
pub(super) const RING_BYTES: usize =
    WINDOW_BYTES + BATCH_BYTES + FRAMES_MAX * 128 + FRAME_BYTES_MAX;
pub(super) const MAPPED_BYTES: usize = RING_BYTES + FRAME_BYTES_MAX;

// A frame is two writes at most, and is answered by one credit at most.
const _: () = assert!(3 * FRAMES_MAX + BATCH_FRAMES <= SENDS && 2 * FRAMES_MAX <= RECEIVES);

/// The room that a frame takes: whole cache lines.
pub(super) const fn span(body_bytes: usize) -> usize {
    (HEADER_BYTES + body_bytes).next_multiple_of(64)
}

pub(super) fn offset(position: u64) -> usize {
    (position % RING_BYTES as u64) as usize
}

/// The immediate value of a write.
#[derive(Clone, Copy)]
pub(super) struct Notice {
    pub(super) brings_frame: bool,
    /// How many frames its sender has finished reading since its last notice.
    pub(super) credits: usize,
}

impl Notice {
    pub(super) fn encode(self) -> u32 {
        (self.credits as u32) << 1 | u32::from(self.brings_frame)
    }

    pub(super) fn decode(bits: u32) -> Self {
        Self { brings_frame: bits & 1 == 1, credits: (bits >> 1) as usize }
    }
}
