//! For large private buffers in one host: a reduce-scatter and a gather through the rings.
//!
//! Each rank lends block `i` to rank `i`, which reduces straight from the lent slots and writes
//! the result back over them. Two latencies, and `2 m (n - 1) / n` into each core.

use crate::Rank;
use crate::plan::{Action, Buffer, Plan, Shape, Source, block, contributions, others};
use crate::reduce::Form;

/// With 2 ranks, 16 to 128 KiB were within 5% of each other, and 4 KiB took half as long again.
const BLOCK_BYTES: usize = 32 << 10;

pub(in crate::plan) fn plan(rank: Rank, size: usize) -> Plan {
    let mut plan = Plan::new(Shape::new(size, 3, BLOCK_BYTES));
    for owner in others(rank, size) {
        plan.push(0, block(owner), Action::Lend { from: Buffer::Input, to: owner });
    }
    let sources = contributions(rank, size, |peer| Source::Message(peer, Form::Element));
    plan.push(1, block(rank), Action::Reduce { sources, into: Buffer::Output, write_back: true });
    for owner in others(rank, size) {
        plan.receive(2, block(owner), owner);
    }
    plan
}
