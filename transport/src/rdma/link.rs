//! One end of a connection: its two rings, its completions and the call that it is in.

#![allow(unsafe_code)]

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{RecvFlags, recv};

use super::buffers;
use super::frame::{MAPPED_BYTES, Notice, PLACED, Region};
use super::inbound::{Arrival, Inbound};
use super::outbound::{Body, Outbound};
use super::region::Reach;
use super::verbs::{Completion, Device, Keys, Piece, QueuePair, Remote, Ring};
use crate::fork::Fd;
use crate::shm::arena;
use crate::{CallMemory, LinkError, Tag};

/// What a link sleeps on. These outlive its queue pair.
pub(super) struct Bells {
    pub(super) completions: Fd,
    /// The socket of the handshake. It carries nothing more, but it closes when the peer does.
    pub(super) tether: Arc<Fd>,
}

impl Bells {
    pub(super) fn interest(&self) -> [(BorrowedFd<'_>, PollFlags); 2] {
        [&self.completions, &*self.tether].map(|fd| (fd.as_fd(), PollFlags::IN))
    }

    fn has_peer_closed(&self) -> bool {
        let peeked = recv(&*self.tether, &mut [0], RecvFlags::PEEK | RecvFlags::DONTWAIT);
        !matches!(peeked, Ok((1.., _)) | Err(Errno::AGAIN | Errno::INTR))
    }
}

/// How long a link that is closing waits for its last frames to arrive.
pub const LINGER: Duration = Duration::from_secs(5);
/// The locked memory that one end of a link takes for its rings.
pub const PINNED_BYTES: usize = 2 * MAPPED_BYTES;
const PROBE_INTERVAL: Duration = Duration::from_millis(200);

enum Breakage {
    Closed,
    Violation(&'static str),
    Failed(String),
}

pub(super) struct Link {
    /// First, so that the NIC has let go of the rings when they are dropped. `None` once severed.
    pub(super) queue: Option<QueuePair>,
    pub(super) inbound: Inbound,
    pub(super) outbound: Outbound,
    pub(super) bells: Arc<Bells>,
    pub(super) device: Arc<Device>,
    pub(super) port: u8,
    pub(super) reach: Reach,
    /// The longest that `drain` waits.
    pub(super) linger: Duration,
    /// The registered parts of the current call's input and output.
    exposed: [Option<(Range<usize>, Keys)>; 2],
    /// [`arena::revocations`] when they were exposed.
    revocations: usize,
    /// Frames that came before it can still be read.
    breakage: Option<Breakage>,
    /// Something has completed since the last `arm`, and perhaps since the caller last looked.
    news: bool,
}

impl Link {
    pub(super) fn new(device: Arc<Device>, port: u8, tether: Arc<Fd>) -> io::Result<Self> {
        let inbound = Inbound::new(Ring::new(&device, MAPPED_BYTES, true)?);
        let outbound = Outbound::new(Ring::new(&device, MAPPED_BYTES, false)?);
        let queue = QueuePair::new(&device, port)?;
        let bells = Arc::new(Bells { completions: queue.bell()?, tether });
        let (queue, exposed) = (Some(queue), [None, None]);
        Ok(Self {
            queue,
            inbound,
            outbound,
            bells,
            device,
            port,
            reach: Reach::default(),
            linger: LINGER,
            exposed,
            revocations: 0,
            breakage: None,
            news: false,
        })
    }

    pub(super) fn check(&self) -> Result<(), LinkError> {
        match &self.breakage {
            None => Ok(()),
            Some(Breakage::Closed) => Err(LinkError::Closed),
            Some(Breakage::Violation(what)) => Err(LinkError::Violation(what)),
            Some(Breakage::Failed(why)) => {
                let (name, port) = (self.device.name(), self.port);
                Err(io::Error::other(format!("RDMA from {name}:{port} failed: {why}")).into())
            }
        }
    }

