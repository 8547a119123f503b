//! For large buffers over links: each rank passes every chunk to the next.
//!
//! Nobody sends more than `m`, but the first chunk takes `n - 1` hops to reach the end.

use crate::Rank;
use crate::plan::Plan;

pub(in crate::plan) const BLOCK_BYTES: usize = 128 << 10;

pub(in crate::plan) fn plan(rank: Rank, size: usize, root: Rank) -> Plan {
    let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
    super::relay((rank != root).then_some(previous), (next != root).then_some(next), BLOCK_BYTES)
}
