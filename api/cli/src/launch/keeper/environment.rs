//! The variables that tell a worker who it is.

use std::env;
use std::ffi::OsString;
use std::process::Command;

use crate::launch::channel::Assignment;
use crate::launch::staff::{Name, Serial};

pub(super) struct Environment<'a> {
    /// The same for every worker. Later entries win.
    common: Vec<(OsString, OsString)>,
    assignment: &'a Assignment,
}

impl<'a> Environment<'a> {
    pub(super) fn new(assignment: &'a Assignment, cores_per_rank: usize) -> Self {
        let Assignment { job, place, secret, .. } = assignment;
        let defaults = [
            ("MASTER_ADDR", place.master.0.clone()),
            ("MASTER_PORT", place.master.1.to_string()),
            ("OMP_NUM_THREADS", cores_per_rank.to_string()),
            // Python would otherwise hold back what it prints to a pipe, and lose it when killed.
            ("PYTHONUNBUFFERED", "1".to_owned()),
        ];
        let fixed = [
            ("RINGFOLD_COORDINATOR", Some(place.coordinator.clone())),
            ("RINGFOLD_SECRET", Some(secret.clone())),
            ("RINGFOLD_MIN_SIZE", job.terms.min.map(|size| size.to_string())),
            ("RINGFOLD_MAX_SIZE", job.terms.max.map(|size| size.to_string())),
        ];
        let unset = defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none());
        let common = unset
            .map(|(name, value)| (name.into(), value.into()))
            .chain(job.env.iter().cloned())
            .chain(
                fixed.into_iter().filter_map(|(name, value)| Some((name.into(), value?.into()))),
            );
        Self { common: common.collect(), assignment }
    }

    /// A newcomer has no rank, and is told nothing about a layout that is about to change.
    pub(super) fn apply(
        &self,
        serial: Serial,
        slot: usize,
        rank: Option<usize>,
        command: &mut Command,
    ) {
        let Assignment { place, launcher, .. } = self.assignment;
        command.envs(self.common.iter().cloned());
        command.env("RINGFOLD_WORKER", Name(*launcher, serial).to_string());
        let founding = |value| rank.and(Some(value));
        let numbers = [
            ("LOCAL_RANK", Some(slot)),
            ("RINGFOLD_JOIN", rank.is_none().then_some(1)),
            ("RINGFOLD_RANK", rank),
            ("RANK", rank),
            ("ROLE_RANK", rank),
            ("RINGFOLD_SIZE", founding(place.size)),
            ("WORLD_SIZE", founding(place.size)),
            ("ROLE_WORLD_SIZE", founding(place.size)),
            ("LOCAL_WORLD_SIZE", founding(place.ranks.len())),
            ("GROUP_RANK", founding(place.host_index)),
            ("GROUP_WORLD_SIZE", founding(place.hosts)),
        ];
        for (name, value) in numbers {
            match value {
                Some(value) => command.env(name, value.to_string()),
                None => command.env_remove(name),
            };
        }
    }
}
