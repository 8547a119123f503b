//! A link over TCP.
//!
//! Each channel has its own connections, so the kernel does the flow control and a stalled channel
//! holds up no other. Messages take the link's connections in turn. Reads never go past the end of
//! the expected message, so a payload can land wherever the caller wants it.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod outbox;

use std::io::IoSliceMut;
use std::ops::Range;
use std::os::fd::{AsFd, AsRawFd};

use rustix::event::PollFlags;
use rustix::io::Errno;
use rustix::net::{self, RecvFlags};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

use self::outbox::Outbox;
use crate::fork::Fd;
use crate::{Events, LinkError, MESSAGE_BYTES_MAX, Odometer, Tag, Wire};

/// The most connections in one link.
pub const STREAMS_MAX: usize = 16;

#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    tag: Tag,
    bytes: u32,
    /// The kernel copies a message to the start of a page, and large arrays start at or just after
    /// one. Zen 3 copies several times slower to an address 1 to 31 bytes further into its page.
    padding: [u32; 9],
}

const HEADER_BYTES: usize = size_of::<Header>();

/// A sleeper that awaits so much is woken only when all of it has come. A thread that is woken for
/// each packet, beside one that computes, now and then has to wait a whole tick for its core.
const PATIENT_BYTES_MIN: usize = 32 << 10;

/// Reserves 1.5 MiB, of which it touches only what it needs.
pub struct TcpLink {
    sockets: Box<[Fd]>,
    outbox: Outbox,
    arrival: Arrival,
    inbox: Box<[u8]>,
    /// The next message is going to `inbox`, since a `peek` asked for it.
    peeked: bool,
    /// By socket, how many bytes make it readable.
    low_water: [usize; STREAMS_MAX],
    odometer: Odometer,
}

/// The next message, as it comes in.
struct Arrival {
    stream: usize,
    header: Header,
    /// Its header included.
    received: usize,
    /// How much more of it is sure to come. Until a call has matched once, nothing is.
    due: usize,
}

impl TcpLink {
    /// Takes over connected, non-blocking sockets, which are in the same order at both ends.
    pub fn new(sockets: Vec<Fd>) -> Self {
        assert!((1..=STREAMS_MAX).contains(&sockets.len()));
        Self {
            sockets: sockets.into(),
            outbox: Outbox::new(),
            arrival: Arrival { stream: 0, header: Header::new_zeroed(), received: 0, due: 0 },
            inbox: vec![0; MESSAGE_BYTES_MAX].into(),
            peeked: false,
            low_water: [1; STREAMS_MAX],
            odometer: Odometer::default(),
        }
    }

    #[allow(unsafe_code)]
    fn wake_for(&mut self, bytes: usize) {
        let stream = self.arrival.stream;
        if std::mem::replace(&mut self.low_water[stream], bytes) != bytes {
            let (socket, value) = (self.sockets[stream].as_fd().as_raw_fd(), bytes as libc::c_int);
            let (value, size) = ((&raw const value).cast(), size_of_val(&value) as libc::socklen_t);
            // SAFETY: an int, and its size. Where the option is refused, every byte wakes us.
            unsafe { libc::setsockopt(socket, libc::SOL_SOCKET, libc::SO_RCVLOWAT, value, size) };
        }
    }
}

impl Arrival {
    /// Reads what it can. Returns whether the message is whole.
    fn fill(&mut self, sockets: &[Fd], tag: &Tag, payload: &mut [u8]) -> Result<bool, LinkError> {
        if self.received < HEADER_BYTES + payload.len() {
            let header = &mut self.header.as_mut_bytes()[self.received.min(HEADER_BYTES)..];
            let rest = &mut payload[self.received.saturating_sub(HEADER_BYTES)..];
            let parts = &mut [IoSliceMut::new(header), IoSliceMut::new(rest)];
            let socket = &sockets[self.stream];
            match net::recvmsg(socket, parts, &mut Default::default(), RecvFlags::empty()) {
                Ok(message) if message.bytes == 0 => return Err(LinkError::Closed),
                Ok(message) => self.received += message.bytes,
                Err(Errno::AGAIN | Errno::INTR) => {}
                Err(error) => return Err(link_error(error)),
            }
        }
        if self.received >= HEADER_BYTES {
            LinkError::check((&self.header.tag, self.header.bytes as usize), (tag, payload.len()))?;
        }
        let missing = HEADER_BYTES + payload.len() - self.received;
        self.due = if self.header.tag == *tag { missing } else { 0 };
        Ok(missing == 0)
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
        self.outbox.has_room()
    }

    fn send(&mut self, tag: &Tag, payload: &[u8]) -> Result<(), LinkError> {
        self.odometer.add(payload.len());
        self.outbox.send(&self.sockets, tag, payload)
    }

    #[allow(unsafe_code)]
    unsafe fn send_borrowed(
        &mut self,
        tag: &Tag,
        payload: &[u8],
        _offset: Option<usize>,
    ) -> Result<(), LinkError> {
        self.odometer.add(payload.len());
        // SAFETY: the caller's promise.
        unsafe { self.outbox.send_borrowed(&self.sockets, tag, payload) }
    }

    fn reclaim(&mut self, addresses: Range<usize>) -> Result<bool, LinkError> {
        self.outbox.reclaim(addresses);
        Ok(true)
    }

    fn cancel(&mut self) {
        self.outbox.reclaim(0..usize::MAX);
    }

    fn flush(&mut self) -> Result<(), LinkError> {
        self.outbox.flush(&self.sockets)
    }

    fn is_flushed(&self) -> bool {
        self.outbox.waits_on().is_none()
    }

    fn peek(&mut self, tag: &Tag, bytes: usize) -> Result<Option<&mut [u8]>, LinkError> {
        self.peeked = true;
        let payload = &mut self.inbox[..bytes];
        Ok(self.arrival.fill(&self.sockets, tag, payload)?.then_some(payload))
    }

    fn release(&mut self) {
        self.arrival.stream = following(self.arrival.stream, &self.sockets);
        (self.arrival.received, self.peeked) = (0, false);
    }

    fn reply(&mut self, tag: &Tag) -> Result<(), LinkError> {
        let bytes = self.arrival.received - HEADER_BYTES;
        self.release();
        self.odometer.add(bytes);
        self.outbox.send(&self.sockets, tag, &self.inbox[..bytes])
    }

    fn receive(&mut self, tag: &Tag, buffer: &mut [u8]) -> Result<bool, LinkError> {
        let whole = match self.peeked {
            true => {
                self.peek(tag, buffer.len())?.map(|whole| buffer.copy_from_slice(whole)).is_some()
            }
            false => self.arrival.fill(&self.sockets, tag, buffer)?,
        };
        if whole {
            self.release();
        }
        Ok(whole)
    }

    fn odometer(&self) -> &Odometer {
        &self.odometer
    }

    fn interest(&mut self, reading: bool) -> Option<Events<'_>> {
        if reading {
            self.wake_for(if self.arrival.due < PATIENT_BYTES_MIN { 1 } else { self.arrival.due });
        }
        Some([
            reading.then(|| (self.sockets[self.arrival.stream].as_fd(), PollFlags::IN)),
            self.outbox.waits_on().map(|stream| (self.sockets[stream].as_fd(), PollFlags::OUT)),
        ])
    }
}

fn following(stream: usize, sockets: &[Fd]) -> usize {
    if stream + 1 == sockets.len() { 0 } else { stream + 1 }
}
