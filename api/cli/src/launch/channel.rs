//! The socket between the front and the keeper.
//!
//! The front sends one [`Assignment`] and then [`Order`]s, and the keeper sends [`Report`]s. Both run
//! the same executable, so there is no version to check.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::gpus::Survey;
use super::outcome::Ending;
use super::staff::{LauncherId, Serial};
use super::{Error, Job, Outcome, Place};

/// Far more than the arguments and environment that Linux lets a program have.
const MESSAGE_BYTES_MAX: usize = 64 << 20;

/// All that the keeper needs. It holds the secret, hence no `Debug`.
#[derive(Deserialize, Serialize)]
pub(super) struct Assignment {
    pub(super) job: Job,
    pub(super) place: Place,
    pub(super) gpus: Survey,
    pub(super) launcher: LauncherId,
    pub(super) secret: String,
    /// The user's soft limit, which ranks get back: programs that use `select` depend on it.
    pub(super) descriptors_max: Option<u64>,
    /// Our streams lead to a terminal on another host, where somebody may be waiting for a prompt.
    pub(super) watched: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(super) enum Order {
    Signal(i32),
    /// The job has failed on another host.
    Fail,
    /// Nobody is left to wait for the job, or to read its output.
    Kill,
    Worker(Serial, Task),
    /// No more workers will come, so the keeper is to end with the last.
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize, Serialize)]
pub(super) enum Task {
    /// As a newcomer, in this slot.
    Start(usize),
    /// It has this rank now.
    Rank(usize),
    Signal(i32),
}

/// The end of one worker.
#[derive(Deserialize, Serialize)]
pub(super) enum Exit {
    /// Whatever there is to say about it will be in the keeper's outcome.
    Settled,
    /// It is for the front to say whether this matters.
    Open(Ending),
    NeverStarted(Error),
}

#[derive(Deserialize, Serialize)]
pub(super) enum Report {
    /// A rank has failed, and the others are being ended.
    Failing,
    Gone(Serial, Exit),
    /// The last report.
    Ended(Result<Outcome, Error>),
}

pub(super) struct Channel(pub(super) UnixStream);

impl Channel {
    pub(super) fn send(&self, message: &impl Serialize) -> io::Result<()> {
        (&self.0).write_all(&encode(message)?)
    }

    /// Blocks for the next message. An error means that the other process is gone.
    pub(super) fn receive<T: DeserializeOwned>(&self) -> io::Result<T> {
        decode(&self.0)
    }

    /// Sleeps until the channel or `other` is readable, and says whether the channel is.
    pub(super) fn wait(&self, other: BorrowedFd<'_>, deadline: Option<Instant>) -> bool {
        wait(&[self.0.as_fd(), other], deadline)
    }
}

/// Sleeps until one of `fds` is readable, and says whether the first is. It may also return early,
/// so callers loop.
pub(super) fn wait(fds: &[BorrowedFd<'_>], deadline: Option<Instant>) -> bool {
    let mut fds: Vec<_> = fds.iter().map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
    let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
    let timeout = left.and_then(|left| left.try_into().ok());
    poll(&mut fds, timeout.as_ref()).is_ok() && !fds[0].revents().is_empty()
}

pub(super) fn encode(message: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    Ok([&(body.len() as u32).to_le_bytes(), &body[..]].concat())
}

/// Reads one message, and not a byte more.
pub(super) fn decode<T: DeserializeOwned>(mut from: impl Read) -> io::Result<T> {
    let mut length = [0; 4];
    from.read_exact(&mut length)?;
    let length = u32::from_le_bytes(length) as usize;
    if length > MESSAGE_BYTES_MAX {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; length];
    from.read_exact(&mut body)?;
    postcard::from_bytes(&body).map_err(io::Error::other)
}

/// A stream whose reads fail with `TimedOut` after a silence.
pub(super) struct Patient<R> {
    pub(super) stream: R,
    pub(super) patience: Option<Duration>,
}

impl<R: Read + AsFd> Read for Patient<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let deadline = self.patience.map(|patience| Instant::now() + patience);
        loop {
            // In this order, so that we look once more after having been suspended.
            let is_late = deadline.is_some_and(|deadline| deadline <= Instant::now());
            if wait(&[self.stream.as_fd()], deadline) {
                return self.stream.read(buffer);
            } else if is_late {
                return Err(io::ErrorKind::TimedOut.into());
            }
        }
    }
}
