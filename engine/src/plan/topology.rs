//! Which ranks share memory.

use ringfold_transport::shm::Geometry;

use crate::Rank;

/// The ranks, grouped into *hosts*: sets that have proved that they share memory.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    host_of: Vec<usize>,
    /// In order of their first ranks, each in rank order.
    hosts: Vec<Vec<Rank>>,
}

impl Topology {
    /// Ranks with equal labels share a host.
    pub fn new<L: Ord>(labels: impl IntoIterator<Item = L>) -> Self {
        let mut numbers = std::collections::BTreeMap::new();
        let mut topology = Self { host_of: Vec::new(), hosts: Vec::new() };
        for (rank, label) in labels.into_iter().enumerate() {
            let host = *numbers.entry(label).or_insert(topology.hosts.len());
            topology.hosts.resize_with(numbers.len(), Vec::new);
            topology.hosts[host].push(rank);
            topology.host_of.push(host);
        }
        topology
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.host_of.len()
    }

    /// The ranks of each host.
    #[inline]
    pub fn hosts(&self) -> &[Vec<Rank>] {
        &self.hosts
    }

    /// The ranks that share a host with `rank`, itself included.
    pub fn local_ranks(&self, rank: Rank) -> &[Rank] {
        &self.hosts[self.host_of[rank]]
    }

    /// The number of a rank's host, and the rank's place in it.
    pub fn place(&self, rank: Rank) -> (usize, usize) {
        (self.host_of[rank], self.local_ranks(rank).partition_point(|&other| other < rank))
    }

    /// The fewest and the most ranks in a host.
    pub fn local_sizes(&self) -> (usize, usize) {
        let sizes = self.hosts.iter().map(Vec::len);
        (sizes.clone().min().unwrap_or(0), sizes.max().unwrap_or(0))
    }

    /// Whether two ranks share a host.
    pub fn are_local(&self, one: Rank, other: Rank) -> bool {
        self.host_of[one] == self.host_of[other]
    }

    /// The smallest slot of any host, if any ranks share one.
    pub(crate) fn slot_bytes(&self) -> Option<usize> {
        let (_, fullest) = self.local_sizes();
        (fullest > 1).then(|| Geometry::for_ranks(fullest).slot_bytes)
    }
}
