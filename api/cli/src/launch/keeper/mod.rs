//! The parent of the ranks.
//!
//! It runs with every signal blocked but SIGCHLD. Whoever signals all the processes of a job, as
//! Slurm does, also signals the front, which tells us; listening to both would count twice.

mod binding;
mod environment;
mod evidence;
mod ranks;
mod start;
mod supervisor;
mod topology;

use std::ffi::CStr;
use std::os::fd::RawFd;
use std::process::ExitCode;

use super::channel::{Assignment, Channel, Report};
use super::output::Output;
use super::staff::Serial;
use super::sys::{self, Signals};
use super::{Error, Outcome, children};
use ranks::Ranks;
use start::Starter;
use supervisor::Supervisor;

pub(crate) const SUBCOMMAND: &str = "keep-ranks";

/// Neither this name nor our arguments mention ringfold or the user's program, so that killing
/// either by name leaves us to clean up.
pub(super) const NAME: &CStr = c"rank-keeper";

pub(crate) fn main(channel: RawFd) -> ExitCode {
    let served = sys::inherit_channel(channel).and_then(|fd| {
        let channel = Channel(fd.into());
        let _ = rustix::thread::set_name(NAME);
        channel.send(&Report::Ended(keep(&channel.receive()?, &channel)))
    });
    // An error here means that there is no front to tell.
    if served.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn keep(assignment: &Assignment, front: &Channel) -> Result<Outcome, Error> {
    children::adopt_orphans()?;
    let (starter, output) = (Starter::new(assignment)?, Output::start(assignment.watched)?);
    // After the relays have started, with it blocked. One of them might record a death too late.
    let deaths = Signals::catch(&[libc::SIGCHLD]).map_err(Error::while_trying("catch SIGCHLD"))?;
    let mut ranks = Ranks::new(&assignment.place.host, !assignment.job.terms.bears_losses());
    for (slot, rank) in assignment.place.ranks.clone().enumerate() {
        let started = starter.start(rank as Serial, slot, Some(rank), &output);
        let (pid, label) = started.inspect_err(|_| _ = children::kill_all(&[], |_, _| ()))?;
        ranks.add(rank as Serial, pid, label);
    }
    Ok(Supervisor::new(ranks, starter, output, assignment.job.grace, front, &deaths).run())
}
