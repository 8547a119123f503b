//! What can be seen to be wrong with a plan before it runs.

use super::goal::Goal;
use crate::Rank;
use crate::plan::{Action, Buffer, Cut, Plan, SCRATCH_BYTES, Source, Step, Topology};

pub(super) fn is_well_formed(plan: &Plan, rank: Rank, topology: &Topology, goal: Goal<'_>) -> bool {
    let shape = &plan.shape;
    *shape == goal.shape
        && goal.fits_cut()
        && (shape.cut == Cut::Whole || shape.blocks == topology.size() * shape.cut.strands())
        && shape.blocks.is_multiple_of(shape.shards * shape.scratch.bin_blocks)
        && plan.steps.iter().all(|step| fits(step, rank, topology, goal))
}

fn fits(step: &Step, rank: Rank, topology: &Topology, goal: Goal<'_>) -> bool {
    let (shape, blocks) = (&goal.shape, &step.blocks);
    let is_peer = |peer: Rank| peer != rank && peer < topology.size();
    let span =
        |peer| if topology.are_local(rank, peer) { shape.local_span } else { shape.wire_span };
    // Nobody else knows how long a pair's part is.
    let is_party = |peer: Rank| shape.cut != Cut::Pairs || blocks.start == peer;
    let reaches = |peer: Rank| is_peer(peer) && is_party(peer) && blocks.len() <= span(peer);
    let bin = |block| block / shape.scratch.bin_blocks;
    let in_one_bin = blocks.clone().next_back().is_none_or(|last| bin(last) == bin(blocks.start));
    let readable = |buffer: Buffer| match buffer {
        Buffer::Input | Buffer::Output => blocks.clone().all(|block| goal.has(rank, buffer, block)),
        Buffer::Partial => shape.partials && in_one_bin && goal.has_room_for_partials(),
        Buffer::Bin(bin) => {
            let end = (usize::from(bin) + 1) * shape.block_bytes;
            shape.partials
                && blocks.len() == 1
                && end <= SCRATCH_BYTES
                && !goal.has_room_for_partials()
        }
    };
    let writable = |buffer: Buffer| buffer != Buffer::Input && readable(buffer);
    let action_fits = match &step.action {
        Action::Send { from, to } => {
            readable(*from)
                && (*from != Buffer::Output || goal.has_like_outputs())
                && to.iter().all(|&peer| reaches(peer))
                && are_distinct(to.clone())
        }
        Action::Lend { from, to } => {
            matches!(from, Buffer::Input | Buffer::Output) && readable(*from) && reaches(*to)
        }
        Action::Receive { from, into } => writable(*into) && reaches(*from),
        Action::Copy => readable(Buffer::Input) && writable(Buffer::Output) && is_party(rank),
        Action::Reduce { sources, into, write_back } => {
            let usable = |source: &Source| match *source {
                Source::Own(buffer) => readable(buffer),
                Source::Message(peer, _) => reaches(peer),
                Source::Peer(peer) => is_peer(peer) && topology.are_local(rank, peer),
            };
            writable(*into)
                && (!write_back || *into == Buffer::Output)
                && !sources.is_empty()
                && sources.iter().all(usable)
                && are_distinct(sources.iter().filter_map(Source::sender).collect())
        }
    };
    action_fits
        && step.stage < shape.stages
        && blocks.end <= shape.blocks
        && (shape.cut == Cut::Whole || blocks.len() == 1)
}

fn are_distinct(mut ranks: Vec<Rank>) -> bool {
    ranks.sort_unstable();
    ranks.is_sorted_by(|one, other| one < other)
}
