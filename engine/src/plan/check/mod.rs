//! Runs all ranks of a plan on symbols instead of numbers, with no I/O.
//!
//! It proves that every message meets the step that expects it, that nothing deadlocks on links of
//! the least capacity that the transport promises, that each contribution counts exactly once, and
//! that all ranks combine them in the same order and so get the same bits. A rank's steps do not
//! depend on timing, so one schedule that finishes shows that all do.

mod form;
mod goal;
mod lineage;
mod machine;
mod memory;
mod network;
#[cfg(test)]
mod tests;
mod value;

use self::form::is_well_formed;
use self::goal::Goal;
pub use self::goal::Lengths;
use self::machine::Machine;
use self::memory::{Aliasing, Scope};
use super::{Plan, Topology};
use crate::{Collective, Rank};

/// The most blocks, of all ranks together, that a run follows: one chunk of 4,096 on 4,096 ranks.
const BLOCKS_MAX: usize = 1 << 24;

/// What else the checker learns of a plan that is right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Proof {
    /// The longest chain of messages between hosts, for one chunk.
    pub latencies: usize,
    /// Whether it reduces in the order that `RINGFOLD_REPRODUCIBLE` promises.
    pub fixed_order: bool,
}

/// What is wrong with a plan.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("rank {rank}: {problem}")]
pub struct Flaw {
    /// Where it showed.
    pub rank: Rank,
    /// What showed.
    pub problem: Problem,
}

/// The ways in which a plan can be wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum Problem {
    #[error("a step does not fit the shape, the buffers or the topology")]
    Malformed,
    #[error("a message is not what its receiver expects")]
    WrongMessage,
    #[error("a message is never received")]
    Unreceived,
    #[error("it waits for ever")]
    Deadlock,
    #[error("it reads a block that was never written, or was overwritten")]
    Stale,
    #[error("a value reaches the output unfinished, or is reduced again once finished")]
    Unfinished,
    #[error("a contribution is missing or counts twice")]
    WrongResult,
    #[error("it combines the contributions in another order than rank 0")]
    DifferentBits,
    #[error("it can return before a peer has arrived, or while one is using its memory")]
    EarlyReturn,
    #[error("a result could land in its output while it still uses that memory")]
    EarlyResult,
    #[error("two ranks use one block of a shared buffer")]
    Race,
}

impl Problem {
    fn at(self, rank: Rank) -> Flaw {
        Flaw { rank, problem: self }
    }
}

/// Checks the plans of all ranks: for one chunk and for a full pipeline, in place and out of place.
/// With thousands of ranks, the pipeline has all its messages checked but only some of its values.
pub fn check(plans: &[Plan], topology: &Topology, collective: Collective) -> Result<Proof, Flaw> {
    check_uneven(plans, topology, collective, &|_, _| usize::MAX)
}

/// The same, for parts that may end before the pipeline does.
pub fn check_uneven(
    plans: &[Plan],
    topology: &Topology,
    collective: Collective,
    lengths: Lengths<'_>,
) -> Result<Proof, Flaw> {
    let shape = plans[0].shape;
    let goal = Goal { collective, shape, lengths };
    for (rank, plan) in plans.iter().enumerate() {
        if plans.len() != topology.size() || !is_well_formed(plan, rank, topology, goal) {
            return Err(Problem::Malformed.at(rank));
        }
    }
    let run = |chunks: usize, aliasing| {
        let excess = (plans.len() * chunks * shape.blocks).div_ceil(if chunks == 1 {
            BLOCKS_MAX
        } else {
            BLOCKS_MAX / 8
        });
        let stride = excess.next_power_of_two().min(1 << shape.scratch.bin_blocks.trailing_zeros());
        Machine::new(plans, topology, goal, Scope { shape, chunks, aliasing, stride }).run()
    };
    let aliasings = match collective {
        Collective::Barrier => return run(1, Aliasing::None),
        Collective::Broadcast(_) => &[Aliasing::InPlace][..],
        Collective::AllToAll => &[Aliasing::None],
        _ if !goal.has_room_for_partials() => &[Aliasing::None, Aliasing::InPlace],
        _ => &[Aliasing::None, Aliasing::InPlace, Aliasing::All],
    };
    let proof = run(1, aliasings[0])?;
    aliasings.iter().try_for_each(|&aliasing| run(shape.stages + 2, aliasing).map(drop))?;
    Ok(proof)
}
