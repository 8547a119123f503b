//! Fits an algorithm to a topology.

use super::Algorithm::{self, *};
use super::allreduce::two_level::Levels;
use super::route::{Rails, Route, Seat, binomial, halving, inward, outward, ring};
use super::{
    BlockLimit, Plan, Topology, Tuning, allreduce, barrier, broadcast, exchange, local, pairwise,
};
use crate::Rank;

/// Makes the plans of one topology.
///
/// The algorithms for links run between *teams*: ranks of one host that act as one.
#[derive(Clone)]
pub struct Planner {
    pub(super) topology: Topology,
    /// The hosts. If there is only one, each rank is a team.
    pub(super) teams: Topology,
    /// The teams of a reduction, which a fixed order can make smaller.
    pub(super) pools: Topology,
    pub(crate) tuning: Tuning,
}

impl Planner {
    /// If `reproducible`, ranks pool their contributions only as the fixed order would.
    pub fn new(topology: &Topology, reproducible: bool) -> Self {
        let size = topology.size();
        let teams =
            if topology.hosts().len() == 1 { Topology::new(0..size) } else { topology.clone() };
        let pools = if reproducible { subtrees(&teams) } else { teams.clone() };
        Self { topology: topology.clone(), teams, pools, tuning: Tuning::default() }
    }

    /// With these thresholds, in place of the default ones.
    pub fn tuned(self, tuning: Tuning) -> Self {
        Self { tuning, ..self }
    }

    /// The plan of one rank. `other` is the root, if there is one, or the partner in an exchange.
    ///
    /// # Panics
    /// For [`UserTree`], whose plans come from a [`Tree`](super::Tree). In a group of one, for a
    /// reduce, reduce-scatter or all-gather that is not flat.
    pub fn plan(&self, algorithm: Algorithm, rank: Rank, other: Rank) -> Plan {
        let (size, block_bytes) = (self.topology.size(), self.tuning.block_bytes);
        let in_two_levels = |between: fn(usize, usize) -> Plan| match size {
            1 => allreduce::one_round::plan(rank, size, block_bytes),
            _ => self.levels(algorithm).plan(rank, between),
        };
        let reduce = |sharded, route: fn(Seat, usize) -> Route| {
            let rails = Rails::to_root(&self.pools, rank, other, sharded);
            inward::plan(&rails, &route(rails.seat(), self.pools.place(other).0))
        };
        let reduce_scatter = |route: fn(Seat) -> Route| {
            let rails = Rails::of_parts(&self.pools, rank);
            inward::plan(&rails, &route(rails.seat()))
        };
        let all_gather = |route: fn(Seat) -> Route| {
            let rails = Rails::of_parts(&self.teams, rank);
            outward::plan(&rails, &route(rails.seat()))
        };
        match algorithm {
            OneRound => allreduce::one_round::plan(rank, size, block_bytes),
            TwoRound => allreduce::two_round::plan(rank, size, block_bytes),
            Direct => allreduce::direct::plan(rank, size),
            RecursiveDoubling => in_two_levels(allreduce::recursive_doubling::plan),
            HalvingDoubling => in_two_levels(allreduce::halving_doubling::plan),
            Ring => in_two_levels(allreduce::ring::plan),
            DoubleTree => in_two_levels(allreduce::double_tree::plan),
            UserTree => panic!("no tree was given"),
            FlatBroadcast => broadcast::flat::plan(rank, size, other, block_bytes),
            BinomialBroadcast => broadcast::binomial::plan(&self.teams, rank, other),
            ChainBroadcast => broadcast::chain::plan(&self.teams, rank, other),
            FlatBarrier => barrier::flat::plan(rank, size),
            Dissemination => barrier::dissemination::plan(&self.teams, rank),
            FlatReduce => local::flat_reduce(rank, size, other, block_bytes),
            TwoRoundReduce => local::two_round_reduce(rank, size, other, block_bytes),
            BinomialReduce => reduce(false, binomial::to_root),
            ChainReduce => reduce(true, ring::to_root),
            TreeReduce => reduce(false, |seat, root| halving::to_root(seat, root, false)),
            HalvingReduce => reduce(true, |seat, root| halving::to_root(seat, root, true)),
            FlatReduceScatter => local::reduce_scatter(rank, size, block_bytes),
            BinomialReduceScatter => reduce_scatter(binomial::to_each),
            RingReduceScatter => reduce_scatter(ring::to_each),
            HalvingReduceScatter => reduce_scatter(halving::to_each),
            FlatAllGather => local::all_gather(rank, size, block_bytes),
            BinomialAllGather => all_gather(binomial::from_each),
            RingAllGather => all_gather(ring::from_each),
            PairwiseAllToAll => pairwise::all_to_all(&self.topology, rank, block_bytes),
            PairwiseGather => pairwise::gather(&self.topology, rank, other, block_bytes),
            PairwiseScatter => pairwise::scatter(&self.topology, rank, other, block_bytes),
            Exchange => exchange::plan(rank, other),
        }
    }

    /// Whether a reduction combines the contributions in the fixed order.
    pub fn keeps_order(&self, algorithm: Algorithm) -> bool {
        let pools = self.pools.hosts().len();
        match algorithm {
            OneRound | TwoRound | Direct | FlatReduce | TwoRoundReduce | FlatReduceScatter => true,
            _ if self.pools != subtrees(&self.pools) => false,
            RecursiveDoubling | HalvingDoubling => pools.is_power_of_two(),
            Ring | BinomialReduce | ChainReduce | BinomialReduceScatter | RingReduceScatter => {
                pools <= 2
            }
            _ => {
                matches!(algorithm, DoubleTree | TreeReduce | HalvingReduce | HalvingReduceScatter)
            }
        }
    }

    /// Whether reducing in each host, and then between the hosts, is the fixed order.
    pub(crate) fn hosts_keep_order(topology: &Topology) -> bool {
        topology.hosts().len() == 1 || subtrees(topology) == *topology
    }

    /// Halving-doubling puts half of its blocks in one message, and a very full host has slots too
    /// small for that.
    pub fn fits(&self, algorithm: Algorithm) -> bool {
        algorithm != HalvingDoubling
            || BlockLimit::new(&self.plan(algorithm, 0, 0).shape, &self.topology).is_useful()
    }

    pub(super) fn levels(&self, algorithm: Algorithm) -> Levels<'_> {
        // Its buffers are too small to be worth a message from each rank of a host.
        let sharded = algorithm != RecursiveDoubling;
        Levels { topology: &self.topology, teams: &self.pools, sharded }
    }
}

/// The widest subtrees of the fixed order, all of one height, that each lie within a team.
fn subtrees(teams: &Topology) -> Topology {
    let size = teams.size();
    let fits = |width: &usize| (0..size).all(|rank| teams.are_local(rank, rank - rank % width));
    let widths = (0..=size.next_power_of_two().ilog2()).map(|height| 1 << height);
    let width = widths.take_while(fits).last().unwrap_or(1);
    Topology::new((0..size).map(|rank| rank / width))
}
