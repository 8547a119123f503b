//! The list of algorithms.

/// One way to do one collective. Each has a file, which says when it applies and what it costs.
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
            TwoRound => "two-round",
            Direct => "direct",
            RecursiveDoubling => "recursive-doubling",
            HalvingDoubling => "halving-doubling",
            Ring => "ring",
            DoubleTree => "tree",
            UserTree => "the program's tree",
            FlatBroadcast | FlatBarrier => "flat",
            BinomialBroadcast => "binomial",
            ChainBroadcast => "chain",
            Dissemination => "dissemination",
            Exchange => "exchange",
        }
    }
}
