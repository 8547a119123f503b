//! Which calls of a lane may take the short cut.

use super::{Brief, Pattern, RANKS_MAX};
use crate::execute::plans::Plans;
use crate::plan::{Algorithm, Chooser};
use crate::reduce::{DType, Op};
use crate::{Call, Collective};

/// For each pattern, the shortest message that may not. So 0 bars it.
#[derive(Default)]
pub(in crate::execute) struct Limits {
    barrier: usize,
    allreduce: usize,
    broadcast: usize,
    parts: usize,
    /// An allreduce of more asks first whether all buffers were allocated.
    pub(in crate::execute) unasked_bytes: usize,
}

impl Limits {
    /// Also builds the plans, since a warm call that hands over must not be the first to need one.
    #[cold]
    pub(in crate::execute) fn survey(chooser: &Chooser, plans: &mut Plans) -> Self {
        use Algorithm::*;
        let (size, tuning) = (plans.topology.size(), plans.planner.tuning);
        if plans.topology.hosts().len() > 1 || size > RANKS_MAX {
            return Self::default();
        }
        // One more than a chunk of the plan.
        let mut limit = |algorithm, root| {
            let plan = plans.find(algorithm, root);
            plans.get(plan).limit.bytes() + 1
        };
        let broadcast = (0..size).map(|root| limit(FlatBroadcast, root)).min().unwrap_or(0);
        let parts = [FlatReduceScatter, FlatAllGather, PairwiseAllToAll].map(|it| limit(it, 0));
        let allreduce = limit(OneRound, 0).min(chooser.one_round_bytes_max() + 1);
        let if_chosen = |collective, algorithm, limit| {
            let is_chosen =
                chooser.choose(&Call::new(collective, DType::U8, 1)).algorithm == algorithm;
            if is_chosen { limit } else { 0 }
        };
        Self {
            barrier: if_chosen(Collective::Barrier, FlatBarrier, limit(FlatBarrier, 0)),
            allreduce: if_chosen(Collective::Allreduce(Op::Max), OneRound, allreduce),
            broadcast: if_chosen(Collective::Broadcast(0), FlatBroadcast, broadcast),
            parts: parts.into_iter().min().unwrap_or(0),
            unasked_bytes: tuning.one_round_bytes,
        }
    }

    #[inline(always)]
    pub(in crate::execute) fn admits(&self, brief: &Brief) -> bool {
        brief.bytes
            < match brief.pattern {
                Pattern::Barrier => self.barrier,
                Pattern::Allreduce => self.allreduce,
                Pattern::Broadcast(_) => self.broadcast,
                Pattern::ReduceScatter | Pattern::AllGather | Pattern::AllToAll => self.parts,
            }
    }
}
