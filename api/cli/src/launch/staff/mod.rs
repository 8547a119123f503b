//! Which workers a job's launchers start and stop as its size changes. No I/O.
//!
//! The group decides who is a member, and the launchers only supply it with newcomers. One of them
//! compares the group with its wanted size and writes *calls* for newcomers into the [`Ledger`], by
//! compare-and-swap, so none is started twice. Each launcher's [`Crew`] answers the calls that are
//! addressed to it, and says how they went in its [`Tally`].

mod crew;
mod ledger;
#[cfg(test)]
mod tests;

use std::fmt;

use serde::{Deserialize, Serialize};

pub(super) use self::crew::{Crew, Deed};
pub(super) use self::ledger::{Amendment, Employer, Ledger};

/// Random, since neither a host's name nor its address tells one launcher from another.
pub(super) type LauncherId = u64;
/// Numbers the workers of a job. A founder's is its first rank.
pub(super) type Serial = u64;

/// `--min`, `--max` and `--max-restarts`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(crate) struct Terms {
    pub(crate) min: Option<usize>,
    pub(crate) max: Option<usize>,
    pub(crate) restarts: usize,
}

/// A worker's `RINGFOLD_WORKER`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Name(pub(super) LauncherId, pub(super) Serial);

/// What a launcher says about its workers.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Tally {
    /// How many of them are running as members.
    pub(super) members: usize,
    /// How many of the ranks that it brought have never been started.
    pub(super) unused: usize,
    /// The calls that it has seen through, each with the reason if no member came of it.
    pub(super) answered: Vec<(Serial, Option<String>)>,
    /// Its host has been given notice.
    pub(super) leaving: bool,
}

impl Terms {
    /// Whether the job goes on without a worker or a host that it has lost.
    pub(crate) fn bears_losses(self) -> bool {
        self.min.is_some()
    }

    /// Whether the job takes in more hosts than it starts on.
    pub(crate) fn is_open(self) -> bool {
        self.min.is_some() || self.max.is_some()
    }
}

impl fmt::Display for Terms {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let restarts = Some(self.restarts).filter(|&restarts| restarts > 0);
        let flags = [("min", self.min), ("max", self.max), ("max-restarts", restarts)];
        let given = flags.iter().filter_map(|&(flag, value)| Some(format!("--{flag} {}", value?)));
        match given.collect::<Vec<_>>().join(" ").as_str() {
            "" => f.write_str("no --min or --max"),
            given => f.write_str(given),
        }
    }
}

impl Name {
    /// `None` for a process that none of our launchers started.
    pub(super) fn parse(worker: Option<&str>) -> Option<Self> {
        let (launcher, serial) = worker?.split_once('-').filter(|(it, _)| it.len() == 16)?;
        Some(Self(u64::from_str_radix(launcher, 16).ok()?, serial.parse().ok()?))
    }

    /// By rank.
    pub(super) fn of_members(roll: &ringfold_engine::Roll) -> impl Iterator<Item = Option<Self>> {
        roll.workers.iter().map(|worker| Self::parse(worker.as_deref()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}-{}", self.0, self.1)
    }
}
