//! Broadcast. Every algorithm is a tree down which chunks flow one behind the other. Costs are for
//! `n` ranks and a buffer of `m` bytes.

pub(super) mod binomial;
pub(super) mod chain;
pub(super) mod flat;

use super::{Buffer, Plan, Shape, block};
use crate::Rank;

/// The plan of one node of a tree.
fn relay(
    parent: Option<Rank>,
    children: impl IntoIterator<Item = Rank>,
    block_bytes: usize,
) -> Plan {
    let mut plan = Plan::new(Shape::new(1, 1, block_bytes));
    if let Some(parent) = parent {
        plan.receive(0, block(0), parent);
    }
    plan.send(0, block(0), if parent.is_some() { Buffer::Output } else { Buffer::Input }, children);
    plan
}
