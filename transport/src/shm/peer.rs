//! What a member has mapped of one local peer.

#![allow(unsafe_code)]

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU8};

use rustix::net::{Shutdown, shutdown};

use super::envelope::Envelope;
use super::pool::PoolMapping;
use super::queue::{Half, Queue};
use super::segment::{self, Mapping};
use super::shuttle::{DOCKS, Dock};
use super::{CHANNELS_MAX, Pool};
use crate::fork::Fd;
use crate::{ChannelId, DEPTH};

/// A random number in a member's pool. Reading it there proves that the memory is shared.
pub type Nonce = u64;

/// What a member shows one peer, by the member's own channel ids.
#[repr(C)]
pub(super) struct Mailbox {
    /// Set by the owner when it takes a berth, and cleared by the peer when it is done with that.
    pub(super) moored: [AtomicU8; CHANNELS_MAX],
    /// Set by the owner when it gives a berth up, and so will touch nothing that was sent to it.
    pub(super) left: [AtomicU8; CHANNELS_MAX],
    pub(super) halves: [Half<Envelope, DEPTH>; CHANNELS_MAX],
    docks: [Dock; DOCKS],
}

/// Our half of a pairing, while we wait for the peer's.
pub struct Invitation {
    mailbox: Mapping,
}

impl Invitation {
    /// Also returns the segments to send to the peer.
    pub fn new(pool: &Pool) -> io::Result<(Self, Vec<Fd>)> {
        let file = segment::create("ringfold-mailbox", size_of::<Mailbox>() as u64)?;
        let mailbox = Mapping::new(&file, size_of::<Mailbox>())?;
        let [own, arena, knocker] =
            [&pool.file, &pool.arena.file, &pool.knocker].map(Fd::duplicate);
        Ok((Self { mailbox }, vec![own?, file, arena?, knocker?]))
    }

    /// Maps the segments of the peer's invitation, and looks for its nonce there.
    pub fn pair(self, segments: Vec<Fd>, nonce: Nonce) -> io::Result<Peer> {
        let Ok([pool, mailbox, arena, knocker]) = <[Fd; 4]>::try_from(segments) else {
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
            knocker,
            claimed: (0..CHANNELS_MAX).map(|_| AtomicBool::new(false)).collect(),
            used: (0..CHANNELS_MAX).map(|_| AtomicBool::new(false)).collect(),
            gone: AtomicBool::new(false),
            dead: AtomicBool::new(false),
            tether: None,
        })
    }
}

/// A member that shares memory with us.
pub struct Peer {
    pub(super) pool: PoolMapping,
    ours: Mapping,
    theirs: Mapping,
    pub(super) arena: Fd,
    pub(super) knocker: Fd,
    claimed: Box<[AtomicBool]>,
    /// The halves that we have written to. The others need no emptying, and so cost no memory.
    used: Box<[AtomicBool]>,
    gone: AtomicBool,
    dead: AtomicBool,
    tether: Option<Arc<Fd>>,
}

impl Peer {
    /// Keeps a socket open for as long as we can reach the peer's memory, so that its closing
    /// tells the peer that we no longer can.
    pub fn tethered(self, tether: Option<Arc<Fd>>) -> Self {
        Self { tether, ..self }
    }

    /// Notes that the peer has exited or left, and so will touch our memory no more.
    pub fn mark_gone(&self) {
        self.gone.store(true, Release);
    }

    /// Ends its socket as its death soon will. What it had sent is still read first.
    pub(super) fn pronounce_dead(&self) {
        self.dead.store(true, Release);
        self.tether.iter().for_each(|socket| _ = shutdown(socket, Shutdown::Read));
    }

    /// Whether the kernel has said so.
    pub fn is_dead(&self) -> bool {
        self.dead.load(Acquire)
    }

    /// Whether [`Peer::mark_gone`] was called.
    pub fn is_gone(&self) -> bool {
        self.gone.load(Acquire)
    }

    #[inline]
    pub(super) fn ours(&self) -> &Mailbox {
        // SAFETY: a mailbox is made of atomic integers and of cells of plain integers.
        unsafe { self.ours.header() }
    }

    #[inline]
    pub(super) fn theirs(&self) -> &Mailbox {
        // SAFETY: as in `ours`.
        unsafe { self.theirs.header() }
    }

    /// Empties our half of the queue in a berth that the peer has yet to hear of.
    pub(super) fn prepare(&self, channel: ChannelId) {
        let channel = usize::from(channel);
        if self.used[channel].swap(false, Acquire) {
            let half = &self.ours().halves[channel];
            half.popped.store(0, Release);
            half.cells.iter().for_each(|cell| cell.stamp.store(0, Release));
        }
        self.ours().left[channel].store(0, Release);
        self.ours().moored[channel].store(1, Release);
    }

    /// Our end of a channel's queue, by our id and the peer's. There is only one at a time.
    ///
    /// # Safety
    /// The queue must be dropped before the peer.
    pub(super) unsafe fn queue(&self, ids: [ChannelId; 2]) -> io::Result<Queue<Envelope, DEPTH>> {
        let [ours, theirs] = ids.map(usize::from);
        if self.claimed.get(ours).is_none_or(|claimed| claimed.swap(true, Acquire)) {
            return Err(io::Error::other(format!("channel {ours} is not free")));
        }
        self.used[ours].store(true, Release);
        // SAFETY: the peer opens its end the same way, with the halves swapped.
        Ok(unsafe { Queue::new(&self.ours().halves[ours], &self.theirs().halves[theirs]) }
            .resumed())
    }

    /// Those of a channel's shuttles that exist, by our id and the peer's.
    pub(super) fn docks(&self, [ours, theirs]: [ChannelId; 2]) -> [Option<&Dock>; 2] {
        [self.ours().docks.get(usize::from(ours)), self.theirs().docks.get(usize::from(theirs))]
    }

    /// Lets a channel's queue be opened again.
    ///
    /// # Safety
    /// The last one is not used after this.
    pub(super) unsafe fn release(&self, channel: ChannelId) {
        self.claimed[usize::from(channel)].store(false, Release);
    }
}
