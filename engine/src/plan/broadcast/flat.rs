//! For one host: the root writes each chunk once, and all the others read it. One latency.

use crate::Rank;
use crate::plan::{Plan, others};

pub(in crate::plan) fn plan(rank: Rank, size: usize, root: Rank, block_bytes: usize) -> Plan {
    if rank == root {
        super::relay(None, others(root, size), block_bytes)
    } else {
        super::relay(Some(root), [], block_bytes)
    }
}
