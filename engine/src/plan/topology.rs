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

    /// Whether two ranks share a host.
    pub fn are_local(&self, one: Rank, other: Rank) -> bool {
        self.host_of[one] == self.host_of[other]
    }

    /// The smallest slot of any host, if any ranks share one.
    pub(crate) fn slot_bytes(&self) -> Option<usize> {
        let fullest = self.hosts.iter().map(Vec::len).max().filter(|&ranks| ranks > 1)?;
        Some(Geometry::for_ranks(fullest).slot_bytes)
    }
}
