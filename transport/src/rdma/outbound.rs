//! Writes frames into the peer's ring.
//!
//! A frame is built at the same position in a ring of our own. That place is free again once the
//! peer has given a credit for the frame and our NIC has completed it.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use zerocopy::IntoBytes;

use super::frame::{self, *};
use super::verbs::{Piece, QueuePair, Remote, Ring, SENDS, Write};
use crate::{LinkError, MESSAGE_BYTES_MAX, Tag};

/// What one end of a link has done.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Counters {
    /// Writes posted, of any kind.
    pub writes: u64,
    /// Those that asked for a completion.
    pub signalled_writes: u64,
    /// Those that travelled inside their request.
    pub inline_writes: u64,
    /// The most payloads that the NIC has had to read from the caller's buffers at once.
    pub in_flight_max: u64,
    /// Payload that the NIC read from the caller's buffers.
    pub direct_bytes: u64,
    /// The part of that which it wrote to the peer's output.
    pub placed_bytes: u64,
    /// Payload that the processor copied into a ring or out of one.
    pub copied_bytes: u64,
}

/// Where a frame's body comes from.
pub(super) enum Body<'a> {
    Copied(&'a [u8]),
    /// The NIC reads it where it lies.
    Borrowed(Piece),
    /// The same, and writes it to the peer's output.
    Placed(Piece, Remote),
    Offer(Region),
}

pub(super) struct Outbound {
    staging: Ring,
    pub(super) peer_ring: Remote,
    /// The positions in use.
    used: Range<u64>,
    /// For each frame there: where it ends, and the number of its last write.
    frames: VecDeque<(u64, u64)>,
    /// How many of those the peer has read.
    credits: usize,
    /// The caller's addresses that the NIC may be reading, each until a write is complete.
    borrowed: VecDeque<(Range<usize>, u64)>,
    /// Writes are numbered from 1.
    posted: u64,
    completed: u64,
    /// The last write that asked for a completion, and the position at the time.
    signalled: (u64, u64),
    pub(super) counters: Counters,
}

