//! Barrier: every rank hears from every other, at first hand or not.

pub(super) mod dissemination;
pub(super) mod flat;

use super::{Plan, Shape};

fn signals_only() -> Plan {
    Plan::new(Shape { local_span: 0, wire_span: 0, ..Shape::new(1, 1, 64) })
}
