//! How a channel sleeps: on its doorbell for a local peer, and on descriptors for the rest.

use std::io;
use std::os::fd::AsRawFd;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};

use super::{Channel, Link};
use crate::{Events, Interest, Waker};

/// The longest sleep while there is work that cannot wake us: a thread cannot wait for a futex
/// and a socket together. A full socket holds more than a fast network sends in this time.
pub(super) const NAP: Duration = Duration::from_micros(250);
/// Naps lengthen while nothing moves, up to this.
const NAP_MAX: Duration = Duration::from_millis(20);

impl Channel {
    /// Announces a sleep. Try the blocked operation once more, then `sleep` or `disarm`.
    pub fn arm(&self) {
        self.waker.arm();
    }

    /// Calls off a sleep, because something has moved.
    pub fn disarm(&mut self) {
        self.nap = NAP;
        self.waker.disarm();
    }

    /// Sleeps until the operation that blocked on `peer` may get further, or for no reason.
    pub fn sleep(&mut self, peer: usize, timeout: Duration) -> io::Result<()> {
        if std::mem::take(&mut self.unblocked) {
            Ok(())
        } else if !self.is_local(peer) && self.waker.event().is_some() {
            self.sleep_on_wires(peer, timeout)
        } else if self.backlog.is_empty() && !self.is_starved() {
            self.waker.doze(timeout)
        } else {
            let nap = self.next_nap();
            self.waker.doze(timeout.min(nap))
        }
    }

    /// In place of `sleep`, for a thread that has other channels too. `None` if the operation may
    /// get further at once.
    pub fn interest(&mut self, peer: usize, until: Option<Instant>) -> Option<Interest> {
        let mut interest = Interest::new(self.waker(), until);
        if std::mem::take(&mut self.unblocked) {
            return None;
        } else if self.is_starved() {
            interest.end_by(Instant::now() + self.next_nap());
        }
        for fds in wire_interests(&mut self.links, peer, self.reading) {
            let raw = fds?.into_iter().flatten().map(|(fd, flags)| (fd.as_raw_fd(), flags));
            interest.fds.extend(raw);
        }
        Some(interest)
    }

    fn is_starved(&self) -> bool {
        self.local.as_ref().is_some_and(|local| local.starved.is_some())
    }

    fn next_nap(&mut self) -> Duration {
        let longer = (self.nap + self.nap / 4).min(NAP_MAX);
        std::mem::replace(&mut self.nap, longer)
    }

    fn sleep_on_wires(&mut self, blocker: usize, mut timeout: Duration) -> io::Result<()> {
        // On the stack, since a call does not allocate. Wires that do not fit are served by naps.
        const POLLED_MAX: usize = 32;
        let event = self.waker.event().expect("a channel with wires can be polled");
        let mut fds: [_; POLLED_MAX] =
            std::array::from_fn(|_| PollFd::from_borrowed_fd(event, PollFlags::IN));
        let mut count = 1;
        for interest in wire_interests(&mut self.links, blocker, self.reading) {
            let Some(interest) = interest else { return Ok(()) };
            if count + 2 > POLLED_MAX {
                timeout = timeout.min(NAP_MAX);
                break;
            }
            for (fd, flags) in interest.into_iter().flatten() {
                fds[count] = PollFd::from_borrowed_fd(fd, flags);
                count += 1;
            }
        }
        crate::waker::poll(&mut fds[..count], timeout)?;
        if !fds[0].revents().is_empty() {
            self.waker.clear();
        }
        Ok(())
    }

    /// Lets another thread end the `sleep` that follows an `arm`.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }
}

/// What each wire that matters to a blocked operation waits for.
fn wire_interests(
    links: &mut [Link],
    blocker: usize,
    reading: Option<usize>,
) -> impl Iterator<Item = Option<Events<'_>>> {
    links.iter_mut().enumerate().filter_map(move |(peer, link)| {
        let (Link::Wire(wire), reading) = (link, reading == Some(peer)) else { return None };
        (peer == blocker || reading || !wire.is_flushed()).then(|| wire.interest(reading))
    })
}
