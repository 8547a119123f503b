//! Which algorithm a call uses. This depends only on what all ranks know, so they choose alike.

use super::Algorithm::{self, *};
use super::cost::{Cost, Demand};
use super::route::{binomial, halving};
use super::{Planner, Topology, Tuning, allreduce, broadcast};
use crate::reduce::Form;
use crate::{Call, Collective};

/// Beyond so many local ranks, `log n` rounds cost less than a message to each.
const FLAT_RANKS_MAX: usize = 16;
/// So many ranks take those rounds up to this size. They sum in another order than `two-round`, so this
/// must not depend on the hardware.
const DOUBLING_BYTES_MAX: usize = 4 << 10;
/// A ring's plan grows with the ranks, and here takes a megabyte.
const RING_RANKS_MAX: usize = 1024;
/// The root of a flat reduce reads every input. Up to so many ranks, that is no more than it would
/// write and read if the others did the reducing, and one latency less.
const FLAT_REDUCE_RANKS_MAX: usize = 3;
/// With more ranks, it is still the better while the root reads no more than this.
const FLAT_REDUCE_BYTES_MAX: usize = 64 << 10;

const BREAKS_ORDER: &str = "would break RINGFOLD_REPRODUCIBLE";

/// The algorithms that the settings insist on.
#[derive(Clone, Copy, Debug, Default)]
#[allow(missing_docs)]
pub struct Forced {
    pub allreduce: Option<Algorithm>,
    pub broadcast: Option<Algorithm>,
    pub barrier: Option<Algorithm>,
    /// Only plans that reduce in the one fixed order may be used.
    pub reproducible: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Choice {
    pub(crate) algorithm: Algorithm,
    /// Use [`Algorithm::Direct`] instead if it turns out that all ranks have allocated buffers.
    pub(crate) try_direct: bool,
}

pub(crate) struct Chooser {
    settings: Forced,
    /// That of the settings, or the program's tree.
    allreduce: Option<Algorithm>,
    one_host: bool,
    flat: bool,
    one_round_bytes: usize,
    block_bytes: usize,
    /// The candidates between teams. Of equals, the first wins.
    allreduces: Vec<(Algorithm, Cost)>,
    /// Those of them that reduce all elements in one order.
    steady: Vec<(Algorithm, Cost)>,
    broadcasts: Vec<(Algorithm, Cost)>,
    reduces: Vec<(Algorithm, Cost)>,
    size: usize,
    /// Whether a reduce-scatter must follow the tree of the fixed order.
    halves: bool,
    /// The longest part, at its widest, that goes by binomial trees instead of round a ring.
    binomial_bytes_max: usize,
}

impl Chooser {
    pub(crate) fn new(planner: &Planner, mut settings: Forced) -> Self {
        let (size, Tuning { one_round_bytes, block_bytes, latency_bytes, .. }) =
            (planner.topology.size(), planner.tuning);
        let objection = |algorithm| {
            if settings.reproducible && !planner.keeps_order(algorithm) {
                return Some(BREAKS_ORDER);
            }
            (!planner.fits(algorithm)).then_some("does not fit a host with so many ranks")
        };
        let allreduces: Vec<_> = [RecursiveDoubling, Ring, HalvingDoubling, DoubleTree]
            .into_iter()
            .filter(|&algorithm| {
                objection(algorithm).is_none() && (algorithm != Ring || size <= RING_RANKS_MAX)
            })
            .map(|algorithm| {
                let (shards, (_, ranks)) =
                    (planner.levels(algorithm).shards(), planner.pools.local_sizes());
                (algorithm, Cost::new(demand(planner, algorithm), latency_bytes, shards, ranks - 1))
            })
            .collect();
        let steady = allreduces.iter().copied().filter(|it| is_steady(planner, it.0)).collect();
        let broadcasts = [BinomialBroadcast, ChainBroadcast].map(|algorithm| {
            (algorithm, Cost::new(demand(planner, algorithm), latency_bytes, 1, 0))
        });
        let halves = settings.reproducible && !planner.keeps_order(RingReduceScatter);
        let (shards, ranks) = planner.pools.local_sizes();
        let reduces = match halves {
            true => [(TreeReduce, 1), (HalvingReduce, shards)],
            false => [(BinomialReduce, 1), (ChainReduce, shards)],
        };
        let reduces = reduces.map(|(algorithm, shards)| {
            (algorithm, Cost::new(demand(planner, algorithm), latency_bytes, shards, ranks - 1))
        });
        if let Some((algorithm, why)) =
            settings.allreduce.zip(settings.allreduce.and_then(objection))
        {
            warn_unused(algorithm, why);
            settings.allreduce = None;
        }
        let one_host = planner.topology.hosts().len() == 1;
        let flat = one_host && size <= FLAT_RANKS_MAX;
        Self {
            settings,
            allreduce: settings.allreduce,
            one_host,
            flat,
            one_round_bytes: if flat { one_round_bytes } else { DOUBLING_BYTES_MAX },
            block_bytes,
            allreduces,
            steady,
            broadcasts: broadcasts.into(),
            reduces: reduces.into(),
            size,
            halves,
            binomial_bytes_max: binomial::part_bytes_max(
                planner.teams.hosts().len(),
                latency_bytes,
            ),
        }
    }

