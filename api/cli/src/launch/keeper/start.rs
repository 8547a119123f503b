//! Starts the process of each rank.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, getrlimit};
use rustix::thread::CpuSet;

use crate::launch::channel::Assignment;
use crate::launch::environment::Environment;
use crate::launch::output::{Label, Output};
use crate::launch::staff::Serial;
use crate::launch::{Bind, Error, Job, binding, sys, topology};

pub(super) struct Starter<'a> {
    job: &'a Job,
    environment: Environment<'a>,
    /// The CPUs of each slot that is bound.
    shares: Vec<Vec<usize>>,
    descriptors: Rlimit,
}

impl<'a> Starter<'a> {
    pub(super) fn new(assignment: &'a Assignment) -> Self {
        let (job, cpus) = (&assignment.job, topology::allowed_cpus());
        let shares = binding::shares(&cpus, job.shares).filter(|_| job.bind == Bind::Auto);
        let cores = topology::usable_cores(&cpus).checked_div(job.shares).unwrap_or(0).max(1);
        let current = assignment.descriptors_max;
        Self {
            job,
            environment: Environment::new(assignment, cores),
            shares: shares.unwrap_or_default(),
            descriptors: Rlimit { current, ..getrlimit(Resource::Nofile) },
        }
    }

    /// A worker with no rank is a newcomer.
    pub(super) fn start(
        &self,
        serial: Serial,
        slot: usize,
        rank: Option<usize>,
        output: &Output,
    ) -> Result<(Pid, Label), Error> {
        let mut command = Command::new(&self.job.program);
        command.args(&self.job.args).process_group(0);
        self.environment.apply(serial, slot, rank, &mut command);
        if rank != Some(0) {
            command.stdin(Stdio::null());
        }
        if self.job.label {
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        let cpus = self.shares.get(slot).map(|share| cpu_set(share));
        let spawned = sys::spawn_rank(command, cpus, self.descriptors);
        let mut child = spawned.map_err(|error| explain(&error, self.job, slot))?;
        let label = Label::new(rank);
        if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
            output.add(Some(&label), stdout.into(), stderr.into());
        }
        Ok((Pid::from_child(&child), label))
    }
}

fn cpu_set(ids: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    ids.iter().for_each(|&id| set.set(id));
    set
}

/// Tells a fault of the program from a shortage on the host.
fn explain(error: &io::Error, job: &Job, slot: usize) -> Error {
    let advice = match error.raw_os_error() {
        Some(libc::EMFILE) => "; raise the hard limit on open files (ulimit -Hn)",
        Some(libc::EAGAIN) => {
            "; raise the limit on processes (ulimit -u, or the cgroup's pids.max)"
        }
        Some(libc::ENOMEM | libc::ENFILE) | None => "",
        Some(errno) => return Error::Program { program: job.program.display().to_string(), errno },
    };
    let action = format!("start rank {slot} of {}", job.ranks.max(slot + 1));
    Error::System { action, reason: format!("{error}{advice}") }
}
