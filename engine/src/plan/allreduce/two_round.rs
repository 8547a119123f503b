//! For large private buffers in one host: a reduce-scatter and a gather through the rings.
//!
//! Each rank lends block `i` to rank `i`, which reduces straight from the lent slots and writes
//! the result back over them. Two latencies, and `2 m (n - 1) / n` into each core.

use crate::Rank;
use crate::plan::{Action, Buffer, Plan, Shape, Source, block, contributions, others};
use crate::reduce::Form;

pub(in crate::plan) fn plan(rank: Rank, size: usize, block_bytes: usize) -> Plan {
    let mut plan = Plan::new(Shape::new(size, 4, block_bytes));
    // Side by side, so that a slot that has come back goes out again in the same pass.
    for owner in others(rank, size) {
        plan.receive(3, block(owner), owner);
        plan.push(0, block(owner), Action::Lend { from: Buffer::Input, to: owner });
    }
    let sources = contributions(rank, size, |peer| Source::Message(peer, Form::Element));
    plan.push(1, block(rank), Action::Reduce { sources, into: Buffer::Output, write_back: true });
    plan
}
