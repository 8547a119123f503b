//! For small buffers over links: the ranks that have the data double each round.
//!
//! `log n` latencies, and the root sends `m log n`. Every link is between ranks a power of two
//! apart, so a rank has `2 log n` of them whatever the root.

use ringfold_transport::MESSAGE_BYTES_MAX;

use crate::Rank;
use crate::plan::Plan;

pub(in crate::plan) fn plan(rank: Rank, size: usize, root: Rank) -> Plan {
    let seat = (rank + size - root) % size;
    let rank_at = |seat: usize| (seat + root) % size;
    // A seat's subtree is as wide as its lowest set bit. The farthest child has the most to do.
    let width = if seat == 0 { size.next_power_of_two() } else { 1 << seat.trailing_zeros() };
    let children =
        (0..width.ilog2()).rev().map(|bit| seat + (1 << bit)).filter(|&child| child < size);
    super::relay(
        (seat > 0).then(|| rank_at(seat - width)),
        children.map(rank_at),
        MESSAGE_BYTES_MAX,
    )
}
