//! All-to-all, gather and scatter. Only the two ranks at its ends know how long a part is, so it
//! goes straight from one to the other: one latency, and no byte crosses a link twice.

use ringfold_transport::MESSAGE_BYTES_MAX;

use super::{Action, Buffer, Cut, Plan, Shape, Topology, block, others};
use crate::Rank;

/// A rank is at most so many sends ahead of its receives. That keeps its links busy, and yet spares
/// it a burst from every other rank at once.
const LEAD: usize = 12;
/// In a host of so many, a rank sends to all before it receives.
pub(crate) const TRADERS_MAX: usize = LEAD + 1;

/// In turn `i`, each rank sends to the one that is `i` after it.
pub(super) fn all_to_all(topology: &Topology, rank: Rank, block_bytes: usize) -> Plan {
    if topology.hosts().len() == 1 && topology.size() <= TRADERS_MAX {
        return by_trading(topology, rank, block_bytes);
    }
    let (mut plan, size) = (in_pairs(topology, 2, block_bytes), topology.size());
    let senders: Vec<_> = (1..size).map(|turn| (rank + size - turn) % size).collect();
    // The last receives of a chunk come among the first sends of the next.
    let (prompt, late) = senders.split_at(senders.len().saturating_sub(LEAD));
    let receives = late.iter().map(|&from| (1, from)).chain(prompt.iter().map(|&from| (0, from)));
    for (to, (stage, from)) in others(rank, size).zip(receives) {
        plan.send(0, block(to), Buffer::Input, [to]);
        plan.receive(stage, block(from), from);
    }
    plan.push(0, block(rank), Action::Copy);
    plan
}

/// In a small host, each slice goes out in the memory that one has just come in.
fn by_trading(topology: &Topology, rank: Rank, block_bytes: usize) -> Plan {
    let mut plan = in_pairs(topology, 3, block_bytes);
    for peer in others(rank, topology.size()) {
        plan.receive(2, block(peer), peer);
        plan.send(0, block(peer), Buffer::Input, [peer]);
    }
    plan.push(0, block(rank), Action::Copy);
    plan
}

pub(super) fn gather(topology: &Topology, rank: Rank, root: Rank, block_bytes: usize) -> Plan {
    let mut plan = in_pairs(topology, 1, block_bytes);
    if rank == root {
        plan.push(0, block(root), Action::Copy);
        others(root, topology.size()).for_each(|from| plan.receive(0, block(from), from));
    } else {
        plan.send(0, block(root), Buffer::Input, [root]);
    }
    plan
}

pub(super) fn scatter(topology: &Topology, rank: Rank, root: Rank, block_bytes: usize) -> Plan {
    let mut plan = in_pairs(topology, 1, block_bytes);
    if rank == root {
        others(root, topology.size()).for_each(|to| plan.send(0, block(to), Buffer::Input, [to]));
        plan.push(0, block(root), Action::Copy);
    } else {
        plan.receive(0, block(root), root);
    }
    plan
}

fn in_pairs(topology: &Topology, stages: usize, local_bytes: usize) -> Plan {
    let block_bytes = if topology.hosts().len() == 1 { local_bytes } else { MESSAGE_BYTES_MAX };
    Plan::new(Shape { cut: Cut::Pairs, ..Shape::new(topology.size(), stages, block_bytes) })
}
