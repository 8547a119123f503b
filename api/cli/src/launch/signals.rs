//! The signals that a launcher takes on behalf of its job.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2};
use rustix::process;

use super::sys::{self, Caught, Signals};
use super::{Error, channel};

/// Wrappers such as `timeout` repeat a signal that also reaches us through the process group. Such
/// an echo follows at once, and sooner than anybody presses Ctrl-C again.
const ECHO_WITHIN: Duration = Duration::from_millis(100);

/// What the sender of a signal wants.
#[derive(Clone, Copy)]
pub(super) enum Wish {
    Stop(i32),
    /// That the ranks get it, and carry on.
    Notify(i32),
    Suspend,
}

/// Readable after any signal, SIGCHLD included.
pub(super) struct Wishes {
    signals: Signals,
    last_stop: Option<(i32, Instant)>,
}

impl Wishes {
    pub(super) fn catch() -> Result<Self, Error> {
        // Our parent may have left SIGCHLD ignored, which discards statuses.
        let mut wanted = vec![SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCHLD];
        if !sys::is_ignored(SIGHUP) {
            wanted.push(SIGHUP); // Or `nohup` would do nothing.
        }
        let signals = Signals::catch(&wanted).map_err(Error::while_trying("catch signals"))?;
        Ok(Self { signals, last_stop: None })
    }

    /// The oldest wish not yet taken. Never blocks.
    pub(super) fn take(&mut self) -> Option<Wish> {
        loop {
            let caught = self.signals.take()?;
            match caught.signal {
                SIGCHLD => {}
                SIGTSTP => return Some(Wish::Suspend),
                signal @ (SIGUSR1 | SIGUSR2) => return Some(Wish::Notify(signal)),
                _ if self.is_echo(&caught) => {}
                signal => {
                    self.last_stop = Some((signal, Instant::now()));
                    return Some(Wish::Stop(signal));
                }
            }
        }
    }

    fn is_echo(&self, caught: &Caught) -> bool {
        let is_ours = |pid| sys::group_of(pid) == sys::group_of(process::getpid());
        self.last_stop.is_some_and(|(it, at)| it == caught.signal && at.elapsed() < ECHO_WITHIN)
            && caught.sender.is_some_and(is_ours)
    }
}

impl AsFd for Wishes {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }
}

/// Runs `start`, and keeps what it returns until a signal says to stop.
pub(crate) fn hold_until_stopped<T>(start: impl FnOnce() -> Result<T, Error>) -> Result<(), Error> {
    let mut wishes = Wishes::catch()?;
    let _held = start()?;
    loop {
        match wishes.take() {
            Some(Wish::Stop(_)) => return Ok(()),
            Some(Wish::Suspend) => sys::suspend(),
            Some(Wish::Notify(_)) => {}
            None => _ = channel::wait(&[wishes.as_fd()], None),
        }
    }
}
