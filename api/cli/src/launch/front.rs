//! The process that the user started: hands the job to a keeper and passes signals on to it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use libc::{SIGCONT, SIGSTOP};
use rustix::process::{self, Pid, Resource, Rlimit};

use super::channel::{Assignment, Channel, Order, Report};
use super::signals::{Wish, Wishes};
use super::{Error, Outcome, children, keeper, sys};

/// Runs a job that has no other host.
pub(super) fn run(assignment: &Assignment) -> Result<Outcome, Error> {
    let mut wishes = Wishes::catch()?;
    let mut keeper = Keeper::start(assignment)?;
    let mut answer = loop {
        if keeper.channel.wait(wishes.as_fd(), None) {
            match keeper.receive() {
                Report::Failing => continue,
                Report::Ended(answer) => break answer,
            }
        }
        while let Some(wish) = wishes.take() {
            keeper.grant(&wish);
        }
    };
    // A signal that came too late for this job must still keep the caller from starting another.
    while let Some(wish) = wishes.take() {
        if let (Ok(outcome), Wish::Stop(signal)) = (&mut answer, wish) {
            outcome.interrupt.get_or_insert(signal);
        }
    }
    answer
}

/// Our keeper. Readable when it has a report.
pub(super) struct Keeper {
    process: Child,
    channel: Channel,
    /// Our children from before the job.
    bystanders: Vec<Pid>,
}

impl Keeper {
    pub(super) fn start(assignment: &Assignment) -> Result<Self, Error> {
        children::adopt_orphans()?;
        let bystanders = children::list();
        let (process, channel) = spawn().map_err(Error::while_trying("start the keeper"))?;
        // A send fails only if the keeper is gone, which the next receive shows.
        let _ = channel.send(assignment);
        Ok(Self { process, channel, bystanders })
    }

    pub(super) fn order(&self, order: Order) {
        let _ = self.channel.send(&order);
    }

    pub(super) fn grant(&self, wish: &Wish) {
        match *wish {
            Wish::Stop(signal) | Wish::Notify(signal) => self.order(Order::Signal(signal)),
            Wish::Suspend => {
                self.order(Order::Signal(SIGSTOP));
                sys::suspend();
                self.order(Order::Signal(SIGCONT));
            }
        }
    }

    /// Blocks for the next report. After the last one, the keeper and the ranks are gone.
    pub(super) fn receive(&mut self) -> Report {
        let report = self.channel.receive();
        if let Ok(Report::Failing) = report {
            return Report::Failing;
        }
        let status = match self.process.wait() {
            Ok(status) => status.into(),
            Err(why) => return Report::Ended(Err(Error::while_trying("wait for the keeper")(why))),
        };
        report.unwrap_or_else(|_| {
            children::kill_all(&self.bystanders, |_, _| ());
            Report::Ended(Err(Error::KeeperLost { pid: self.process.id(), status }))
        })
    }
}

impl AsFd for Keeper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.channel.0.as_fd()
    }
}

/// Executes ourselves afresh, since a bare `fork` is unsound once the caller has threads.
fn spawn() -> io::Result<(Child, Channel)> {
    let (ours, theirs) = UnixStream::pair()?;
    let mut command = Command::new("/proc/self/exe");
    command.arg0(&*keeper::NAME.to_string_lossy());
    command.arg(keeper::SUBCOMMAND).arg(theirs.as_raw_fd().to_string());
    Ok((sys::spawn_keeper(command, theirs.into())?, Channel(ours)))
}

/// Holds the soft descriptor limit at the hard one: the store takes sockets for each rank, and the
/// keeper, which inherits the limit, two pipes.
pub(crate) struct DescriptorLimit(Rlimit);

impl DescriptorLimit {
    pub(crate) fn raise() -> Self {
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
