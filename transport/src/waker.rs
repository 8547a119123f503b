//! Sleeping on descriptors, and being woken from another thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};
use rustix::io::Errno;

use crate::ChannelId;
use crate::fork::Fd;
use crate::shm::{Berth, Doorbell, Pool};

/// Ends the sleep of a channel or a switchboard. A wake that comes first ends the next sleep,
/// but on a channel only if it came after `arm`.
#[derive(Clone, Default)]
pub struct Waker {
    event: Option<Arc<Fd>>,
    doorbell: Option<(Arc<Pool>, ChannelId)>,
}

impl Waker {
    pub(crate) fn new(polls: bool, doorbell: Option<(Arc<Pool>, ChannelId)>) -> io::Result<Self> {
        Ok(Self { event: polls.then(event).transpose()?.map(Arc::new), doorbell })
    }

    /// One that belongs to no channel or switchboard, and ends only its own [`Self::sleep`].
    pub fn standalone() -> io::Result<Self> {
        Self::new(true, None)
    }

    /// Returns whether a wake ended the sleep. A signal may end it early too.
    pub fn sleep(&self, timeout: Duration) -> io::Result<bool> {
        let Some(event) = self.event() else { return Err(io::ErrorKind::Unsupported.into()) };
        poll(&mut [PollFd::new(&event, PollFlags::IN)], timeout)?;
        Ok(rustix::io::read(event, &mut [0; 8]).is_ok())
    }

    /// One for a channel, whatever its links turn out to be. It serves the channel's successors too.
    pub fn for_channel(id: ChannelId, pool: Option<&Arc<Pool>>) -> io::Result<Self> {
        Self::new(true, pool.map(|pool| (Arc::clone(pool), id)))
    }

    /// Makes it the waker of the channel in a berth. One that will never have a wire can start from
    /// the default, and so costs no descriptor.
    pub fn ring_too(&mut self, berth: &Berth) {
        self.doorbell = Some((Arc::clone(&berth.pool), berth.id()));
    }

    /// Never blocks, takes no lock and allocates nothing.
    pub fn wake(&self) {
        if let Some((pool, channel)) = &self.doorbell {
            pool.desk(*channel).doorbell.ring(|| knock(&pool.knocker));
        }
        self.event.iter().for_each(|event| knock(event));
    }

    /// Announces a sleep, on the channel or in [`Self::doze`]. Look for work once more before it.
    pub fn arm(&self) {
        self.doorbell().into_iter().for_each(Doorbell::arm);
    }

    /// The same, for a sleep in a [`Poller`](crate::Poller).
    pub fn arm_polled(&self) {
        self.clear();
        self.doorbell().into_iter().for_each(Doorbell::arm_polled);
    }

    /// Calls off a sleep.
    pub fn disarm(&self) {
        self.doorbell().into_iter().for_each(Doorbell::disarm);
    }

    /// Sleeps until a wake that comes after `arm`, or for no reason.
    pub fn doze(&self, timeout: Duration) -> io::Result<()> {
        let Some(doorbell) = self.doorbell() else { return self.sleep(timeout).map(drop) };
        doorbell.sleep(timeout);
        Ok(())
    }

    pub(crate) fn doorbell(&self) -> Option<&Doorbell> {
        self.doorbell.as_ref().map(|(pool, channel)| &*pool.desk(*channel).doorbell)
    }

    pub(crate) fn knocker(&self) -> Option<&Fd> {
        self.doorbell.as_ref().map(|(pool, _)| &pool.knocker)
    }

    pub(crate) fn event(&self) -> Option<BorrowedFd<'_>> {
        self.event.as_ref().map(AsFd::as_fd)
    }

    /// Forgets the wakes so far.
    pub(crate) fn clear(&self) {
        if let Some(event) = &self.event {
            let _ = rustix::io::read(event, &mut [0; 8]);
        }
    }
}

pub(crate) fn event() -> io::Result<Fd> {
    Fd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK))
}

/// Makes an event readable.
pub(crate) fn knock(event: &Fd) {
    // Fails only when the counter is full, and then the sleeper is awake anyway.
    let _ = rustix::io::write(event, &1u64.to_ne_bytes());
}

pub(crate) fn timespec(duration: Duration) -> Timespec {
    let tv_sec = duration.as_secs().min(i32::MAX as u64) as i64;
    Timespec { tv_sec, tv_nsec: duration.subsec_nanos().into() }
}

/// Like `poll(2)`, but a signal only ends the wait early.
pub(crate) fn poll(fds: &mut [PollFd<'_>], timeout: Duration) -> io::Result<()> {
    match rustix::event::poll(fds, Some(&timespec(timeout))) {
        Ok(_) | Err(Errno::INTR) => Ok(()),
        Err(error) => Err(error.into()),
    }
}
