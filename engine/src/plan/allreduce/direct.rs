//! For one host, when every rank's buffers were allocated through us: no copy at all.
//!
//! Rank `i` reads block `i` of every input and writes the result to every output. One latency to
//! exchange the buffers' addresses, before the plan starts, and one to say that it is done.

use crate::Rank;
use crate::plan::{Action, Buffer, Plan, SIGNAL, Shape, Source, block, contributions, others};

/// Chunks serve only to notice a failure soon.
const CHUNK_BYTES: usize = 2 << 20;

pub(in crate::plan) fn plan(rank: Rank, size: usize) -> Plan {
    let mut plan =
        Plan::new(Shape { local_span: 0, wire_span: 0, ..Shape::new(size, 2, CHUNK_BYTES / size) });
    let sources = contributions(rank, size, Source::Peer);
    plan.push(0, block(rank), Action::Reduce { sources, into: Buffer::Output, write_back: true });
    plan.send(0, SIGNAL, Buffer::Output, others(rank, size));
    for peer in others(rank, size) {
        plan.receive(1, SIGNAL, peer);
    }
    plan
}
