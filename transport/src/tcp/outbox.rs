//! The messages that the sockets would not take yet.
//!
//! A payload waits where it lies, and is copied only if its owner wants that memory back first.

#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::io::IoSlice;
use std::ops::Range;

use rustix::io::Errno;
use rustix::net::{self, SendFlags};
use zerocopy::IntoBytes;

use super::{HEADER_BYTES, Header, following, link_error};
use crate::fork::Fd;
use crate::{DEPTH, LinkError, MESSAGE_BYTES_MAX, Tag, WINDOW_BYTES};

struct Message {
    header: Header,
    /// The header included.
    sent: usize,
    /// `None` if what is left of the payload is in [`Outbox::copies`].
    borrowed: Option<*const [u8]>,
}

impl Message {
    fn payload_sent(&self) -> usize {
        self.sent.saturating_sub(HEADER_BYTES)
    }
}

pub(super) struct Outbox {
    /// The copied ones come before the borrowed ones.
    messages: VecDeque<Message>,
    copies: VecDeque<u8>,
    payload_bytes: usize,
    /// The socket that takes the first message.
    stream: usize,
}

// SAFETY: whoever lends a payload vouches for it, on any thread.
unsafe impl Send for Outbox {}

impl Outbox {
    pub(super) fn new() -> Self {
        Self {
            messages: VecDeque::with_capacity(DEPTH),
            copies: VecDeque::with_capacity(WINDOW_BYTES + MESSAGE_BYTES_MAX),
            payload_bytes: 0,
            stream: 0,
        }
    }

    pub(super) fn has_room(&self) -> bool {
        self.messages.len() < DEPTH && self.payload_bytes < WINDOW_BYTES
    }

    /// The socket that is full, unless everything has been sent.
    pub(super) fn waits_on(&self) -> Option<usize> {
        (!self.messages.is_empty()).then_some(self.stream)
    }

    pub(super) fn send(
        &mut self,
        sockets: &[Fd],
        tag: &Tag,
        payload: &[u8],
    ) -> Result<(), LinkError> {
        // SAFETY: the payload is reclaimed before we return.
        let outcome = unsafe { self.send_borrowed(sockets, tag, payload) };
        self.copy_first(self.messages.len());
        outcome
    }

    /// # Safety
    /// That of [`crate::Wire::send_borrowed`].
    pub(super) unsafe fn send_borrowed(
        &mut self,
        sockets: &[Fd],
        tag: &Tag,
        payload: &[u8],
    ) -> Result<(), LinkError> {
        assert!(payload.len() <= MESSAGE_BYTES_MAX);
        let header = Header { tag: *tag, bytes: payload.len() as u32, padding: [0; _] };
        self.messages.push_back(Message { header, sent: 0, borrowed: Some(payload) });
        self.payload_bytes += payload.len();
        self.flush(sockets)
    }

    pub(super) fn reclaim(&mut self, addresses: Range<usize>) {
        let overlaps = |message: &Message| {
            message.borrowed.is_some_and(|payload| {
                payload.addr() < addresses.end && addresses.start < payload.addr() + payload.len()
            })
        };
        self.copy_first(self.messages.iter().rposition(overlaps).map_or(0, |last| last + 1));
    }

    fn copy_first(&mut self, count: usize) {
        for message in self.messages.range_mut(..count) {
            if let Some(payload) = message.borrowed.take() {
                // SAFETY: it has been neither sent nor reclaimed.
                self.copies.extend(&unsafe { &*payload }[message.payload_sent()..]);
            }
        }
    }

    pub(super) fn flush(&mut self, sockets: &[Fd]) -> Result<(), LinkError> {
        while let Some(message) = self.messages.front_mut() {
            let (bytes, before) = (message.header.bytes as usize, message.payload_sent());
            let (first, second) = match message.borrowed {
                // SAFETY: it has been neither sent nor reclaimed.
                Some(payload) => (&unsafe { &*payload }[before..], &[][..]),
                None => {
                    let (first, second) = self.copies.as_slices();
                    let first = &first[..first.len().min(bytes - before)];
                    (first, &second[..bytes - before - first.len()])
                }
            };
            let header = &message.header.as_bytes()[message.sent.min(HEADER_BYTES)..];
            message.sent += write(&sockets[self.stream], [header, first, second])?;
            if message.borrowed.is_none() {
                self.copies.drain(..message.payload_sent() - before);
            }
            if message.sent < HEADER_BYTES + bytes {
                break;
            }
            self.messages.pop_front();
            self.payload_bytes -= bytes;
            self.stream = following(self.stream, sockets);
        }
        Ok(())
    }
}

fn write(socket: &Fd, parts: [&[u8]; 3]) -> Result<usize, LinkError> {
    let parts = parts.map(IoSlice::new);
    match net::sendmsg(socket, &parts, &mut Default::default(), SendFlags::NOSIGNAL) {
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => result.map_err(link_error),
    }
}
