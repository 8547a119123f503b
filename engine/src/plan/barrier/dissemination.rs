//! For any number of ranks: each round, a rank signals one twice as far ahead as in the last.
//! `log n` latencies and signals, rounded up.

use crate::Rank;
use crate::plan::{Buffer, Plan, SIGNAL};

pub(in crate::plan) fn plan(rank: Rank, size: usize) -> Plan {
    let mut plan = super::signals_only();
    for distance in (0..size.next_power_of_two().ilog2()).map(|round| 1 << round) {
        plan.send(0, SIGNAL, Buffer::Input, [(rank + distance) % size]);
        plan.receive(0, SIGNAL, (rank + size - distance) % size);
    }
    plan
}