    /// Ends the connection. Afterwards the NIC touches no memory for it.
    #[cold]
    pub(super) fn sever(&mut self, error: LinkError) {
        self.queue = None;
        if matches!(error, LinkError::Closed) {
            // The close may have overtaken their acknowledgement. Whether the peer left too soon
            // is not for a link to say.
            self.outbound.forget_loans();
        }
        self.news = true;
        self.breakage.get_or_insert(match error {
            LinkError::Closed => Breakage::Closed,
            LinkError::Violation(what) => Breakage::Violation(what),
            other => Breakage::Failed(other.to_string()),
        });
    }

    /// Takes every completion that is there.
    pub(super) fn poll(&mut self) {
        if let Err(error) = self.take_completions() {
            self.sever(error);
        }
        self.return_credits();
    }

    /// What has broken the link, unless it is that the peer has closed its end.
    pub(super) fn failure(&mut self) -> Option<LinkError> {
        self.poll();
        self.check().err().filter(|_| !self.bells.has_peer_closed())
    }

    fn take_completions(&mut self) -> Result<(), LinkError> {
        let Some(queue) = &mut self.queue else { return Ok(()) };
        // What flushed the queues may be reported after that, and frames may be too.
        let (mut flushed, mut failure) = (false, None);
        while let Some(completion) = queue.poll()? {
            self.news = true;
            match completion {
                Completion::Signal(write) => self.outbound.handle_signal(write),
                Completion::Notice(bits) => {
                    let notice = Notice::decode(bits);
                    self.outbound.handle_credits(notice.credits)?;
                    if notice.brings_frame {
                        self.inbound.handle_frame()?;
                    }
                }
                Completion::Failure(why) => failure = failure.or(Some(why)),
                Completion::Flushed => flushed = true,
            }
        }
        let failure = failure.or_else(|| flushed.then(|| "the NIC ended the connection".into()));
        failure.map_or(Ok(()), |why| Err(io::Error::other(why).into()))
    }

    fn return_credits(&mut self) {
        if self.inbound.owes_a_batch() {
            self.send_credits(false);
        }
    }

    /// Asks for an acknowledgement, if frames lack one and it is `due`. A NIC sends a lost packet
    /// again only after seconds, unless a later one shows the gap to the peer.
    pub(super) fn probe(&mut self, due: &mut Instant) {
        let now = Instant::now();
        if now >= *due && !self.outbound.is_delivered() {
            *due = now + PROBE_INTERVAL;
            self.send_credits(true);
        }
    }

    fn send_credits(&mut self, signal: bool) {
        if let Some(queue) = &mut self.queue
            && let Err(error) =
                self.outbound.send_credits(queue, self.inbound.take_credits(), signal)
        {
            self.sever(error.into());
        }
    }

    /// Makes the bells ring for whatever happens next. Returns false if something just has.
    pub(super) fn arm(&mut self) -> bool {
        // Before the last poll, since a peer closes only after its frames have arrived.
        let closed = self.bells.has_peer_closed();
        if let Some(Err(error)) = self.queue.as_mut().map(QueuePair::arm) {
            self.sever(error.into());
        }
        self.poll();
        if closed {
            self.sever(LinkError::Closed);
        }
        !std::mem::take(&mut self.news) && self.breakage.is_none()
    }

    /// Waits until the peer has every frame, or has gone, or the time is up.
    pub(super) fn drain(&mut self, timeout: Duration) {
        let mut probe_due = Instant::now();
        let deadline = probe_due + timeout.min(self.linger);
        self.poll();
        while self.breakage.is_none() && !self.outbound.is_delivered() {
            self.probe(&mut probe_due);
            let Some(left) = deadline.checked_duration_since(Instant::now()) else { return };
            if self.arm() {
                let mut fds =
                    self.bells.interest().map(|(fd, on)| PollFd::from_borrowed_fd(fd, on));
                let _ = crate::waker::poll(&mut fds, left.min(PROBE_INTERVAL));
            }
        }
    }

    /// A broken link has room, so that a send can say what broke it.
    pub(super) fn has_room(&mut self) -> bool {
        if !self.outbound.has_room() {
            self.poll();
        }
        self.outbound.has_room() || self.breakage.is_some()
    }

