//! For small buffers over links: the teams that have the data double each round.
//!
//! `log n` latencies, and the root sends `m log n`. Every link is between teams a power of two
//! apart, so a rank has `2 log n` of them whatever the root.

use ringfold_transport::MESSAGE_BYTES_MAX;

use crate::Rank;
use crate::plan::cost::Demand;
use crate::plan::{Plan, Topology};

pub(in crate::plan) fn demand(teams: usize) -> Demand {
    let volume = f64::from(teams.next_power_of_two().ilog2());
    Demand { latencies: teams.ilog2() as usize, volume, serial_volume: volume, distant: teams > 2 }
}

pub(in crate::plan) fn plan(teams: &Topology, rank: Rank, root: Rank) -> Plan {
    super::between_teams(teams, (rank, root), MESSAGE_BYTES_MAX, |seat, count| {
        // A seat's subtree is as wide as its lowest set bit. The farthest child has the most to do.
        let width = if seat == 0 { count.next_power_of_two() } else { 1 << seat.trailing_zeros() };
        let children = (0..width.ilog2()).rev().map(|bit| seat + (1 << bit));
        (seat.checked_sub(width), children.filter(|&child| child < count).collect())
    })
}
