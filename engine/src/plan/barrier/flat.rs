//! For a few ranks in one host: everybody signals everybody. One latency, `n - 1` signals a rank.

use crate::Rank;
use crate::plan::{Buffer, Plan, SIGNAL, others};

pub(in crate::plan) fn plan(rank: Rank, size: usize) -> Plan {
    let mut plan = super::signals_only();
    plan.send(0, SIGNAL, Buffer::Input, others(rank, size));
    others(rank, size).for_each(|peer| plan.receive(0, SIGNAL, peer));
    plan
}
