//! A link over a TCP connection.
//!
//! Each channel has its own connection, so the kernel does the flow control and a stalled channel
//! holds up no other. A payload goes from the caller's buffer to the kernel, and is copied here
//! only when the socket is full. Reads never go past the end of the expected message, so a payload
//! can land wherever the caller wants it.

use std::collections::VecDeque;
use std::io::{IoSlice, IoSliceMut};
use std::os::fd::{AsFd, BorrowedFd};

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags, SendFlags};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use crate::fork::Fd;
use crate::{DEPTH, LinkError, MESSAGE_BYTES_MAX, Tag, WINDOW_BYTES, Wire};

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    tag: Tag,
    bytes: u32,
}

const HEADER_BYTES: usize = size_of::<Header>();
const BACKLOG_BYTES_MAX: usize = WINDOW_BYTES + DEPTH * HEADER_BYTES;

/// Reserves 1.5 MiB, of which it touches only what it needs.
pub struct TcpLink {
    stream: Stream,
    inbox: Box<[u8]>,
    /// The next message is going to `inbox`, since a `peek` asked for it.
    peeked: bool,
}

struct Stream {
    socket: Fd,
    /// What the socket would not take yet.
    backlog: VecDeque<u8>,
    header: Header,
    /// How much of the next message is here, its header included.
    received: usize,
}

impl TcpLink {
    /// Takes over a connected, non-blocking socket.
    pub fn new(socket: Fd) -> Self {
        let backlog = VecDeque::with_capacity(BACKLOG_BYTES_MAX + HEADER_BYTES + MESSAGE_BYTES_MAX);
        let stream = Stream { socket, backlog, header: Header::new_zeroed(), received: 0 };
        Self { stream, inbox: vec![0; MESSAGE_BYTES_MAX].into(), peeked: false }
    }
}

impl Stream {
    fn send(&mut self, tag: &Tag, payload: &[u8]) -> Result<(), LinkError> {
        assert!(payload.len() <= MESSAGE_BYTES_MAX);
        let header = Header { tag: *tag, bytes: payload.len() as u32 };
        let header = header.as_bytes();
        let sent = if self.flush()? { write(&self.socket, [header, payload])? } else { 0 };
        self.backlog.extend(&header[sent.min(HEADER_BYTES)..]);
        self.backlog.extend(&payload[sent.saturating_sub(HEADER_BYTES)..]);
        Ok(())
    }

    fn flush(&mut self) -> Result<bool, LinkError> {
        if !self.backlog.is_empty() {
            let sent = write(&self.socket, self.backlog.as_slices().into())?;
            self.backlog.drain(..sent);
        }
        Ok(self.backlog.is_empty())
    }

    /// Reads what it can of the next message. Returns whether that is whole.
    fn fill(&mut self, tag: &Tag, payload: &mut [u8]) -> Result<bool, LinkError> {
        if self.received < HEADER_BYTES + payload.len() {
            let header = &mut self.header.as_mut_bytes()[self.received.min(HEADER_BYTES)..];
            let rest = &mut payload[self.received.saturating_sub(HEADER_BYTES)..];
            let parts = &mut [IoSliceMut::new(header), IoSliceMut::new(rest)];
            match net::recvmsg(&self.socket, parts, &mut Default::default(), RecvFlags::empty()) {
                Ok(message) if message.bytes == 0 => return Err(LinkError::Closed),
                Ok(message) => self.received += message.bytes,
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(link_error(error)),
            }
        }
        if self.received >= HEADER_BYTES {
            LinkError::check((&self.header.tag, self.header.bytes as usize), (tag, payload.len()))?;
        }
        Ok(self.received == HEADER_BYTES + payload.len())
    }
}

fn write(socket: &Fd, parts: [&[u8]; 2]) -> Result<usize, LinkError> {
    match net::sendmsg(
        socket,
        &parts.map(IoSlice::new),
        &mut Default::default(),
        SendFlags::NOSIGNAL,
    ) {
        Err(Errno::AGAIN | Errno::INTR) => Ok(0),
        result => result.map_err(link_error),
    }
}

fn link_error(error: Errno) -> LinkError {
    match error {
        Errno::PIPE | Errno::CONNRESET => LinkError::Closed,
        _ => LinkError::Io(error.into()),
    }
}

impl Wire for TcpLink {
    fn has_room(&self) -> bool {
        self.stream.backlog.len() < BACKLOG_BYTES_MAX
    }

    fn send(&mut self, tag: &Tag, payload: &[u8]) -> Result<(), LinkError> {
        self.stream.send(tag, payload)
    }

    fn flush(&mut self) -> Result<(), LinkError> {
        self.stream.flush().map(drop)
    }

    fn is_flushed(&self) -> bool {
        self.stream.backlog.is_empty()
    }

    fn peek(&mut self, tag: &Tag, bytes: usize) -> Result<Option<&mut [u8]>, LinkError> {
        self.peeked = true;
        let payload = &mut self.inbox[..bytes];
        Ok(self.stream.fill(tag, payload)?.then_some(payload))
    }

    fn release(&mut self) {
        (self.stream.received, self.peeked) = (0, false);
    }

    fn reply(&mut self, tag: &Tag) -> Result<(), LinkError> {
        let bytes = self.stream.received - HEADER_BYTES;
        self.release();
        self.stream.send(tag, &self.inbox[..bytes])
    }

    fn receive(&mut self, tag: &Tag, buffer: &mut [u8]) -> Result<bool, LinkError> {
        let whole = match self.peeked {
            true => {
                self.peek(tag, buffer.len())?.map(|whole| buffer.copy_from_slice(whole)).is_some()
            }
            false => self.stream.fill(tag, buffer)?,
        };
        if whole {
            self.release();
        }
        Ok(whole)
    }

    fn interest(&mut self, reading: bool) -> (BorrowedFd<'_>, PollFlags) {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::IN, reading);
        flags.set(PollFlags::OUT, !self.stream.backlog.is_empty());
        (self.stream.socket.as_fd(), flags)
    }
}
