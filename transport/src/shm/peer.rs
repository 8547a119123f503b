//! What a member has mapped of one local peer.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Acquire, Release};

use super::link::Envelope;
use super::pool::PoolMapping;
use super::queue::{Lane, Queue};
use super::segment::{self, Mapping};
use super::{CHANNELS_MAX, Pool};
use crate::fork::Fd;
use crate::{ChannelId, DEPTH};

/// A random number in a member's pool. Reading it there proves that the memory is shared.
pub type Nonce = u64;

type Mailbox = [Lane<Envelope, DEPTH>; CHANNELS_MAX];

/// Our half of a pairing, while we wait for the peer's.
pub struct Invitation {
    mailbox: Mapping,
}

impl Invitation {
    /// Also returns the segments to send to the peer.
    pub fn new(pool: &Pool) -> io::Result<(Self, Vec<Fd>)> {
        let file = segment::create("ringfold-mailbox", size_of::<Mailbox>() as u64)?;
        let mailbox = Mapping::new(&file, size_of::<Mailbox>())?;
        Ok((Self { mailbox }, vec![pool.file.duplicate()?, file, pool.arena.file.duplicate()?]))
    }

    /// Maps the segments of the peer's invitation, and looks for its nonce there.
    pub fn pair(self, segments: Vec<Fd>, nonce: Nonce) -> io::Result<Peer> {
        let Ok([pool, mailbox, arena]) = <[Fd; 3]>::try_from(segments) else {
            return Err(io::Error::other("its segments did not arrive; raise `ulimit -n`"));
        };
        let pool = PoolMapping::new(&pool)?;
        if pool.nonce() != nonce {
            return Err(io::Error::other("its nonce is not in its segment"));
        }
        Ok(Peer {
            pool,
            ours: self.mailbox,
            theirs: Mapping::new(&mailbox, size_of::<Mailbox>())?,
            arena,
            claimed: (0..CHANNELS_MAX).map(|_| AtomicBool::new(false)).collect(),
            gone: AtomicBool::new(false),
            _tether: None,
        })
    }
}

/// A member that shares memory with us.
pub struct Peer {
    pub(super) pool: PoolMapping,
    ours: Mapping,
    theirs: Mapping,
    pub(super) arena: Fd,
    claimed: Box<[AtomicBool]>,
    gone: AtomicBool,
    _tether: Option<Arc<Fd>>,
}

impl Peer {
    /// Keeps a socket open for as long as we can reach the peer's memory, so that its closing
    /// tells the peer that we no longer can.
    pub fn tethered(self, tether: Option<Arc<Fd>>) -> Self {
        Self { _tether: tether, ..self }
    }

    /// Notes that the peer has exited or left, and so will touch our memory no more.
    pub fn mark_gone(&self) {
        self.gone.store(true, Release);
    }

    /// Whether [`Peer::mark_gone`] was called.
    pub fn is_gone(&self) -> bool {
        self.gone.load(Acquire)
    }

    #[inline]
    pub(super) fn their_lane(&self, channel: ChannelId) -> &Lane<Envelope, DEPTH> {
        // SAFETY: a lane is made of atomic integers and of cells of plain integers.
        unsafe { &self.theirs.header::<Mailbox>()[usize::from(channel)] }
    }

    /// Our end of a channel's queue. There is only one at a time.
    ///
    /// # Safety
    /// The queue must be dropped before the peer.
    pub(super) unsafe fn queue(&self, channel: ChannelId) -> io::Result<Queue<Envelope, DEPTH>> {
        let claim = self.claimed.get(usize::from(channel));
        if claim.is_none_or(|claimed| claimed.swap(true, Acquire)) {
            return Err(io::Error::other(format!("channel {channel} is not free")));
        }
        // SAFETY: as in `their_lane`; the peer opens its end the same way, with the lanes swapped.
        unsafe {
            let ours = &self.ours.header::<Mailbox>()[usize::from(channel)];
            Ok(Queue::new(ours, self.their_lane(channel)).resumed())
        }
    }

    /// Lets a channel's queue be opened again.
    ///
    /// # Safety
    /// The last one is not used after this.
    pub(super) unsafe fn release(&self, channel: ChannelId) {
        self.claimed[usize::from(channel)].store(false, Release);
    }
}
