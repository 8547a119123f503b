//! A queue between threads that can be polled beside descriptors.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::{Arc, mpsc};
use std::thread;

use rustix::event::{EventfdFlags, eventfd};

use super::Error;

/// Readable while it holds a message.
pub(super) struct Inbox<T> {
    queue: mpsc::Receiver<T>,
    count: Arc<OwnedFd>,
}

pub(super) struct Mailer<T> {
    queue: mpsc::Sender<T>,
    count: Arc<OwnedFd>,
}

pub(super) fn inbox<T>() -> Result<(Mailer<T>, Inbox<T>), Error> {
    let flags = EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK | EventfdFlags::SEMAPHORE;
    let count = Arc::new(eventfd(0, flags).map_err(Error::while_trying("make an eventfd"))?);
    let (sender, receiver) = mpsc::channel();
    Ok((Mailer { queue: sender, count: Arc::clone(&count) }, Inbox { queue: receiver, count }))
}

/// Starts a thread that nobody joins: it may be blocked on a host that will never answer.
pub(super) fn background(work: impl FnOnce() + Send + 'static) -> Result<(), Error> {
    thread::Builder::new().spawn(work).map(drop).map_err(Error::while_trying("start a thread"))
}

impl<T> Inbox<T> {
    /// The oldest message. Never blocks.
    pub(super) fn take(&self) -> Option<T> {
        rustix::io::read(&self.count, &mut [0; 8]).ok()?;
        self.queue.try_recv().ok()
    }
}

impl<T> AsFd for Inbox<T> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.count.as_fd()
    }
}

impl<T> Mailer<T> {
    /// Says whether the inbox is still there.
    pub(super) fn send(&self, message: T) -> bool {
        self.queue.send(message).is_ok()
            && rustix::io::write(&self.count, &1_u64.to_ne_bytes()).is_ok()
    }
}

impl<T> Clone for Mailer<T> {
    fn clone(&self) -> Self {
        Self { queue: self.queue.clone(), count: Arc::clone(&self.count) }
    }
}
