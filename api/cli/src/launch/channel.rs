//! The socket between the front and the keeper.
//!
//! The front sends one [`Assignment`] and then signal numbers. The keeper answers once, at the end,
//! with a `Result<Outcome, Error>`. Both run the same executable, so there is no version to check.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Instant;

use rustix::event::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::Job;

/// All that the keeper needs. It holds the secret, hence no `Debug`.
#[derive(Deserialize, Serialize)]
pub(super) struct Assignment {
    pub(super) job: Job,
    pub(super) coordinator: String,
    pub(super) secret: String,
    /// The user's soft limit, which ranks get back: programs that use `select` depend on it.
    pub(super) descriptors_max: Option<u64>,
}

pub(super) struct Channel(pub(super) UnixStream);

impl Channel {
    pub(super) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
        (&self.0).write_all(&[&body.len().to_ne_bytes(), &body[..]].concat())
    }

    /// Blocks for the next message. An error means that the other process is gone.
    pub(super) fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        let mut length = [0; size_of::<usize>()];
        (&self.0).read_exact(&mut length)?;
        let mut body = vec![0; usize::from_ne_bytes(length)];
        (&self.0).read_exact(&mut body)?;
        postcard::from_bytes(&body).map_err(io::Error::other)
    }

    /// Sleeps until the channel or `other` is readable, and says whether the channel is. It may
    /// also return early, so callers loop.
    pub(super) fn wait(&self, other: BorrowedFd<'_>, deadline: Option<Instant>) -> bool {
        let mut fds = [self.0.as_fd(), other].map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN));
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.and_then(|left| left.try_into().ok());
        poll(&mut fds, timeout.as_ref()).is_ok() && !fds[0].revents().is_empty()
    }
}
