//! Length-prefixed frames on one non-blocking socket, after a handshake.

use std::collections::VecDeque;
use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::Instant;

use rustix::io::Errno;
use rustix::net::{
    self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags,
};
use serde::de::DeserializeOwned;

use super::handshake::{HANDSHAKE_BYTES_MAX, Handshake};
use super::{Address, Refusal, Secret};
use crate::fork::Fd;

/// The longest frame.
pub const FRAME_BYTES_MAX: usize = 1 << 20;
/// A peer that lets this much pile up unread is dropped.
const QUEUE_BYTES_MAX: usize = 64 << 20;
const FILES_MAX: usize = 4;
const PREFIX_BYTES: usize = 4;

/// A message, and any descriptors that came with it.
#[derive(Debug, Default)]
pub struct Frame {
    bytes: Vec<u8>,
    /// Only Unix sockets carry these.
    pub files: Vec<Fd>,
}

impl Frame {
    /// The message, unless the frame holds something else.
    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(self.body()).ok()
    }

    /// The encoded message, or messages.
    pub fn body(&self) -> &[u8] {
        self.bytes.get(PREFIX_BYTES..).unwrap_or_default()
    }

    pub(super) fn new(body: &[u8], files: Vec<Fd>) -> Self {
        Self { bytes: [&(body.len() as u32).to_le_bytes(), body].concat(), files }
    }
}

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
pub enum Closed {
    /// The other end closed it, or its process ended.
    #[error("it closed the connection")]
    ByPeer,
    /// The handshake failed.
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The handshake took too long.
    #[error("it did not answer")]
    TimedOut,
    /// A frame or a queue went past its limit.
    #[error("it went past the limits of a control connection")]
    Overflow,
    /// The system refused.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// What happened at each of a target's addresses.
    #[error("{}", list(.0))]
    Unreached(Vec<(Address, Closed)>),
}

fn list(failures: &[(Address, Closed)]) -> String {
    let each: Vec<_> = failures.iter().map(|(address, why)| format!("{address}: {why}")).collect();
    each.join("; ")
}

impl From<Errno> for Closed {
    fn from(error: Errno) -> Self {
        match error {
            Errno::PIPE | Errno::CONNRESET => Self::ByPeer,
            _ => Self::Io(error.into()),
        }
    }
}

pub(super) enum Input {
    Opened,
    Frame(Frame),
}

pub(super) struct Connection {
    pub(super) socket: Arc<Fd>,
    unix: bool,
    /// Until the handshake is over: its state, and when it began.
    pub(super) handshake: Option<(Handshake, Instant)>,
    /// Frames that wait for the end of the handshake.
    held: Vec<Frame>,
    outgoing: VecDeque<Frame>,
    /// How much of the first outgoing frame has left.
    written: usize,
    queued_bytes: usize,
    incoming: Frame,
    /// How much of `incoming` is filled.
    read: usize,
}

impl Connection {
    pub(super) fn new(socket: Fd, unix: bool, handshake: Handshake) -> Result<Self, Closed> {
        if unix && !super::is_our_user(&socket) {
            return Err(Refusal::User.into());
        }
        let greeting = Frame::new(handshake.greeting(), Vec::new());
        let mut connection = Self {
            socket: Arc::new(socket),
            unix,
            handshake: Some((handshake, Instant::now())),
            held: Vec::new(),
            outgoing: VecDeque::new(),
            written: 0,
            queued_bytes: 0,
            incoming: Frame::default(),
            read: 0,
        };
        connection.enqueue(greeting)?;
        connection.write()?;
        Ok(connection)
    }

    pub(super) fn is_flushed(&self) -> bool {
        self.outgoing.is_empty()
    }

    pub(super) fn send(&mut self, frame: Frame) -> Result<(), Closed> {
        if self.handshake.is_some() {
            self.held.push(frame);
            return Ok(());
        }
        self.enqueue(frame)?;
        self.write()
    }

