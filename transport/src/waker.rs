//! Sleeping on descriptors, and being woken from another thread.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use rustix::event::{EventfdFlags, PollFd, PollFlags, Timespec, eventfd};
use rustix::io::Errno;

use crate::ChannelId;
use crate::fork::Fd;
use crate::shm::Pool;

/// Ends the sleep of a channel or a switchboard. A wake that comes first ends the next sleep,
/// but on a channel only if it came after `arm`.
#[derive(Clone, Default)]
pub struct Waker {
    event: Option<Arc<Fd>>,
    doorbell: Option<(Arc<Pool>, ChannelId)>,
}

impl Waker {
    pub(crate) fn new(polls: bool, doorbell: Option<(Arc<Pool>, ChannelId)>) -> io::Result<Self> {
        let open = || Fd::open(|| eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK));
        Ok(Self { event: polls.then(open).transpose()?.map(Arc::new), doorbell })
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

    /// Never blocks, takes no lock and allocates nothing.
    pub fn wake(&self) {
        if let Some((pool, channel)) = &self.doorbell {
            pool.desk(*channel).doorbell.ring();
        }
        if let Some(event) = &self.event {
            // Fails only when the counter is full, and then the sleeper is awake anyway.
            let _ = rustix::io::write(event, &1u64.to_ne_bytes());
        }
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
