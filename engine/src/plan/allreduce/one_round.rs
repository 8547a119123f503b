//! For small buffers in one host: everybody shows its input to all, and reduces all the inputs.
//!
//! One latency. Each rank writes `m` and reads `(n - 1) m`. Up to 96 bytes, the data travels in
//! the cell that announces it.

use crate::Rank;
use crate::plan::{Buffer, Plan, Shape, Source, block, contributions, others};
use crate::reduce::Form;

pub(in crate::plan) fn plan(rank: Rank, size: usize, block_bytes: usize) -> Plan {
    let mut plan = Plan::new(Shape::new(1, 2, block_bytes));
    plan.send(0, block(0), Buffer::Input, others(rank, size));
    let inputs = contributions(rank, size, |peer| Source::Message(peer, Form::Element));
    plan.reduce(1, block(0), inputs, Buffer::Output);
    plan
}
