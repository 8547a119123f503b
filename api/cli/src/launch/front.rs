//! The process that the user started: hands the job to a keeper and passes signals on to it.

use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};

use libc::{SIGCONT, SIGSTOP};
use rustix::process::{self, Pid, Resource, Rlimit};

use super::channel::{Assignment, Channel, Order, Report};
use super::inbox::{Inbox, background, inbox};
use super::signals::Wish;
use super::{Error, children, keeper, sys};

/// Our keeper. Readable when it has a report.
pub(super) struct Keeper {
    process: Child,
    channel: Channel,
    /// A thread reads them, or we and the keeper could both be stuck in writing. `None` is the end.
    reports: Inbox<Option<Report>>,
    /// Our children from before the job.
    bystanders: Vec<Pid>,
}

impl Keeper {
    pub(super) fn start(assignment: &Assignment) -> Result<Self, Error> {
        children::adopt_orphans()?;
        let bystanders = children::list();
        let (process, channel) = spawn().map_err(Error::while_trying("start the keeper"))?;
        let incoming = channel.0.try_clone().map_err(Error::while_trying("start the keeper"))?;
        let (incoming, (mailer, reports)) = (Channel(incoming), inbox()?);
        background(move || {
            while let Ok(report) = incoming.receive() {
                mailer.send(Some(report));
            }
            mailer.send(None);
        })?;
        // A send fails only if the keeper is gone, which the next receive shows.
        let _ = channel.send(assignment);
        Ok(Self { process, channel, reports, bystanders })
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

    /// Never waits for a report. After the last one, the keeper and the ranks are gone.
    pub(super) fn take(&mut self) -> Option<Report> {
        let report = self.reports.take()?;
        if let Some(Report::Failing | Report::Gone(..)) = report {
            return report;
        }
        let status = match self.process.wait() {
            Ok(status) => status.into(),
            Err(why) => {
                return Some(Report::Ended(Err(Error::while_trying("wait for the keeper")(why))));
            }
        };
        report.or_else(|| {
            children::kill_all(&self.bystanders, |_, _| ());
            Some(Report::Ended(Err(Error::KeeperLost { pid: self.process.id(), status })))
        })
    }
}

impl AsFd for Keeper {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reports.as_fd()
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
