//! Hydra, the `mpiexec` of MPICH, Intel MPI and their relatives.
//!
//! Its PMI socket could carry rank 0's address, but Hydra kills a job in which a process has used
//! the socket and not finalised it, and a finalised one is closed to `MPI_Init`. So it is left to
//! the program.

use super::{Ancestor, JobId, Launch, Launcher, Meeting, Mpirun, Site, Variables, slurm};
use crate::{Error, Rank, Result};

const NAME: &str = "mpiexec";

pub(super) const LAUNCHER: Launcher = Launcher {
    name: NAME,
    daemons: &["hydra_pmi_proxy", "pmi_proxy"],
    marks: &["PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID"],
    is_present,
    read,
};

/// `srun --mpi=pmi2` sets the `PMI_` variables too.
fn is_present(variables: &Variables) -> bool {
    let has_pmi = variables.has("PMI_RANK") || variables.has("PMI_SIZE");
    variables.has("MPI_LOCALNRANKS") || (has_pmi && !slurm::is_present(variables))
}

fn read(variables: &Variables, ancestors: &[Ancestor]) -> Result<Launch> {
    let (rank, size) = variables.place("PMI_RANK", "PMI_SIZE")?;
    Ok(Launch { launcher: NAME, rank, size, meeting: meeting(variables, ancestors, (rank, size)) })
}

fn meeting(
    variables: &Variables,
    ancestors: &[Ancestor],
    (rank, size): (Rank, usize),
) -> Result<Meeting> {
    let proxy = ancestors.iter().find(|it| LAUNCHER.daemons.contains(&it.name.as_str()));
    // Where MPICH's mpiexec listens for its proxies, as HOST:PORT.
    let control = proxy.and_then(|proxy| proxy.value_of("--control-port"));
    let id = control.map(str::to_owned).or_else(|| variables.get("I_MPI_HYDRA_UUID"));
    if id.is_none() {
        return Err(Error::invalid(
            "PMI_RANK and PMI_SIZE are set, but nothing tells this job from another, as no \
             hydra_pmi_proxy is seen above this process: pass -genv RINGFOLD_COORDINATOR \
             HOST:PORT, with rank 0's host and a free port",
        ));
    }
    // Processes from `MPI_Comm_spawn` have the same mpiexec, and another group.
    let group = proxy.and_then(|proxy| proxy.value_of("--pgid")).map(str::to_owned);
    let job = JobId::new(NAME, &[id, group, variables.get("HYDRA_BSTRAP_PGID")]);
    if variables.number("MPI_LOCALNRANKS", 1, size)? == size {
        return Ok((job, None));
    }
    let mpirun = match control.and_then(|control| control.rsplit_once(':')) {
        Some((host, _)) => Mpirun::At(vec![host.into()]),
        None => Mpirun::At(Vec::new()),
    };
    let this_host = ["PMI_HOSTNAME", "MPIR_CVAR_CH3_INTERFACE_HOSTNAME", "HYDRA_BSTRAP_LOCALHOST"]
        .into_iter()
        .find_map(|name| variables.get(name));
    Ok((job, Some(Site::RankZero { mpirun, this_host, serves: rank == 0 })))
}
