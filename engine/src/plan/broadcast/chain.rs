//! For large buffers over links: each team passes every chunk to the next.
//!
//! Nobody sends more than `m`, but the first chunk takes `n - 1` hops to reach the end.

use crate::Rank;
use crate::plan::cost::Demand;
use crate::plan::{Plan, Topology};

const BLOCK_BYTES: usize = 128 << 10;

pub(in crate::plan) fn demand(teams: usize) -> Demand {
    Demand { latencies: teams - 1, volume: 1.0, serial_volume: (teams - 1) as f64, distant: false }
}

pub(in crate::plan) fn plan(teams: &Topology, rank: Rank, root: Rank) -> Plan {
    super::between_teams(teams, (rank, root), BLOCK_BYTES, |seat, count| {
        (seat.checked_sub(1), (seat + 1..count).take(1).collect())
    })
}
