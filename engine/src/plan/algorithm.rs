//! The list of algorithms.

use super::{Plan, Topology, allreduce, barrier, broadcast};
use crate::Rank;

/// One way to do one collective. Each has a file, which says when it applies and what it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Algorithm {
    OneRound,
    TwoRound,
    Direct,
    RecursiveDoubling,
    Ring,
    FlatBroadcast,
    BinomialBroadcast,
    ChainBroadcast,
    FlatBarrier,
    Dissemination,
}

use Algorithm::*;

impl Algorithm {
    /// Those for allreduce.
    pub const ALLREDUCE: &[Self] = &[OneRound, TwoRound, Direct, RecursiveDoubling, Ring];
    /// Those for broadcast.
    pub const BROADCAST: &[Self] = &[FlatBroadcast, BinomialBroadcast, ChainBroadcast];
    /// Those for barrier.
    pub const BARRIER: &[Self] = &[FlatBarrier, Dissemination];
    pub(crate) const COUNT: usize =
        Self::ALLREDUCE.len() + Self::BROADCAST.len() + Self::BARRIER.len();

    /// Its name in the settings.
    pub fn name(self) -> &'static str {
        match self {
            OneRound => "one-round",
            TwoRound => "two-round",
            Direct => "direct",
            RecursiveDoubling => "recursive-doubling",
            Ring => "ring",
            FlatBroadcast | FlatBarrier => "flat",
            BinomialBroadcast => "binomial",
            ChainBroadcast => "chain",
            Dissemination => "dissemination",
        }
    }

    /// The plan of one rank. Only broadcasts use `root`.
    pub fn plan(self, topology: &Topology, rank: Rank, root: Rank) -> Plan {
        let size = topology.size();
        match self {
            RecursiveDoubling | Ring if size == 1 => OneRound.plan(topology, rank, root),
            OneRound => allreduce::one_round::plan(rank, size),
            TwoRound => allreduce::two_round::plan(rank, size),
            Direct => allreduce::direct::plan(rank, size),
            RecursiveDoubling => allreduce::recursive_doubling::plan(rank, size),
            Ring => allreduce::ring::plan(rank, size),
            FlatBroadcast => broadcast::flat::plan(rank, size, root),
            BinomialBroadcast => broadcast::binomial::plan(rank, size, root),
            ChainBroadcast => broadcast::chain::plan(rank, size, root),
            FlatBarrier => barrier::flat::plan(rank, size),
            Dissemination => barrier::dissemination::plan(rank, size),
        }
    }
}
