//! For one host: the root writes each chunk once, and all the others read it. One latency.

use crate::Rank;
use crate::plan::{Plan, others};

/// On a Zen 3, 16 KiB was a tenth slower from 256 KiB up. With 64 KiB the readers start late, which cost
/// calls of 32 and 64 KiB a fifth between cores that share no cache.
const BLOCK_BYTES: usize = 32 << 10;

pub(in crate::plan) fn plan(rank: Rank, size: usize, root: Rank) -> Plan {
    if rank == root {
        super::relay(None, others(root, size), BLOCK_BYTES)
    } else {
        super::relay(Some(root), [], BLOCK_BYTES)
    }
}
