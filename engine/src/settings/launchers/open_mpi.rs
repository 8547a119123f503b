//! Open MPI's `mpirun`: version 4 with ORTE, and version 5 with PRRTE.
//!
//! PMIx could name rank 0's host, but a process that has once used it must finalise it before it
//! exits, and after that `MPI_Init` fails in many versions. So it is left to the program.

use super::{Ancestor, JobId, Launch, Launcher, Meeting, Mpirun, Site, Variables};
use crate::{Rank, Result};

const NAME: &str = "Open MPI's mpirun";
const RANK: &str = "OMPI_COMM_WORLD_RANK";
const SIZE: &str = "OMPI_COMM_WORLD_SIZE";

pub(super) const LAUNCHER: Launcher = Launcher {
    name: NAME,
    daemons: &["orted", "prted"],
    marks: &[RANK, SIZE],
    is_present: |variables| variables.has(RANK) || variables.has(SIZE),
    read,
};

fn read(variables: &Variables, ancestors: &[Ancestor]) -> Result<Launch> {
    let (rank, size) = variables.place(RANK, SIZE)?;
    Ok(Launch { launcher: NAME, rank, size, meeting: meeting(variables, ancestors, (rank, size)) })
}

fn meeting(
    variables: &Variables,
    ancestors: &[Ancestor],
    (rank, size): (Rank, usize),
) -> Result<Meeting> {
    // Version 4's namespace has only 16 bits that vary, but its key for transports is random.
    let key = variables.get("OMPI_MCA_orte_precondition_transports");
    let job = JobId::new(NAME, &[Some(variables.text("PMIX_NAMESPACE")?), key]);
    if variables.number("OMPI_COMM_WORLD_LOCAL_SIZE", 1, size)? == size {
        return Ok((job, None));
    }
    let mpirun = orte(variables).unwrap_or_else(|| prrte(variables, ancestors));
    let this_host = variables.get("PMIX_HOSTNAME");
    Ok((job, Some(Site::RankZero { mpirun, this_host, serves: rank == 0 })))
}

fn orte(variables: &Variables) -> Option<Mpirun> {
    let uri = variables.get("OMPI_MCA_orte_hnp_uri")?;
    let is_here = variables.get("OMPI_MCA_orte_local_daemon_uri").as_ref() == Some(&uri);
    Some(if is_here { Mpirun::Here } else { Mpirun::At(addresses(&uri)) })
}

fn prrte(variables: &Variables, ancestors: &[Ancestor]) -> Mpirun {
    // The local server is "JOB@0.N;...", and mpirun is daemon 0.
    if variables.get("PMIX_SERVER_URI2").is_some_and(|uri| uri.contains("@0.0;")) {
        return Mpirun::Here;
    }
    let uri = ancestors.iter().find_map(|ancestor| ancestor.value_of("prte_hnp_uri"));
    let named = || {
        let namespace = variables.get("PMIX_NAMESPACE")?;
        let (host, _pid) = namespace.split_once('-')?.1.rsplit_once('-')?;
        Some(vec![host.to_owned()])
    };
    Mpirun::At(uri.map(addresses).or_else(named).unwrap_or_default())
}

/// Reads `NAME;tcp://10.0.0.1,10.1.0.1:PORT;tcp6://[fd00::1]:PORT`. Masks may follow a port.
fn addresses(uri: &str) -> Vec<String> {
    let lists = uri.split(';').filter_map(|part| {
        let (_, rest) = part.split_once("://")?;
        Some(rest.rsplit_once(']').or_else(|| rest.split_once(':'))?.0)
    });
    lists.flat_map(|list| list.split(',')).map(|it| it.trim_matches(['[', ']']).into()).collect()
}