    /// The same for another planner, and with no tree.
    pub(crate) fn renewed(&self, planner: &Planner) -> Self {
        Self::new(planner, self.settings)
    }

    /// Makes allreduce follow the program's tree, or stop doing so.
    pub(crate) fn follow_tree(&mut self, follow: bool) {
        self.allreduce = self.settings.allreduce;
        match (follow, self.settings.reproducible) {
            (true, true) => warn_unused(UserTree, BREAKS_ORDER),
            (true, false) => self.allreduce = Some(UserTree),
            (false, _) => {}
        }
    }

    #[inline(always)]
    pub(crate) fn choose(&self, call: &Call) -> Choice {
        let bytes = call.bytes();
        let (algorithm, try_direct) = match (call.collective, self.allreduce) {
            (Collective::Chunk { is_steady, .. }, forced) if is_steady || !self.one_host => {
                self.chunk(bytes, is_steady, forced)
            }
            (
                Collective::Allreduce(_) | Collective::AllreduceList(_) | Collective::Chunk { .. },
                Some(Direct),
            ) => (TwoRound, self.one_host && bytes > 0),
            (
                Collective::Allreduce(_) | Collective::AllreduceList(_) | Collective::Chunk { .. },
                Some(forced),
            ) => (forced, false),
            (
                Collective::Allreduce(_) | Collective::AllreduceList(_) | Collective::Chunk { .. },
                None,
            ) => (self.allreduce(bytes), self.one_host && bytes > self.one_round_bytes),
            (Collective::Vote(_), _) => (self.allreduce(bytes), false),
            (Collective::Broadcast(_), _) => (self.broadcast(bytes), false),
            (Collective::Reduce(..), _) => (self.reduce(bytes), false),
            (Collective::Barrier, _) => (self.barrier(), false),
            (Collective::Exchange(_), _) => (Exchange, false),
            // Whatever the size, so that the receiver sees at once if the two differ.
            (Collective::Transfer(_), _) => {
                (if self.one_host { FlatBroadcast } else { ChainBroadcast }, false)
            }
            (collective, _) => unreachable!("{collective:?} is never prepared"),
        };
        Choice { algorithm, try_direct }
    }

    /// For a call in parts, the longest of which has so many elements. Ranks need not agree on that
    /// in the pairwise collectives, so those have one algorithm each.
    #[inline]
    pub(crate) fn choose_for_parts(&self, call: &Call, longest: usize) -> Choice {
        let is_short = |form| longest * call.dtype.bytes(form) <= self.binomial_bytes_max;
        let algorithm = match call.collective {
            Collective::ReduceScatter(_) if self.one_host => FlatReduceScatter,
            Collective::ReduceScatter(_) if self.halves => HalvingReduceScatter,
            Collective::ReduceScatter(_) if is_short(Form::Partial) => BinomialReduceScatter,
            Collective::ReduceScatter(_) => RingReduceScatter,
            Collective::AllGather if self.one_host => FlatAllGather,
            Collective::AllGather if is_short(Form::Element) => BinomialAllGather,
            Collective::AllGather => RingAllGather,
            Collective::AllToAll => PairwiseAllToAll,
            Collective::Gather(_) => PairwiseGather,
            Collective::Scatter(_) => PairwiseScatter,
            collective => unreachable!("{collective:?} has no parts"),
        };
        Choice { algorithm, try_direct: false }
    }

