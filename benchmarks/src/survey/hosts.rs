//! Which ranks are on which host.

use std::collections::HashMap;
use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;

use ringfold::{Group, Op, Result, Transport};
use serde::Serialize;

use super::Pair;
use crate::names;

/// Linux allows no more.
const NAME_BYTES: usize = 64;

/// In order of their first ranks.
#[derive(Serialize)]
#[serde(transparent)]
pub(super) struct Hosts {
    pub(super) all: Vec<Host>,
    #[serde(skip)]
    host_of: Vec<usize>,
}

/// Ranks that share memory or a loopback interface, whatever transport they use.
#[derive(Serialize)]
pub(super) struct Host {
    pub(super) name: String,
    pub(super) ranks: Vec<usize>,
    /// Whether they are in one network namespace, and so can meet at a `unix:` coordinator.
    #[serde(skip)]
    pub(super) can_meet: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Scope {
    IntraHost,
    InterHost,
}

impl Hosts {
    pub(super) fn find(group: &mut Group) -> Result<Self> {
        let (rank, size) = (group.rank(), group.size());
        let sharer = (0..rank).find(|&peer| group.transport(peer) == Some(Transport::Shm));
        let mut seats = vec![[0; 2]; size];
        seats[rank] = [loopback(), sharer.unwrap_or(rank) as u64];
        group.allreduce(seats.as_flattened_mut(), Op::Or)?;
        let mut hosts = Self::from_seats(&seats);

        let ours = (hosts.of(rank).ranks[0] == rank).then(|| (hosts.index_of(rank), hostname()));
        let names = names::share::<NAME_BYTES>(group, hosts.all.len(), Vec::from_iter(ours))?;
        for (host, name) in hosts.all.iter_mut().zip(names) {
            host.name = name.escape_debug().to_string();
        }
        Ok(hosts)
    }

    /// A seat is a rank's loopback interface, and the first rank that it shares memory with.
    fn from_seats(seats: &[[u64; 2]]) -> Self {
        let mut first_of: Vec<_> = (0..seats.len()).collect();
        let mut first_on_loopback = HashMap::new();
        for (rank, &[loopback, sharer]) in seats.iter().enumerate() {
            let neighbour = *first_on_loopback.entry(loopback).or_insert(rank);
            let merged = [first_of[neighbour], first_of[sharer as usize], rank];
            let first = merged[0].min(merged[1]);
            first_of[..=rank]
                .iter_mut()
                .filter(|it| merged.contains(it))
                .for_each(|it| *it = first);
        }
        let mut hosts = Self { all: Vec::new(), host_of: Vec::new() };
        for (rank, first) in first_of.into_iter().enumerate() {
            hosts.host_of.push(if first == rank { hosts.all.len() } else { hosts.host_of[first] });
            if first == rank {
                hosts.all.push(Host { name: String::new(), ranks: Vec::new(), can_meet: true });
            }
            let host = &mut hosts.all[hosts.host_of[rank]];
            host.ranks.push(rank);
            host.can_meet &= seats[rank][0] == seats[first][0];
        }
        hosts
    }

    /// Ranks with equal labels share a host.
    #[cfg(test)]
    pub(super) fn labelled(labels: impl IntoIterator<Item = usize>) -> Self {
        let seats = labels.into_iter().zip(0..).map(|(label, rank)| [label as u64, rank]);
        let mut hosts = Self::from_seats(&Vec::from_iter(seats));
        hosts.all.iter_mut().zip(0..).for_each(|(host, at)| host.name = format!("h{at}"));
        hosts
    }

    pub(super) fn ranks(&self) -> usize {
        self.host_of.len()
    }

    pub(super) fn index_of(&self, rank: usize) -> usize {
        self.host_of[rank]
    }

    pub(super) fn of(&self, rank: usize) -> &Host {
        &self.all[self.host_of[rank]]
    }

    pub(super) fn scope(&self, [one, other]: Pair) -> Scope {
        if self.host_of[one] == self.host_of[other] { Scope::IntraHost } else { Scope::InterHost }
    }
}

pub(crate) fn hostname() -> String {
    let name = fs::read("/proc/sys/kernel/hostname").unwrap_or_default();
    String::from_utf8_lossy(name.trim_ascii_end()).into_owned()
}

/// The same for all processes in one network namespace of one kernel. Their packets to each other
/// go by loopback, whichever address they use and whatever else divides them.
fn loopback() -> u64 {
    let mut hasher = DefaultHasher::new();
    fs::read("/proc/sys/kernel/random/boot_id").ok().hash(&mut hasher);
    fs::metadata("/proc/self/ns/net").ok().map(|namespace| namespace.ino()).hash(&mut hasher);
    hasher.finish()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_or_loopback_joins_ranks_even_through_a_third() {
        // Rank 3 shares a loopback with rank 0, and memory with rank 2.
        let hosts = Hosts::from_seats(&[[7, 0], [8, 1], [9, 2], [7, 2], [8, 4]]);
        let found: Vec<_> = hosts.all.iter().map(|it| (&it.ranks[..], it.can_meet)).collect();
        assert_eq!(found, [(&[0, 2, 3][..], false), (&[1, 4][..], true)]);
    }
}
