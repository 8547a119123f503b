//! The ring that the peer writes into.

#![allow(unsafe_code)]

use std::collections::VecDeque;

use zerocopy::FromBytes;

use super::frame::{self, *};
use super::verbs::{Remote, Ring};
use crate::{LinkError, MESSAGE_BYTES_MAX, Tag};

/// A frame that has arrived.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) header: Header,
    /// Ours until the frame is released.
    pub(super) body: *mut [u8],
}

// SAFETY: the body is in the ring, which goes wherever its arrivals do.
unsafe impl Send for Arrival {}

impl Arrival {
    /// The body of any frame but a plain message.
    pub(super) fn region(&self) -> Result<Region, LinkError> {
        // SAFETY: the peer has no credit for these bytes.
        Region::read_from_bytes(unsafe { &*self.body }).or(Err(GARBLED))
    }
}

const GARBLED: LinkError = LinkError::Violation("a garbled frame");

pub(super) struct Inbound {
    ring: Ring,
    /// Where the next frame will start.
    position: u64,
    /// The first is never an offer.
    arrivals: VecDeque<Arrival>,
    /// The latest. It counts as soon as it arrives, even behind messages that are unread.
    pub(super) offer: Option<(Tag, Region)>,
    owed_frames: usize,
    owed_bytes: usize,
}

impl Inbound {
    pub(super) fn new(ring: Ring) -> Self {
        let arrivals = VecDeque::with_capacity(FRAMES_MAX);
        Self { ring, position: 0, arrivals, offer: None, owed_frames: 0, owed_bytes: 0 }
    }

    /// What the peer must know to write here.
    pub(super) fn remote(&self) -> Remote {
        Remote { address: self.ring.address(0), key: self.ring.keys().remote }
    }

    /// A notice has said that the next frame is whole.
    pub(super) fn handle_frame(&mut self) -> Result<(), LinkError> {
        let offset = frame::offset(self.position);
        // SAFETY: the peer has written these bytes, and has no credit to do so again.
        let header = Header::read_from_bytes(unsafe { &*self.ring.span(offset, HEADER_BYTES) });
        let header = header.or(Err(GARBLED))?;
        let bytes = header.body_bytes as usize;
        let is_known = matches!(header.kind, MESSAGE | PLACED | OFFER);
        if !is_known || bytes > MESSAGE_BYTES_MAX || self.arrivals.len() == FRAMES_MAX {
            return Err(GARBLED);
        }
        let arrival = Arrival { header, body: self.ring.span(offset + HEADER_BYTES, bytes) };
        if header.kind == OFFER {
            self.offer = Some((header.tag, arrival.region()?));
        }
        self.position += span(bytes) as u64;
        self.arrivals.push_back(arrival);
        if header.kind == OFFER && self.arrivals.len() == 1 {
            self.release();
        }
        Ok(())
    }

    pub(super) fn next(&self) -> Option<Arrival> {
        self.arrivals.front().copied()
    }

    /// Is done with the first frame, and with any offers behind it.
    pub(super) fn release(&mut self) {
        while let Some(Arrival { body, .. }) = self.arrivals.pop_front() {
            self.owed_frames += 1;
            self.owed_bytes += span(body.len());
            if self.next().is_none_or(|next| next.header.kind != OFFER) {
                break;
            }
        }
    }

    /// Whether the credits can no longer wait for a frame of ours to ride on.
    pub(super) fn owes_a_batch(&self) -> bool {
        self.owed_frames >= BATCH_FRAMES || self.owed_bytes >= BATCH_BYTES
    }

    pub(super) fn take_credits(&mut self) -> usize {
        self.owed_bytes = 0;
        std::mem::take(&mut self.owed_frames)
    }
}
