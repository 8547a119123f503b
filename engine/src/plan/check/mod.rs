//! Runs all ranks of a plan on symbols instead of numbers, with no I/O.
//!
//! It proves that every message meets the step that expects it, that nothing deadlocks on links of
//! the least capacity that the transport promises, that each contribution counts exactly once, and
//! that all ranks combine them in the same order and so get the same bits. A rank's steps do not
//! depend on timing, so one schedule that finishes shows that all do.

mod lineage;
mod machine;
mod memory;
mod network;
#[cfg(test)]
mod tests;
mod value;

use self::machine::Machine;
use self::memory::{Aliasing, Scope};
use super::{Action, Buffer, Plan, Source, Topology};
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
    #[error("a step does not fit the shape or the topology")]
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
    for (rank, plan) in plans.iter().enumerate() {
        if plans.len() != topology.size()
            || plan.shape != plans[0].shape
            || !is_well_formed(plan, rank, topology)
        {
            return Err(Problem::Malformed.at(rank));
        }
    }
    let shape = plans[0].shape;
    let run = |chunks: usize, aliasing| {
        let excess = (plans.len() * chunks * shape.blocks).div_ceil(if chunks == 1 {
            BLOCKS_MAX
        } else {
            BLOCKS_MAX / 8
        });
        let stride = excess.next_power_of_two().min(1 << shape.scratch.bin_blocks.trailing_zeros());
        Machine::new(plans, topology, collective, Scope { shape, chunks, aliasing, stride }).run()
    };
    let (aliasings, chunks) = match collective {
        Collective::Barrier => return run(1, Aliasing::None),
        Collective::Broadcast(_) => (&[Aliasing::InPlace][..], shape.stages + 2),
        _ => (&[Aliasing::None, Aliasing::InPlace, Aliasing::All][..], shape.stages + 2),
    };
    let proof = run(1, aliasings[0])?;
    aliasings.iter().try_for_each(|&aliasing| run(chunks, aliasing).map(drop))?;
    Ok(proof)
}

fn is_well_formed(plan: &Plan, rank: Rank, topology: &Topology) -> bool {
    let shape = &plan.shape;
    shape.blocks.is_multiple_of(shape.shards * shape.scratch.bin_blocks)
        && plan.steps.iter().all(|step| {
            let is_peer = |peer: Rank| peer != rank && peer < topology.size();
            let span = |peer| {
                if topology.are_local(rank, peer) { shape.local_span } else { shape.wire_span }
            };
            let fits = |peer: Rank| is_peer(peer) && step.blocks.len() <= span(peer);
            let bin = |block| block / shape.scratch.bin_blocks;
            let in_one_bin = step
                .blocks
                .clone()
                .next_back()
                .is_none_or(|last| bin(last) == bin(step.blocks.start));
            let readable =
                |buffer: Buffer| buffer != Buffer::Partial || (shape.partials && in_one_bin);
            let writable = |buffer: Buffer| buffer != Buffer::Input && readable(buffer);
            let distinct = |mut ranks: Vec<Rank>| {
                ranks.sort_unstable();
                ranks.is_sorted_by(|one, other| one < other)
            };
            let action_fits = match &step.action {
                Action::Send { from, to } => {
                    readable(*from) && to.iter().all(|&peer| fits(peer)) && distinct(to.clone())
                }
                Action::Lend { from, to } => *from != Buffer::Partial && fits(*to),
                Action::Receive { from, into } => writable(*into) && fits(*from),
                Action::Reduce { sources, into, write_back } => {
                    let usable = |source: &Source| match *source {
                        Source::Own(buffer) => readable(buffer),
                        Source::Message(peer, _) => fits(peer),
                        Source::Peer(peer) => is_peer(peer) && topology.are_local(rank, peer),
                    };
                    writable(*into)
                        && (!write_back || *into == Buffer::Output)
                        && !sources.is_empty()
                        && sources.iter().all(usable)
                        && distinct(sources.iter().filter_map(Source::sender).collect())
                }
            };
            action_fits && step.stage < shape.stages && step.blocks.end <= shape.blocks
        })
}
