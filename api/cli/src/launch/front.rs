//! The process that the user started: hands the job to a keeper and passes signals on to it.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use libc::{
    SIGCHLD, SIGCONT, SIGHUP, SIGINT, SIGQUIT, SIGSTOP, SIGTERM, SIGTSTP, SIGUSR1, SIGUSR2,
};
use rustix::process::{self, Resource, Rlimit};

use super::channel::{Assignment, Channel};
use super::sys::{self, Caught, Signals};
use super::{Error, Outcome, children, keeper};

/// Wrappers such as `timeout` repeat a signal that also reaches us through the process group. Such
/// an echo follows at once, and sooner than anybody presses Ctrl-C again.
const ECHO_WITHIN: Duration = Duration::from_millis(100);

pub(super) fn run(assignment: &Assignment) -> Result<Outcome, Error> {
    // SIGCHLD is caught only because our parent may have left it ignored, which discards statuses.
    let mut wanted = vec![SIGINT, SIGTERM, SIGQUIT, SIGUSR1, SIGUSR2, SIGTSTP, SIGCHLD];
    if !sys::is_ignored(SIGHUP) {
        wanted.push(SIGHUP); // Or `nohup` would do nothing.
    }
    let signals = Signals::catch(&wanted).map_err(Error::while_trying("catch signals"))?;
    children::adopt_orphans()?;
    let bystanders = children::list();
    let (mut keeper, channel) = start_keeper().map_err(Error::while_trying("start the keeper"))?;

    let answer = channel.send(assignment).and_then(|()| {
        forward_until_answered(&signals, &channel);
        channel.receive::<Result<Outcome, Error>>()
    });
    drop(channel);
    let status = keeper.wait().map_err(Error::while_trying("wait for the keeper"))?.into();
    let mut answer = answer.unwrap_or_else(|_| {
        children::kill_all(&bystanders, |_, _| ());
        Err(Error::KeeperLost { pid: keeper.id(), status })
    });

    // A signal that came too late for this job must still keep the caller from starting another.
    while let Some(Caught { signal, .. }) = signals.take() {
        if let (Ok(outcome), SIGINT | SIGTERM | SIGHUP | SIGQUIT) = (&mut answer, signal) {
            outcome.interrupt.get_or_insert(signal);
        }
    }
    answer
}

/// Executes ourselves afresh, since a bare `fork` is unsound once the caller has threads.
fn start_keeper() -> io::Result<(Child, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0(&*keeper::NAME.to_string_lossy());
    command.arg(keeper::SUBCOMMAND).arg(theirs.as_raw_fd().to_string());
    Ok((sys::spawn_keeper(command, theirs.into())?, Channel(ours)))
}

fn forward_until_answered(signals: &Signals, channel: &Channel) {
    // A send fails only if the keeper is gone, which the next wait shows.
    let forward = |signal: i32| drop(channel.send(&signal));
    let mut last = None;
    while !channel.wait(signals.as_fd(), None) {
        while let Some(caught) = signals.take() {
            match caught.signal {
                SIGCHLD => {}
                SIGTSTP => {
                    forward(SIGSTOP);
                    sys::suspend();
                    forward(SIGCONT);
                }
                signal @ (SIGUSR1 | SIGUSR2) => forward(signal),
                _ if is_echo(&caught, last) => {}
                signal => {
                    last = Some((signal, Instant::now()));
                    forward(signal);
                }
            }
        }
    }
}

fn is_echo(caught: &Caught, last: Option<(i32, Instant)>) -> bool {
    last.is_some_and(|(signal, at)| signal == caught.signal && at.elapsed() < ECHO_WITHIN)
        && caught.sender.is_some_and(|pid| process::getpgid(Some(pid)) == Ok(process::getpgrp()))
}

/// Holds the soft descriptor limit at the hard one: the store takes sockets for each rank, and the
/// keeper, which inherits the limit, two pipes.
pub(super) struct DescriptorLimit(Rlimit);

impl DescriptorLimit {
    pub(super) fn raise() -> Self {
        let limit = process::getrlimit(Resource::Nofile);
        // The old limit may well be enough. If it is not, starting a rank says so.
        let _ = process::setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit });
        Self(limit)
    }

    pub(super) fn original(&self) -> Option<u64> {
        self.0.current
    }
}

impl Drop for DescriptorLimit {
    fn drop(&mut self) {
        let _ = process::setrlimit(Resource::Nofile, self.0);
    }
}
