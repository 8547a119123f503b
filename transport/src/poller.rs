//! One thread's sleep on many channels.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsFd, AsRawFd, RawFd};
use std::time::Instant;

use rustix::event::PollFlags;

use crate::Waker;
use crate::waker::timespec;

/// What one blocked channel waits for. Make it after [`Waker::arm_polled`] and one more try.
///
/// It borrows nothing, so that another thread can take the channel over meanwhile. A descriptor that
/// has been closed since then only makes it look ready.
pub struct Interest {
    pub(crate) waker: Waker,
    pub(crate) fds: Vec<(RawFd, PollFlags)>,
    pub(crate) until: Option<Instant>,
}

/// Sleeps on many interests at once.
#[derive(Default)]
pub struct Poller(Vec<libc::pollfd>);

impl Interest {
    /// In a wake, or a moment.
    pub fn new(waker: Waker, until: Option<Instant>) -> Self {
        let fds = waker.event().map(|event| (event.as_raw_fd(), PollFlags::IN));
        Self { fds: fds.into_iter().collect(), waker, until }
    }

    pub(crate) fn end_by(&mut self, moment: Instant) {
        self.until = Some(self.until.map_or(moment, |until| until.min(moment)));
    }
}

impl Poller {
    /// Takes away each interest that may have been met. If `patient`, it first sleeps until there
    /// is one, or until `own` is woken. The interests' doorbells must all be in one pool.
    pub fn poll(
        &mut self,
        own: &Waker,
        interests: &mut [Option<Interest>],
        patient: bool,
    ) -> io::Result<()> {
        let entry = |(fd, flags): (RawFd, PollFlags)| libc::pollfd {
            fd,
            events: flags.bits().cast_signed(),
            revents: 0,
        };
        let knocker = interests.iter().flatten().find_map(|interest| interest.waker.knocker());
        let events = [own.event(), knocker.map(AsFd::as_fd)];
        self.0.clear();
        self.0.extend(events.map(|fd| entry((fd.map_or(-1, |fd| fd.as_raw_fd()), PollFlags::IN))));
        self.0.extend(interests.iter().flatten().flat_map(|it| &it.fds).copied().map(entry));

        let now = Instant::now();
        let moments = interests.iter().flatten().filter_map(|it| it.until);
        let until = moments.chain((!patient).then_some(now)).min();
        let timeout = until.map(|until| timespec(until.saturating_duration_since(now)));
        let timeout = timeout.map(|it| libc::timespec { tv_sec: it.tv_sec, tv_nsec: it.tv_nsec });
        let timeout = timeout.as_ref().map_or(std::ptr::null(), std::ptr::from_ref);
        // SAFETY: the entries are ours, and polling does nothing to a descriptor, whoever's it is.
        if unsafe { libc::ppoll(self.0.as_mut_ptr(), self.0.len() as _, timeout, std::ptr::null()) }
            < 0
        {
            let error = io::Error::last_os_error();
            return if error.kind() == io::ErrorKind::Interrupted { Ok(()) } else { Err(error) };
        }
        // Before the doorbells are looked at, so that a later ring leaves its knock.
        for (event, _) in events.iter().zip(&self.0).filter(|(_, entry)| entry.revents != 0) {
            event.inspect(|event| _ = rustix::io::read(event, &mut [0; 8]));
        }
        let (now, mut entries) = (Instant::now(), self.0[events.len()..].iter());
        for interest in interests {
            interest.take_if(|Interest { waker, fds, until }| {
                let ready = entries.by_ref().take(fds.len()).filter(|it| it.revents != 0).count();
                let has_rung = waker.doorbell().is_some_and(|bell| !bell.is_polled());
                ready > 0 || has_rung || until.is_some_and(|until| until <= now)
            });
        }
        Ok(())
    }
}
