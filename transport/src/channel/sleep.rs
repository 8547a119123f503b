//! How a channel sleeps: on its doorbell for a local peer, and on descriptors for the rest.

use std::io;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags};

use super::{Channel, Link};
use crate::Waker;

/// The longest sleep while there is work that cannot wake us: a thread cannot wait for a futex
/// and a socket together. A full socket holds more than a fast network sends in this time.
pub(super) const NAP: Duration = Duration::from_micros(250);
/// Naps lengthen while nothing moves, up to this.
const NAP_MAX: Duration = Duration::from_millis(20);

impl Channel {
    /// Announces a sleep. Try the blocked operation once more, then `sleep` or `disarm`.
    pub fn arm(&self) {
        self.local.iter().for_each(|local| local.doorbell().arm());
    }

    /// Calls off a sleep, because something has moved.
    pub fn disarm(&mut self) {
        self.nap = NAP;
        self.local.iter().for_each(|local| local.doorbell().disarm());
    }

    /// Sleeps until the operation that blocked on `peer` may get further, or for no reason.
    pub fn sleep(&mut self, peer: usize, timeout: Duration) -> io::Result<()> {
        if std::mem::take(&mut self.unblocked) {
            return Ok(());
        }
        let (Link::Local(_), Some(local)) = (&self.links[peer], &self.local) else {
            return self.sleep_on_wires(peer, timeout);
        };
        if self.backlog.is_empty() && !local.starved {
            local.doorbell().sleep(timeout);
        } else {
            local.doorbell().sleep(timeout.min(self.nap));
            self.nap = (self.nap + self.nap / 4).min(NAP_MAX);
        }
        Ok(())
    }

    fn sleep_on_wires(&mut self, blocker: usize, mut timeout: Duration) -> io::Result<()> {
        // On the stack, since a call does not allocate. Wires that do not fit are served by naps.
        const POLLED_MAX: usize = 32;
        let event = self.waker.event().expect("a channel with wires can be polled");
        let mut fds: [_; POLLED_MAX] =
            std::array::from_fn(|_| PollFd::from_borrowed_fd(event, PollFlags::IN));
        let mut count = 1;
        for (peer, link) in self.links.iter_mut().enumerate() {
            let reading = self.reading == Some(peer);
            let Link::Wire(wire) = link else { continue };
            if peer != blocker && !reading && wire.is_flushed() {
                continue;
            } else if count + 2 > POLLED_MAX {
                timeout = timeout.min(NAP_MAX);
                break;
            }
            let Some(interest) = wire.interest(reading) else { return Ok(()) };
            for fd in interest.into_iter().flatten() {
                fds[count] = fd;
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
