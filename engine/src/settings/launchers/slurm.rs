//! Slurm's `srun`.

use super::{Ancestor, JobId, Launch, Launcher, Site, Variables, hostlist};
use crate::Result;

const NAME: &str = "srun";

pub(super) const LAUNCHER: Launcher = Launcher {
    name: NAME,
    daemons: &["slurmstepd"],
    marks: &["SLURM_JOB_ID", "SLURM_STEP_ID", "SLURM_PROCID"],
    is_present,
    read,
};

/// Slurm numbers its own steps, such as the shell of `salloc`, from here up.
const SPECIAL_STEP_MIN: u32 = 0xffff_fff0;

/// A batch script has `SLURM_PROCID` and `SLURM_NTASKS` too, but is one process and has no step.
pub(super) fn is_present(variables: &Variables) -> bool {
    match variables.get("SLURM_STEP_ID") {
        // Some versions print the special steps as negative numbers.
        Some(step) => !step.parse::<i64>().is_ok_and(|step| step as u32 >= SPECIAL_STEP_MIN),
        None => {
            variables.has("SLURM_STEP_NUM_TASKS")
                || variables.get("SLURM_PROCID").is_some_and(|rank| rank != "0")
        }
    }
}

fn read(variables: &Variables, _: &[Ancestor]) -> Result<Launch> {
    let (rank, size) = variables.place("SLURM_PROCID", "SLURM_STEP_NUM_TASKS")?;
    Ok(Launch { launcher: NAME, rank, size, meeting: meeting(variables) })
}

/// A job that was submitted from inside a step inherits that step's variables.
pub(super) fn is_batch_script(ancestors: &[Ancestor]) -> bool {
    let daemon = ancestors.iter().find(|it| LAUNCHER.daemons.contains(&it.name.as_str()));
    daemon.and_then(|it| it.arguments.first()).is_some_and(|title| title.contains(".batch]"))
}

fn meeting(variables: &Variables) -> Result<(JobId, Site)> {
    let id = |name| variables.number(name, 0, u32::MAX as usize);
    let parts = [
        variables.get("SLURM_CLUSTER_NAME"),
        Some(id("SLURM_JOB_ID")?.to_string()),
        Some(id("SLURM_STEP_ID")?.to_string()),
        variables.get("SLURM_RESTART_COUNT"),
    ];
    let site = match variables.parse("SLURM_STEP_NODELIST", hostlist::first)? {
        (_, false) => Site::OnlyHost,
        // The list is sorted, so rank 0 and even node 0 may be anywhere in it.
        (host, true) => {
            let serves = variables.text("SLURMD_NODENAME")? == host && id("SLURM_LOCALID")? == 0;
            Site::Named { host, serves }
        }
    };
    Ok((JobId::new(NAME, &parts), site))
}
