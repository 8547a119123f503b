//! The variables that tell a rank who it is.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use super::channel::Assignment;

pub(super) struct Environment {
    /// The same for every rank. Later entries win.
    common: Vec<(OsString, OsString)>,
    first_rank: usize,
}

impl Environment {
    pub(super) fn new(assignment: &Assignment, cores_per_rank: usize) -> Self {
        let Assignment { job, place, secret, .. } = assignment;
        let size = place.size.to_string();
        let defaults = [
            ("MASTER_ADDR", place.master.0.clone()),
            ("MASTER_PORT", place.master.1.to_string()),
            ("OMP_NUM_THREADS", cores_per_rank.to_string()),
            // Python would otherwise hold back what it prints to a pipe, and lose it when killed.
            ("PYTHONUNBUFFERED", "1".to_owned()),
        ];
        let fixed = [
            ("RINGFOLD_COORDINATOR", place.coordinator.as_str()),
            ("RINGFOLD_SECRET", secret),
            ("RINGFOLD_SIZE", &size),
            ("WORLD_SIZE", &size),
            ("LOCAL_WORLD_SIZE", &job.ranks.to_string()),
            ("ROLE_WORLD_SIZE", &size),
            ("GROUP_RANK", &place.host_index.to_string()),
            ("GROUP_WORLD_SIZE", &place.hosts.to_string()),
        ];
        let unset = defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none());
        let common = unset
            .map(|(name, value)| (name.into(), value.into()))
            .chain(job.env.iter().cloned())
            .chain(fixed.map(|(name, value)| (name.into(), value.into())));
        Self { common: common.collect(), first_rank: place.first_rank }
    }

    pub(super) fn apply(&self, local_rank: usize, command: &mut Command) {
        command.envs(self.common.iter().cloned());
        command.env("LOCAL_RANK", local_rank.to_string());
        for name in ["RINGFOLD_RANK", "RANK", "ROLE_RANK"] {
            command.env(name, (self.first_rank + local_rank).to_string());
        }
    }
}