impl Outbound {
    pub(super) fn new(staging: Ring) -> Self {
        Self {
            staging,
            peer_ring: Remote::default(),
            used: 0..0,
            frames: VecDeque::with_capacity(FRAMES_MAX),
            credits: 0,
            borrowed: VecDeque::with_capacity(FRAMES_MAX),
            posted: 0,
            completed: 0,
            signalled: (0, 0),
            counters: Counters::default(),
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.frames.len() < FRAMES_MAX
            && (self.used.end - self.used.start) as usize + FRAME_BYTES_MAX <= RING_BYTES
    }

    pub(super) fn borrows(&self, addresses: &Range<usize>) -> bool {
        self.borrowed
            .iter()
            .any(|(ours, _)| ours.start < addresses.end && addresses.start < ours.end)
    }

    /// Whether the peer is known to have every frame.
    pub(super) fn is_delivered(&self) -> bool {
        self.frames.len() == self.credits
            || self.frames.back().is_some_and(|&(_, write)| write <= self.completed)
    }

    pub(super) fn handle_credits(&mut self, credits: usize) -> Result<(), LinkError> {
        if self.credits + credits > self.frames.len() {
            return Err(LinkError::Violation("credit for frames that we never sent"));
        }
        self.credits += credits;
        self.retire();
        Ok(())
    }

    pub(super) fn handle_signal(&mut self, write: u64) {
        self.completed = write;
        self.borrowed.retain(|&(_, last)| last > write);
        self.retire();
    }

    pub(super) fn forget_loans(&mut self) {
        self.borrowed.clear();
    }

    fn retire(&mut self) {
        while let Some(&(end, write)) = self.frames.front()
            && self.credits > 0
            && write <= self.completed
        {
            self.frames.pop_front();
            (self.used.start, self.credits) = (end, self.credits - 1);
        }
    }

    /// # Safety
    /// A piece in `body` stays as it is while `borrows` says so.
    pub(super) unsafe fn send(
        &mut self,
        queue: &mut QueuePair,
        tag: &Tag,
        body: Body<'_>,
        credits: usize,
    ) -> io::Result<()> {
        assert!(self.has_room());
        let placed;
        let (kind, staged, attached, loan) = match &body {
            Body::Copied(payload) => (MESSAGE, *payload, None, None),
            Body::Borrowed(piece) => (MESSAGE, &[][..], Some(*piece), Some(*piece)),
            Body::Offer(region) => (OFFER, region.as_bytes(), None, None),
            &Body::Placed(piece, to) => {
                // SAFETY: the caller's promise.
                unsafe { self.post(queue, &[piece], to, None, false) }?;
                self.counters.placed_bytes += piece.bytes as u64;
                placed = Region { address: to.address, bytes: piece.bytes as u64, key: 0 };
                (PLACED, placed.as_bytes(), None, Some(piece))
            }
        };
        let body_bytes = attached.map_or(staged.len(), |piece| piece.bytes);
        assert!(body_bytes <= MESSAGE_BYTES_MAX);
        let offset = frame::offset(self.used.end);
        let head =
            self.stage(offset, Header { tag: *tag, kind, body_bytes: body_bytes as u32 }, staged);
        let pieces = [head, attached.unwrap_or(head)];
        let pieces = &pieces[..1 + usize::from(attached.is_some())];

        self.used.end += span(body_bytes) as u64;
        let to = Remote { address: self.peer_ring.address + offset as u64, ..self.peer_ring };
        let notice = Notice { brings_frame: true, credits };
        // SAFETY: the caller's promise, and the staged part stays until the frame is retired.
        unsafe { self.post(queue, pieces, to, Some(notice), loan.is_some()) }?;
        self.frames.push_back((self.used.end, self.posted));

        let counters = &mut self.counters;
        if let Some(Piece { address, bytes, .. }) = loan {
            self.borrowed.push_back((address as usize..address as usize + bytes, self.posted));
            counters.direct_bytes += bytes as u64;
            counters.in_flight_max = counters.in_flight_max.max(self.borrowed.len() as u64);
        } else if kind == MESSAGE {
            counters.copied_bytes += body_bytes as u64;
        }
        Ok(())
    }

    fn stage(&mut self, offset: usize, header: Header, body: &[u8]) -> Piece {
        let bytes = HEADER_BYTES + body.len();
        // SAFETY: there is room, so no frame that the NIC may still read lies here.
        let frame = unsafe { &mut *self.staging.span(offset, bytes) };
        frame[..HEADER_BYTES].copy_from_slice(header.as_bytes());
        frame[HEADER_BYTES..].copy_from_slice(body);
        let (address, key) = (self.staging.address(offset), self.staging.keys().local);
        Piece { address, bytes, key, is_on_device: false }
    }

    /// A write of nothing, which needs no room. With `signal`, it tells when all before it are done.
    pub(super) fn send_credits(
        &mut self,
        queue: &mut QueuePair,
        credits: usize,
        signal: bool,
    ) -> io::Result<()> {
        let notice = (credits > 0).then_some(Notice { brings_frame: false, credits });
        // SAFETY: it reads no memory.
        unsafe { self.post(queue, &[], self.peer_ring, notice, signal) }
    }

    /// # Safety
    /// That of [`QueuePair::post`].
    unsafe fn post(
        &mut self,
        queue: &mut QueuePair,
        from: &[Piece],
        to: Remote,
        notice: Option<Notice>,
        must_signal: bool,
    ) -> io::Result<()> {
        if self.posted - self.completed >= SENDS as u64 {
            return Err(io::Error::other("the NIC has stopped completing writes"));
        }
        self.posted += 1;
        let signal = must_signal
            || self.posted - self.signalled.0 >= BATCH_FRAMES as u64
            || self.used.end - self.signalled.1 >= BATCH_BYTES as u64;
        if signal {
            self.signalled = (self.posted, self.used.end);
        }
        self.counters.writes += 1;
        self.counters.signalled_writes += u64::from(signal);
        self.counters.inline_writes += u64::from(queue.is_inline(from));
        let (notice, signal) = (notice.map(Notice::encode), signal.then_some(self.posted));
        // SAFETY: the caller's promise.
        unsafe { queue.post(Write { from, to, notice, signal }) }
    }
}
