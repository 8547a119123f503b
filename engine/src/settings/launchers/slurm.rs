//! Slurm's `srun`.

use super::{Ancestor, JobId, Launch, Launcher, Meeting, Site, Variables, hostlist};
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
const SHELLS: &[&str] = &["bash", "csh", "dash", "fish", "ksh", "sh", "tcsh", "zsh"];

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

/// Whether this process has a step's variables, though the step's other tasks will not run it.
pub(super) fn is_lone(variables: &Variables, ancestors: &[Ancestor]) -> bool {
    let is_daemon = |it: &Ancestor| LAUNCHER.daemons.contains(&it.name.as_str());
    let Some([task, daemon]) = ancestors.windows(2).find(|pair| is_daemon(&pair[1])) else {
        return false;
    };
    // A job that was submitted from inside a step inherits that step's variables.
    let is_batch = daemon.arguments.first().is_some_and(|title| title.contains(".batch]"));
    // Of `srun -n 8 --pty bash`, only one task hears what the user types.
    let is_prompt = SHELLS.contains(&task.name.as_str())
        && task.arguments.iter().skip(1).all(|argument| argument.starts_with('-'));
    is_batch || (is_prompt && variables.has("SLURM_PTY_PORT"))
}

fn meeting(variables: &Variables) -> Result<Meeting> {
    let id = |name| variables.number(name, 0, u32::MAX as usize);
    let parts = [
        variables.get("SLURM_CLUSTER_NAME"),
        Some(id("SLURM_JOB_ID")?.to_string()),
        Some(id("SLURM_STEP_ID")?.to_string()),
        variables.get("SLURM_RESTART_COUNT"),
    ];
    let site = match variables.parse("SLURM_STEP_NODELIST", hostlist::first)? {
        (_, false) => None,
        // The list is sorted, so rank 0 and even node 0 may be anywhere in it.
        (name, true) => {
            let serves = variables.text("SLURMD_NODENAME")? == name && id("SLURM_LOCALID")? == 0;
            Some(Site::Node { name, serves })
        }
    };
    Ok((JobId::new(NAME, &parts), site))
}
