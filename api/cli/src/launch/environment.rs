//! The variables that tell a rank who it is.

use std::env;
use std::ffi::OsString;
use std::net::{Ipv4Addr, TcpListener};
use std::process::Command;

use super::channel::Assignment;

/// torchrun's default, for a host that will not tell us of a free port.
const MASTER_PORT_FALLBACK: u16 = 29500;

pub(super) struct Environment {
    /// The same for every rank. Later entries win.
    common: Vec<(OsString, OsString)>,
}

impl Environment {
    pub(super) fn new(assignment: &Assignment, cores_per_rank: usize) -> Self {
        let size = assignment.job.ranks.to_string();
        let defaults = [
            ("MASTER_ADDR", Ipv4Addr::LOCALHOST.to_string()),
            ("MASTER_PORT", free_port().unwrap_or(MASTER_PORT_FALLBACK).to_string()),
            ("OMP_NUM_THREADS", cores_per_rank.to_string()),
            // Python would otherwise hold back what it prints to a pipe, and lose it when killed.
            ("PYTHONUNBUFFERED", "1".to_owned()),
        ];
        let fixed = [
            ("RINGFOLD_COORDINATOR", assignment.coordinator.as_str()),
            ("RINGFOLD_SECRET", &assignment.secret),
            ("RINGFOLD_SIZE", &size),
            ("WORLD_SIZE", &size),
            ("LOCAL_WORLD_SIZE", &size),
            ("ROLE_WORLD_SIZE", &size),
            ("GROUP_RANK", "0"),
            ("GROUP_WORLD_SIZE", "1"),
        ];
        let unset = defaults.into_iter().filter(|(name, _)| env::var_os(name).is_none());
        let common = unset
            .map(|(name, value)| (name.into(), value.into()))
            .chain(assignment.job.env.iter().cloned())
            .chain(fixed.map(|(name, value)| (name.into(), value.into())));
        Self { common: common.collect() }
    }

    pub(super) fn apply(&self, rank: usize, command: &mut Command) {
        command.envs(self.common.iter().cloned());
        for name in ["RINGFOLD_RANK", "RANK", "LOCAL_RANK", "ROLE_RANK"] {
            command.env(name, rank.to_string());
        }
    }
}

fn free_port() -> Option<u16> {
    Some(TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).ok()?.local_addr().ok()?.port())
}
