//! The contract that every link keeps, whatever carries it.
//!
//! A link joins two members on one channel. It is ordered, reliable, bounded and non-blocking.
//! The receiver always knows what comes next, so it names the tag and length that it expects, and
//! any other message is an error. `tests/conformance.rs` holds each transport to this.

use std::io;
use std::ops::Range;
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use rustix::event::PollFlags;
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout};

use crate::{DeviceRegion, Odometer};

/// A link takes a message whenever fewer than this many, and fewer than [`WINDOW_BYTES`], are
/// unreceived, though word of a receipt may take a moment to reach it. Shared memory also needs a
/// free slot: see [`crate::shm::Geometry`].
pub const DEPTH: usize = 32;

/// See [`DEPTH`].
pub const WINDOW_BYTES: usize = 1 << 20;

/// The longest message on any link.
pub const MESSAGE_BYTES_MAX: usize = 256 << 10;

/// Says which call a message belongs to. The channel is implied by the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Tag {
    /// The low bits of the view's epoch.
    pub epoch: u32,
    /// The low bits of the call's number on its channel.
    pub sequence: u32,
    /// The call's arguments, which mean nothing to the transport.
    pub call: [u32; 4],
}

/// The addresses of a call's buffers.
#[derive(Clone, Debug)]
#[allow(missing_docs)]
pub struct CallMemory {
    pub input: Range<usize>,
    pub output: Range<usize>,
}

/// Why an operation on a channel did not happen.
#[derive(Debug)]
pub enum Stop {
    /// It has to wait for this peer. Nothing is lost: repeat the same operation later.
    Blocked(usize),
    /// The link to this peer is of no further use.
    Failed(usize, Box<LinkError>),
}

impl Stop {
    #[cold]
    pub(crate) fn failed(peer: usize, error: impl Into<LinkError>) -> Self {
        Self::Failed(peer, Box::new(error.into()))
    }
}

/// How a link failed.
#[derive(Debug, thiserror::Error)]
pub enum LinkError {
    /// The next message belongs to another call.
    #[error("it sent data of another call")]
    Unexpected(Tag),
    /// The peer closed its end.
    #[error("it closed the connection")]
    Closed,
    /// The peer broke the protocol.
    #[error("it sent {0}")]
    Violation(&'static str),
    /// This member is short of memory or addresses, which is no fault of the peer's.
    #[error("cannot {0}: {1}")]
    Lack(&'static str, io::Error),
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl LinkError {
    /// Compares a message's header with what the receiver expects.
    #[inline]
    pub(crate) fn check(found: (&Tag, usize), expected: (&Tag, usize)) -> Result<(), Self> {
        if found.0 != expected.0 {
            Err(Self::Unexpected(*found.0))
        } else if found.1 != expected.1 {
            Err(Self::Violation("a message of the wrong length"))
        } else {
            Ok(())
        }
    }
}

/// What a wire waits for.
pub type Events<'a> = [Option<(BorrowedFd<'a>, PollFlags)>; 2];

/// A link that is not shared memory, and so is waited for through a descriptor.
pub trait Wire: Send {
    /// Whether [`Wire::send`] may be called.
    fn has_room(&self) -> bool;

    /// Takes a whole message. What cannot leave at once is copied, for [`Wire::flush`] to send.
    fn send(&mut self, tag: &Tag, payload: &[u8]) -> Result<(), LinkError>;

    /// Like `send`, but the wire may go on reading `payload` where it lies. One with an `offset`
    /// will be received at that place in the peer's output, and may be written there at once.
    ///
    /// # Safety
    /// The payload stays as it is until the wire is flushed or cancelled, or it is reclaimed.
    #[allow(unsafe_code)]
    unsafe fn send_borrowed(
        &mut self,
        tag: &Tag,
        payload: &[u8],
        offset: Option<usize>,
    ) -> Result<(), LinkError>;

    /// Stops borrowing these addresses. If this returns false, flush and ask again.
    fn reclaim(&mut self, addresses: Range<usize>) -> Result<bool, LinkError>;

    /// Lets go of all the caller's memory at once, for good. The link may be of no further use.
    fn cancel(&mut self);

    /// Sends what it can of the messages that it has taken.
    fn flush(&mut self) -> Result<(), LinkError>;

    /// Whether everything sent will arrive with no further help from this process.
    fn is_flushed(&self) -> bool;

    /// The next message, if all of it is here. It stays until `release` or `reply`.
    fn peek(&mut self, tag: &Tag, bytes: usize) -> Result<Option<&mut [u8]>, LinkError>;

    /// Discards the message that `peek` returned.
    fn release(&mut self);

    /// Sends the message that `peek` returned back, as it now stands. Needs room.
    fn reply(&mut self, tag: &Tag) -> Result<(), LinkError>;

    /// Receives straight into `buffer`. Until this returns true, repeat it with the same buffer.
    fn receive(&mut self, tag: &Tag, buffer: &mut [u8]) -> Result<bool, LinkError>;

    /// What to poll for until a send or a flush can go on or, if `reading`, until more has arrived.
    /// `None` if that may have happened already.
    fn interest(&mut self, reading: bool) -> Option<Events<'_>>;

    /// Counts the payloads that it has taken.
    fn odometer(&self) -> &Odometer;

    /// Lets calls `expose` memory in this region, or says why they cannot. A refusal breaks nothing.
    fn reach(&mut self, _region: &Arc<DeviceRegion>) -> Result<(), String> {
        Err("the link is TCP".into())
    }

    /// Lets the wire read a call's memory, and the peer write results to its output, with no copy.
    /// Both ends do this, or neither. If it returns false there is no room yet.
    ///
    /// # Safety
    /// The memory is the call's until `conceal` or `cancel`.
    #[allow(unsafe_code)]
    unsafe fn expose(&mut self, _tag: &Tag, _memory: &CallMemory) -> bool {
        true
    }

    /// False while a send would miss the peer's `expose` for this call.
    fn is_peer_exposed(&mut self, _tag: &Tag) -> bool {
        true
    }

    /// Ends an `expose`, once the wire is flushed and every message of the call has been received.
    fn conceal(&mut self) {}
}
