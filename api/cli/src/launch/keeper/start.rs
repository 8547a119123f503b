//! Starts the process of each rank.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, getrlimit};
use rustix::thread::CpuSet;

use super::binding;
use super::environment::Environment;
use super::topology::{self, Cpu};
use crate::launch::channel::Assignment;
use crate::launch::gpus::Allotment;
use crate::launch::output::{Label, Output};
use crate::launch::staff::Serial;
use crate::launch::{Bind, Error, Job, sys};

pub(super) struct Starter<'a> {
    job: &'a Job,
    environment: Environment<'a>,
    gpus: Allotment<'a>,
    /// The CPUs of each slot that is bound.
    shares: Vec<Vec<Cpu>>,
    descriptors: Rlimit,
}

impl<'a> Starter<'a> {
    pub(super) fn new(assignment: &'a Assignment) -> Result<Self, Error> {
        let (job, cpus) = (&assignment.job, topology::allowed_cpus());
        let gpus = Allotment::new(job, &assignment.gpus)?;
        let nodes = gpus.nodes(job.shares);
        let mut cores = topology::usable_cores(&cpus).checked_div(job.shares).unwrap_or(0);
        let shares = match job.bind {
            Bind::None => None,
            Bind::Auto => binding::toward(&cpus, &nodes),
            Bind::Gpu => binding::beside(&cpus, &nodes)
                .inspect(|all| {
                    cores = all.iter().map(|it| topology::usable_cores(it)).fold(cores, usize::min)
                })
                .or_else(|| binding::toward(&cpus, &nodes)),
        };
        let current = assignment.descriptors_max;
        Ok(Self {
            job,
            environment: Environment::new(assignment, cores.max(1)),
            gpus,
            shares: shares.unwrap_or_default(),
            descriptors: Rlimit { current, ..getrlimit(Resource::Nofile) },
        })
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
        self.gpus.apply(slot, &mut command);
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

fn cpu_set(cpus: &[Cpu]) -> CpuSet {
    let mut set = CpuSet::new();
    cpus.iter().for_each(|cpu| set.set(cpu.id));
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