    fn enqueue(&mut self, frame: Frame) -> Result<(), Closed> {
        self.queued_bytes += frame.bytes.len();
        self.outgoing.push_back(frame);
        if self.queued_bytes > QUEUE_BYTES_MAX { Err(Closed::Overflow) } else { Ok(()) }
    }

    pub(super) fn write(&mut self) -> Result<(), Closed> {
        while let Some(frame) = self.outgoing.front_mut() {
            let files: Vec<_> = frame.files.iter().map(AsFd::as_fd).collect();
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES_MAX))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !files.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(&files));
            }
            let rest = [IoSlice::new(&frame.bytes[self.written..])];
            match net::sendmsg(&self.socket, &rest, &mut control, SendFlags::NOSIGNAL)
                .map_err(Closed::from)
            {
                Ok(sent) => self.written += sent,
                Err(Closed::Io(error)) if is_transient(&error) => break,
                // Its last words may still be unread. Reading will find them, and then the end.
                Err(Closed::ByPeer) => self.written = frame.bytes.len(),
                Err(error) => return Err(error),
            }
            frame.files.clear();
            if self.written == frame.bytes.len() {
                self.queued_bytes -= std::mem::take(&mut self.written);
                self.outgoing.pop_front();
            }
        }
        Ok(())
    }

    /// Reads up to the next thing worth reporting, and not a byte further.
    pub(super) fn read(&mut self, secret: &Secret) -> Result<Option<Input>, Closed> {
        while let Some(frame) = self.read_frame()? {
            let Some((handshake, _)) = &mut self.handshake else {
                return Ok(Some(Input::Frame(frame)));
            };
            let answer = handshake.handle(&frame.bytes[PREFIX_BYTES..], secret);
            if let Some(body) = answer.send {
                self.enqueue(Frame::new(&body, Vec::new()))?;
                self.write()?;
            }
            if let Some(verdict) = answer.verdict {
                verdict?;
                self.handshake = None;
                std::mem::take(&mut self.held)
                    .into_iter()
                    .try_for_each(|frame| self.send(frame))?;
                return Ok(Some(Input::Opened));
            }
        }
        Ok(None)
    }

    fn read_frame(&mut self) -> Result<Option<Frame>, Closed> {
        loop {
            let mut wanted = PREFIX_BYTES;
            if let Some(prefix) = self.incoming.bytes[..self.read].first_chunk() {
                let body = u32::from_le_bytes(*prefix) as usize;
                match self.handshake {
                    Some(_) if body > HANDSHAKE_BYTES_MAX => return Err(Refusal::Stranger.into()),
                    None if body > FRAME_BYTES_MAX => return Err(Closed::Overflow),
                    _ => wanted += body,
                }
            }
            if self.read == wanted {
                self.read = 0;
                return Ok(Some(std::mem::take(&mut self.incoming)));
            }
            self.incoming.bytes.resize(wanted, 0);
            match self.receive() {
                Ok(0) => return Err(Closed::ByPeer),
                Ok(bytes) => self.read += bytes,
                Err(Errno::AGAIN | Errno::INTR) => return Ok(None),
                Err(error) => return Err(error.into()),
            }
            if self.incoming.files.len() > FILES_MAX {
                return Err(Closed::Overflow);
            }
        }
    }

    fn receive(&mut self) -> Result<usize, Errno> {
        let Frame { bytes, files } = &mut self.incoming;
        let rest = &mut bytes[self.read..];
        if !self.unix {
            return rustix::io::read(&self.socket, rest);
        }
        Fd::open_with(|adopt| {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(FILES_MAX))];
            let mut control = RecvAncillaryBuffer::new(&mut space);
            let parts = &mut [IoSliceMut::new(rest)];
            let message = net::recvmsg(&self.socket, parts, &mut control, RecvFlags::CMSG_CLOEXEC)?;
            for item in control.drain() {
                if let RecvAncillaryMessage::ScmRights(received) = item {
                    files.extend(received.map(&mut *adopt));
                }
            }
            Ok(message.bytes)
        })
    }
}

pub(super) fn is_transient(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
}