    /// # Safety
    /// That of [`Outbound::send`].
    pub(super) unsafe fn send(&mut self, tag: &Tag, body: Body<'_>) -> Result<(), LinkError> {
        if let Body::Copied(payload) = body
            && self.reach.covers(payload)
        {
            return Err(io::Error::other("device memory was sent without being exposed").into());
        }
        if let Some(queue) = &mut self.queue {
            // SAFETY: the caller's promise.
            let sent = unsafe { self.outbound.send(queue, tag, body, self.inbound.take_credits()) };
            match sent {
                // After the post, where it delays nothing.
                Ok(()) => self.poll(),
                Err(error) => self.sever(error.into()),
            }
        }
        self.check()
    }

    pub(super) fn send_copy(&mut self, tag: &Tag, payload: &[u8]) -> Result<(), LinkError> {
        // SAFETY: nothing is borrowed.
        unsafe { self.send(tag, Body::Copied(payload)) }
    }

    /// The cheapest way to send a payload, which may belong at `offset` in the peer's output.
    pub(super) fn body<'a>(&self, tag: &Tag, payload: &'a [u8], offset: Option<usize>) -> Body<'a> {
        let (start, bytes) = (payload.as_ptr() as usize, payload.len());
        let holds =
            |(range, _): &&(Range<usize>, _)| range.start <= start && start + bytes <= range.end;
        let exposed = self.exposed.iter().flatten().find(holds);
        let Some((_, keys)) = exposed.filter(|_| bytes > 0 && !self.is_revoked(payload)) else {
            return Body::Copied(payload);
        };
        let is_on_device = self.reach.covers(payload);
        let piece = Piece { address: start as u64, bytes, key: keys.local, is_on_device };
        match (self.offer(tag), offset) {
            (Some(output), Some(offset)) if (offset + bytes) as u64 <= output.bytes => {
                let address = output.address + offset as u64;
                Body::Placed(piece, Remote { address, key: output.key as u32 })
            }
            _ => Body::Borrowed(piece),
        }
    }

    /// Whether this exposed memory may since have got new pages, while the NIC has the old ones.
    pub(super) fn is_revoked(&self, memory: &[u8]) -> bool {
        arena::revocations() != self.revocations
            && arena::locate(memory.as_ptr(), memory.len()).is_none()
            && !self.reach.covers(memory)
    }

    /// The next message, which has this tag and length.
    pub(super) fn next(&mut self, tag: &Tag, bytes: usize) -> Result<Option<Arrival>, LinkError> {
        if self.inbound.next().is_none() {
            self.poll();
        }
        let Some(arrival) = self.inbound.next() else { return self.check().map(|()| None) };
        let found = match arrival.header.kind {
            PLACED => arrival.region()?.bytes as usize,
            _ => arrival.body.len(),
        };
        LinkError::check((&arrival.header.tag, found), (tag, bytes)).map(|()| Some(arrival))
    }

    pub(super) fn release(&mut self) {
        self.inbound.release();
        self.return_credits();
    }

    /// # Safety
    /// That of [`crate::Wire::expose`].
    pub(super) unsafe fn expose(&mut self, tag: &Tag, memory: &CallMemory) {
        self.revocations = arena::revocations();
        let keys = |range| self.reach.keys(range).or_else(|| buffers::keys(&self.device, range));
        self.exposed =
            [&memory.input, &memory.output].map(|range| Some((range.clone(), keys(range)?)));
        let region = self.exposed[1].as_ref().map_or(Region::default(), |(range, keys)| Region {
            address: range.start as u64,
            bytes: range.len() as u64,
            key: keys.remote.into(),
        });
        // A link that is broken says so when it is needed, and it may not be.
        // SAFETY: nothing is borrowed.
        let _ = unsafe { self.send(tag, Body::Offer(region)) };
    }

    pub(super) fn offer(&self, tag: &Tag) -> Option<Region> {
        self.inbound.offer.filter(|(offered, _)| offered == tag).map(|(_, region)| region)
    }

    /// Returns whether the NIC could reach any of the call's memory.
    pub(super) fn conceal(&mut self) -> bool {
        std::mem::take(&mut self.exposed).iter().any(Option::is_some)
    }
}
