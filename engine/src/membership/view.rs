//! The members of a group in one epoch.

use std::collections::{BTreeSet, HashMap};
use std::fmt;

use ringfold_transport::Caches;
use serde::{Deserialize, Serialize};

use super::Ranks;
use super::host::endpoint::Endpoint;
use super::host::host_name;
use super::path::Means;
use crate::plan::{Topology, Tuning};
use crate::{Error, Rank, Result};

/// Names a member for life, whatever its rank. Random, so never used again.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct MemberId(pub(super) u64);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Member {
    pub(crate) id: MemberId,
    pub(super) host: String,
    pub(super) pid: u32,
    /// Where it takes TCP connections.
    pub(super) tcp: Option<Endpoint>,
    pub(super) means: Means,
    pub(super) caches: Caches,
}

#[derive(Debug)]
pub(crate) struct View {
    pub(crate) epoch: u64,
    /// In rank order.
    pub(crate) members: Vec<Member>,
    pub(crate) topology: Topology,
    /// Ours.
    pub(crate) rank: Rank,
    ranks: HashMap<MemberId, Rank>,
}

impl MemberId {
    pub(crate) fn bits(self) -> u64 {
        self.0
    }

    /// As it is written in the store's keys.
    pub(super) fn from_hex(text: &str) -> Option<Self> {
        u64::from_str_radix(text, 16).ok().map(Self)
    }

    /// The name of its Unix socket.
    pub(super) fn socket_name(self) -> String {
        format!("ringfold-{:016x}", self.0)
    }
}

impl Member {
    /// This process, under a new id.
    pub(super) fn new() -> Result<Self> {
        let random = ringfold_transport::random()
            .map_err(|error| Error::system("get random bytes", error))?;
        let id = MemberId(u64::from_le_bytes(random));
        Ok(Self {
            id,
            host: host_name(),
            pid: std::process::id(),
            tcp: None,
            means: Means::ALONE,
            caches: Caches::here(),
        })
    }

    /// Stands in for one whose card we have not seen, so that an error can name it.
    pub(super) fn unknown(id: MemberId) -> Self {
        Self {
            id,
            host: "unknown host".into(),
            pid: 0,
            tcp: None,
            means: Means::ALONE,
            caches: Caches::default(),
        }
    }

    pub(super) fn is_unknown(&self) -> bool {
        self.pid == 0
    }

    /// As in `rank 2 (gpu-7, pid 4411)`.
    pub(crate) fn named(&self, rank: Rank) -> impl fmt::Display + use<> {
        format!("rank {rank} ({}, pid {})", self.host.escape_debug(), self.pid)
    }
}

impl View {
    pub(super) fn new(epoch: u64, members: Vec<Member>, topology: Topology, rank: Rank) -> Self {
        let ranks = members.iter().enumerate().map(|(rank, member)| (member.id, rank)).collect();
        Self { epoch, members, topology, rank, ranks }
    }

    /// That of a subgroup of these ranks, in this order. One of them is ours.
    pub(crate) fn select(&self, ranks: &[Rank]) -> Self {
        let members = ranks.iter().map(|&rank| self.members[rank].clone()).collect();
        let rank = ranks.iter().position(|&rank| rank == self.rank).expect("we are a member");
        Self::new(self.epoch, members, self.topology_of(ranks), rank)
    }

    pub(crate) fn topology_of(&self, ranks: &[Rank]) -> Topology {
        Topology::new(ranks.iter().map(|&rank| self.topology.local_ranks(rank)[0]))
    }

    /// What suits its members' hardware. All of them derive the same, since a view fails as it is
    /// installed if any of its members is unknown.
    pub(crate) fn tuning(&self) -> Tuning {
        Tuning::derive(
            self.members.iter().map(|member| member.caches),
            self.topology.local_sizes().1,
        )
    }

    pub(crate) fn me(&self) -> MemberId {
        self.members[self.rank].id
    }

    pub(crate) fn rank_of(&self, id: MemberId) -> Option<Rank> {
        self.ranks.get(&id).copied()
    }

    /// Those that the members of a subgroup have here.
    pub(crate) fn ranks_of(&self, subgroup: &Self) -> Ranks {
        subgroup.members.iter().filter_map(|member| self.rank_of(member.id)).collect()
    }

    pub(super) fn is_local(&self, rank: Rank) -> bool {
        self.topology.are_local(self.rank, rank)
    }

    pub(super) fn neighbours(&self) -> BTreeSet<Rank> {
        neighbours(self.rank, self.members.len()).collect()
    }
}

/// The ranks that watch one and pass on its news: those a power of two away. They are few enough for
/// thousands of ranks, and news still gets round when many have died.
pub(super) fn neighbours(rank: Rank, size: usize) -> impl Iterator<Item = Rank> {
    let distances = (0..).map(|bit| 1 << bit).take_while(move |&distance| distance < size);
    distances.flat_map(move |distance| [(rank + distance) % size, (rank + size - distance) % size])
}
