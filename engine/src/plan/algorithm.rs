//! The list of algorithms.

/// One way to do one collective. Its file says when it applies and what it costs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Algorithm {
    OneRound,
    TwoRound,
    Direct,
    RecursiveDoubling,
    HalvingDoubling,
    Ring,
    DoubleTree,
    UserTree,
    FlatBroadcast,
    BinomialBroadcast,
    ChainBroadcast,
    FlatBarrier,
    Dissemination,
    FlatReduce,
    TwoRoundReduce,
    BinomialReduce,
    ChainReduce,
    TreeReduce,
    HalvingReduce,
    FlatReduceScatter,
    BinomialReduceScatter,
    RingReduceScatter,
    HalvingReduceScatter,
    FlatAllGather,
    BinomialAllGather,
    RingAllGather,
    PairwiseAllToAll,
    PairwiseGather,
    PairwiseScatter,
    Exchange,
}

use Algorithm::*;

impl Algorithm {
    /// Those that a setting can force for allreduce.
    pub const ALLREDUCE: &[Self] =
        &[OneRound, TwoRound, Direct, RecursiveDoubling, HalvingDoubling, Ring, DoubleTree];
    /// Those for broadcast.
    pub const BROADCAST: &[Self] = &[FlatBroadcast, BinomialBroadcast, ChainBroadcast];
    /// Those for barrier.
    pub const BARRIER: &[Self] = &[FlatBarrier, Dissemination];
    pub(crate) const COUNT: usize = Exchange as usize + 1;

    /// Its name in the settings and the log.
    pub fn name(self) -> &'static str {
        match self {
            OneRound => "one-round",
            TwoRound | TwoRoundReduce => "two-round",
            Direct => "direct",
            RecursiveDoubling => "recursive-doubling",
            HalvingDoubling => "halving-doubling",
            Ring | RingReduceScatter | RingAllGather => "ring",
            DoubleTree | TreeReduce => "tree",
            UserTree => "the program's tree",
            FlatBroadcast | FlatBarrier | FlatReduce | FlatReduceScatter | FlatAllGather => "flat",
            BinomialBroadcast | BinomialReduce | BinomialReduceScatter | BinomialAllGather => {
                "binomial"
            }
            ChainBroadcast | ChainReduce => "chain",
            HalvingReduce | HalvingReduceScatter => "halving",
            PairwiseAllToAll | PairwiseGather | PairwiseScatter => "pairwise",
            Dissemination => "dissemination",
            Exchange => "exchange",
        }
    }
}