    #[inline]
    pub(crate) fn barrier(&self) -> Algorithm {
        self.settings.barrier.unwrap_or(if self.flat { FlatBarrier } else { Dissemination })
    }

    /// Between two ranks, one round moves no more data than two. It is only not pipelined as well.
    #[inline]
    pub(crate) fn one_round_bytes_max(&self) -> usize {
        if self.flat && self.size == 2 {
            self.one_round_bytes.max(self.block_bytes)
        } else {
            self.one_round_bytes
        }
    }

    #[inline]
    fn allreduce(&self, bytes: usize) -> Algorithm {
        match bytes <= self.one_round_bytes_max() {
            true if self.flat => OneRound,
            false if self.one_host => TwoRound,
            _ => cheapest(&self.allreduces, bytes),
        }
    }

    /// A forced algorithm is used only if it is a candidate, since the others cannot narrow.
    fn chunk(&self, bytes: usize, is_steady: bool, forced: Option<Algorithm>) -> (Algorithm, bool) {
        let candidates = if is_steady { &self.steady } else { &self.allreduces };
        match forced.filter(|&forced| candidates.iter().any(|it| it.0 == forced)) {
            Some(forced) => (forced, false),
            None if self.flat && bytes <= self.one_round_bytes => (OneRound, false),
            None if self.one_host && bytes > self.one_round_bytes => (TwoRound, true),
            None => (cheapest(candidates, bytes), false),
        }
    }

    fn reduce(&self, bytes: usize) -> Algorithm {
        let is_light =
            self.size <= FLAT_REDUCE_RANKS_MAX || bytes * (self.size - 1) <= FLAT_REDUCE_BYTES_MAX;
        match self.one_host {
            true if is_light => FlatReduce,
            true => TwoRoundReduce,
            false => cheapest(&self.reduces, bytes),
        }
    }

    #[inline]
    fn broadcast(&self, bytes: usize) -> Algorithm {
        match self.settings.broadcast {
            Some(forced) => forced,
            None if self.one_host => FlatBroadcast,
            None => cheapest(&self.broadcasts, bytes),
        }
    }
}

pub(super) fn demand(planner: &Planner, algorithm: Algorithm) -> Demand {
    let (teams, pools) = (planner.teams.hosts().len(), planner.pools.hosts().len());
    match algorithm {
        RecursiveDoubling => allreduce::recursive_doubling::demand(pools),
        HalvingDoubling => allreduce::halving_doubling::demand(pools),
        Ring => allreduce::ring::demand(pools),
        DoubleTree => allreduce::double_tree::demand(pools),
        BinomialBroadcast => broadcast::binomial::demand(teams),
        ChainBroadcast => broadcast::chain::demand(teams),
        // These are broadcasts run backwards.
        BinomialReduce => broadcast::binomial::demand(pools),
        ChainReduce => broadcast::chain::demand(pools),
        TreeReduce | HalvingReduce => halving::demand(pools, algorithm == HalvingReduce),
        _ => unreachable!("{algorithm:?} is never weighed"),
    }
}

/// Whether an algorithm combines the pools in the fixed order, whichever ranks they hold.
fn is_steady(planner: &Planner, algorithm: Algorithm) -> bool {
    Planner::new(&Topology::new(0..planner.pools.hosts().len()), false).keeps_order(algorithm)
}

fn cheapest(candidates: &[(Algorithm, Cost)], bytes: usize) -> Algorithm {
    let costs = candidates.iter().map(|(algorithm, cost)| (*algorithm, cost.of(bytes)));
    costs.min_by(|one, other| one.1.total_cmp(&other.1)).expect("the tree is always allowed").0
}

fn warn_unused(algorithm: Algorithm, why: &str) {
    tracing::warn!("not using {}, which {why}", algorithm.name());
}
