//! Reduce, reduce-scatter and all-gather in one host, for `n` ranks and `m` bytes in all.
//!
//! Contributions are reduced in rank order, straight from the slots in which they arrive.

use super::{Action, Buffer, Cut, Plan, Shape, Source, block, contributions, others};
use crate::Rank;
use crate::reduce::Form;

/// For small buffers or few ranks: the root reduces everything. One latency, and it reads
/// `(n - 1) m`.
pub(super) fn flat_reduce(rank: Rank, size: usize, root: Rank, block_bytes: usize) -> Plan {
    let mut plan = Plan::new(Shape::new(1, 1, block_bytes));
    if rank == root {
        plan.reduce(0, block(0), inputs(rank, size), Buffer::Output);
    } else {
        plan.send(0, block(0), Buffer::Input, [root]);
    }
    plan
}

/// For large buffers: each of the other ranks reduces one block, and the root only finishes them.
/// Two latencies, and every rank reads about `m`.
pub(super) fn two_round_reduce(rank: Rank, size: usize, root: Rank, block_bytes: usize) -> Plan {
    let mut plan = Plan::new(Shape { partials: true, ..Shape::new(size - 1, 3, block_bytes) });
    let block_of = |owner: Rank| block(owner - usize::from(owner > root));
    for owner in others(rank, size).filter(|&owner| owner != root) {
        plan.send(0, block_of(owner), Buffer::Input, [owner]);
    }
    if rank == root {
        for owner in others(root, size) {
            plan.reduce(
                2,
                block_of(owner),
                [Source::Message(owner, Form::Partial)],
                Buffer::Output,
            );
        }
    } else {
        plan.reduce(1, block_of(rank), inputs(rank, size), Buffer::Bin(0));
        plan.send(1, block_of(rank), Buffer::Bin(0), [root]);
    }
    plan
}

/// Each rank sends part `i` to rank `i`. One latency, and `m (n - 1) / n` into each core.
pub(super) fn reduce_scatter(rank: Rank, size: usize, block_bytes: usize) -> Plan {
    let mut plan = in_parts(size, 2, block_bytes);
    others(rank, size).for_each(|owner| plan.send(0, block(owner), Buffer::Input, [owner]));
    plan.reduce(1, block(rank), inputs(rank, size), Buffer::Output);
    plan
}

/// Each rank writes its part once, and all the others read it. One latency.
pub(super) fn all_gather(rank: Rank, size: usize, block_bytes: usize) -> Plan {
    let mut plan = in_parts(size, 3, block_bytes);
    others(rank, size).for_each(|owner| plan.receive(2, block(owner), owner));
    plan.send(0, block(rank), Buffer::Input, others(rank, size));
    plan.push(0, block(rank), Action::Copy);
    plan
}

fn in_parts(size: usize, stages: usize, block_bytes: usize) -> Plan {
    Plan::new(Shape { cut: Cut::Parts { strands: 1 }, ..Shape::new(size, stages, block_bytes) })
}

fn inputs(rank: Rank, size: usize) -> Vec<Source> {
    contributions(rank, size, |peer| Source::Message(peer, Form::Element))
}
