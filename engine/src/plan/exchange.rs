//! Two ranks swap buffers. The benchmark measures a link with this.

use ringfold_transport::MESSAGE_BYTES_MAX;

use super::{Buffer, Plan, Shape, block};
use crate::Rank;

/// A rank that is its own partner does nothing.
pub(super) fn plan(rank: Rank, partner: Rank) -> Plan {
    let mut plan = Plan::new(Shape::new(1, 3, MESSAGE_BYTES_MAX));
    if partner != rank {
        plan.send(0, block(0), Buffer::Input, [partner]);
        plan.receive(2, block(0), partner);
    }
    plan
}
