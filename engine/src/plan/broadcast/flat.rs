//! For one host: the root writes each chunk once, and all the others read it. One latency.

use crate::Rank;
use crate::plan::{Plan, others};

const BLOCK_BYTES: usize = 16 << 10;

pub(in crate::plan) fn plan(rank: Rank, size: usize, root: Rank) -> Plan {
    if rank == root {
        super::relay(None, others(root, size), BLOCK_BYTES)
    } else {
        super::relay(Some(root), [], BLOCK_BYTES)
    }
}
