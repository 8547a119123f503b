//! What other launchers tell a process: its rank, the job's size, and where to meet.
//!
//! Each file reads one launcher's variables. `docs/clusters.md` has the user's view.

mod ancestors;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod hostlist;
mod hydra;
mod open_mpi;
mod slurm;
mod torchrun;
mod variables;

use std::fmt;

use sha2::{Digest, Sha256};

use self::ancestors::Ancestor;
pub(super) use self::ancestors::ancestors;
use self::variables::Variables;
use crate::{Error, Rank, Result};

/// Where the ancestors cannot be seen, the first of these that is present counts as the innermost.
const LAUNCHERS: [&Launcher; 4] =
    [&torchrun::LAUNCHER, &open_mpi::LAUNCHER, &hydra::LAUNCHER, &slurm::LAUNCHER];

struct Launcher {
    name: &'static str,
    /// The processes of its own that start ranks.
    daemons: &'static [&'static str],
    /// Variables that it sets afresh for each rank.
    marks: &'static [&'static str],
    /// Whether it has started this process, or an ancestor, as a rank.
    is_present: fn(&Variables) -> bool,
    read: fn(&Variables, &[Ancestor]) -> Result<Launch>,
}

/// What the innermost launcher says.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Launch {
    pub(super) launcher: &'static str,
    pub(super) rank: Rank,
    pub(super) size: usize,
    /// An error here counts only if the user names no coordinator.
    pub(super) meeting: Result<Meeting>,
}

/// A job on one host has no site.
pub(crate) type Meeting = (JobId, Option<Site>);

/// The host on which a job's store runs, and whether this process is to run it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Site {
    /// The first node of a Slurm step.
    Node { name: String, serves: bool },
    /// PyTorch's `MASTER_ADDR`, which may come to resolve only as its host starts.
    Master { name: String, serves: bool },
    /// Rank 0's, which mpirun names to no other rank. It is often mpirun's own. `this_host` is
    /// mpirun's name for our host.
    RankZero { mpirun: Mpirun, this_host: Option<String>, serves: bool },
}

/// Where mpirun itself runs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Mpirun {
    Here,
    /// Names and addresses of that host, if any are known. It may still be this one.
    At(Vec<String>),
}

/// The same on all ranks of a job, and on no other job that runs at the same time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct JobId(pub(crate) u128);

impl JobId {
    fn new(launcher: &str, parts: &[Option<String>]) -> Self {
        let mut hash = Sha256::new_with_prefix(launcher);
        for part in parts {
            hash.update([0]);
            hash.update(part.as_deref().unwrap_or_default());
        }
        let digest = hash.finalize();
        Self(u128::from_be_bytes(std::array::from_fn(|index| digest[index])))
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// Reads the innermost launcher that started this process as a rank, if there is one.
pub(super) fn detect(
    env: &dyn Fn(&str) -> Option<String>,
    ancestors: impl FnOnce() -> Vec<Ancestor>,
) -> Result<Option<Launch>> {
    let variables = Variables::new(env);
    let present: Vec<_> = LAUNCHERS.into_iter().filter(|it| (it.is_present)(&variables)).collect();
    let Some(&likeliest) = present.first() else { return Ok(None) };
    let ancestors = ancestors();
    let launcher = innermost(&present, &variables, &ancestors).unwrap_or(likeliest);
    if launcher.name == slurm::LAUNCHER.name && slurm::is_lone(&variables, &ancestors) {
        return Ok(None);
    }
    let blame = |error: Error| error.prefixed(&format!("under {}: ", launcher.name));
    let launch = (launcher.read)(&variables, &ancestors).map_err(blame)?;
    Ok(Some(Launch { meeting: launch.meeting.map_err(blame), ..launch }))
}

/// Variables are inherited, so they do not say who set them last. Going up the process tree does:
/// we come to a launcher's daemon, or to a process in which a launcher's marks were not yet ours.
fn innermost<'a>(
    present: &[&'a Launcher],
    variables: &Variables,
    ancestors: &[Ancestor],
) -> Option<&'a Launcher> {
    ancestors.iter().find_map(|ancestor| {
        let is_daemon = |it: &&Launcher| it.daemons.contains(&ancestor.name.as_str());
        let came_later = |it: &&Launcher| {
            it.marks.iter().any(|mark| ancestor.differs(mark, variables.get(mark).as_deref()))
        };
        let launchers = || present.iter().copied();
        launchers().find(is_daemon).or_else(|| launchers().find(came_later))
    })
}

/// With no launcher that we know, refuses to be a group of one if something else expects more.
pub(super) fn check_alone(env: &dyn Fn(&str) -> Option<String>) -> Result<()> {
    let variables = Variables::new(env);
    // Batch scripts export WORLD_SIZE ahead of their srun, and may run other things first.
    let in_allocation = variables.has("SLURM_JOB_ID");
    let strays: Vec<_> = ["RANK", "WORLD_SIZE", "PMIX_RANK"]
        .into_iter()
        .filter(|&name| !(in_allocation && name == "WORLD_SIZE"))
        .filter_map(|name| Some(format!("{name} is {:?}", variables.get(name)?)))
        .collect();
    if strays.is_empty() || variables.get("WORLD_SIZE").as_deref() == Some("1") {
        return Ok(());
    }
    Err(Error::invalid(format!(
        "{}, as in a job of several ranks, but no launcher's variables are complete: set \
         RINGFOLD_RANK, RINGFOLD_SIZE and RINGFOLD_COORDINATOR; or RANK, WORLD_SIZE, MASTER_ADDR \
         and MASTER_PORT; or RINGFOLD_SIZE=1 to run alone",
        strays.join(" and ")
    )))
}

#[cfg(test)]
mod tests;
