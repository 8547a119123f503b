//! Starts the process of each rank.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use rustix::process::{Pid, Resource, Rlimit, getrlimit};
use rustix::thread::CpuSet;

use crate::launch::channel::Assignment;
use crate::launch::environment::Environment;
use crate::launch::output::Pipes;
use crate::launch::{Bind, Error, Job, binding, sys, topology};

/// Returns the pids in rank order. After an error, the ranks already started are still running.
pub(super) fn ranks(assignment: &Assignment, pipes: &mut Pipes) -> Result<Vec<Pid>, Error> {
    let (job, first_rank) = (&assignment.job, assignment.place.first_rank);
    let cpus = topology::allowed_cpus();
    let shares = binding::shares(&cpus, job.ranks).filter(|_| job.bind == Bind::Auto);
    let cores_per_rank = topology::usable_cores(&cpus).checked_div(job.ranks).unwrap_or(0).max(1);
    let environment = Environment::new(assignment, cores_per_rank);
    let descriptors = Rlimit { current: assignment.descriptors_max, ..getrlimit(Resource::Nofile) };

    let start = |rank: usize| {
        let mut command = Command::new(&job.program);
        command.args(&job.args).process_group(0);
        environment.apply(rank, &mut command);
        if first_rank + rank > 0 {
            command.stdin(Stdio::null());
        }
        if job.label {
            command.stdout(Stdio::piped()).stderr(Stdio::piped());
        }
        let cpus = shares.as_ref().map(|shares| cpu_set(&shares[rank]));
        let mut child =
            sys::spawn_rank(command, cpus, descriptors).map_err(|it| explain(&it, job, rank))?;
        pipes.take_from(first_rank + rank, &mut child);
        Ok(Pid::from_child(&child))
    };
    (0..job.ranks).map(start).collect()
}

fn cpu_set(ids: &[usize]) -> CpuSet {
    let mut set = CpuSet::new();
    ids.iter().for_each(|&id| set.set(id));
    set
}

/// Tells a fault of the program from a shortage on the host.
fn explain(error: &io::Error, job: &Job, rank: usize) -> Error {
    let advice = match error.raw_os_error() {
        Some(libc::EMFILE) => "; raise the hard limit on open files (ulimit -Hn)",
        Some(libc::EAGAIN) => {
            "; raise the limit on processes (ulimit -u, or the cgroup's pids.max)"
        }
        Some(libc::ENOMEM | libc::ENFILE) | None => "",
        Some(errno) => return Error::Program { program: job.program.display().to_string(), errno },
    };
    let action = format!("start rank {rank} of {}", job.ranks);
    Error::System { action, reason: format!("{error}{advice}") }
}
