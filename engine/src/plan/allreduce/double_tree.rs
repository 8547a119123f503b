//! For any number of ranks over links: values go up the tree of the fixed order, and results come
//! down it. So this is the algorithm that is always reproducible.
//!
//! Each inner node lies between two ranks. The upper of them does its work for one half of a chunk
//! and the lower for the other, which evens out the load: `2 log n` latencies and `2.5 m` sent.

use std::ops::Range;

use crate::Rank;
use crate::plan::cost::Demand;
use crate::plan::{Buffer, Plan, Shape, Source, block};
use crate::reduce::Form;

/// Small enough for a link to hold all that two ticks can send over it.
const BLOCK_BYTES: usize = 128 << 10;

pub(in crate::plan) fn demand(size: usize) -> Demand {
    let latencies = 2 * height(size);
    Demand { latencies, volume: 2.5, serial_volume: latencies as f64, distant: size > 2 }
}

pub(in crate::plan) fn plan(rank: Rank, size: usize) -> Plan {
    let top = height(size);
    let mut plan =
        Plan::new(Shape { partials: size > 2, ..Shape::new(2, 2 * top + 1, BLOCK_BYTES) });
    for half in 0..2 {
        // From the root to our leaf. The node that we work on, if any, is on the way.
        let toward_us =
            |node: &Node| node.children()?.into_iter().find(|child| child.0.contains(&rank));
        let path: Vec<_> = std::iter::successors(Some(Node(0..size)), toward_us).collect();
        let above = |depth: usize| {
            Some(path[depth.checked_sub(1)?].worker(half)).filter(|&other| other != rank)
        };
        let leaf = path.len() - 1;
        let ours = path.iter().position(|node| node.worker(half) == rank).unwrap_or(leaf);

        plan.send(top - leaf, block(half), Buffer::Input, above(leaf));
        let children = path[ours].children();
        if let Some(children) = &children {
            let sources = children.each_ref().map(|child| match child.worker(half) {
                worker if worker == rank => Source::Own(Buffer::Input),
                worker if child.is_leaf() => Source::Message(worker, Form::Element),
                worker => Source::Message(worker, Form::Partial),
            });
            let into = if ours == 0 { Buffer::Output } else { Buffer::Partial };
            plan.reduce(top - ours, block(half), sources, into);
            plan.send(top - ours, block(half), into, above(ours));
        }
        // Every rank gets the result at its node. The one at the edge has none, and gets it from
        // the root, which has no parent to send to.
        let edge = if half == 0 { 0 } else { size - 1 };
        if rank == edge {
            plan.receive(top + 1, block(half), path[0].worker(half));
        } else if let Some(parent) = above(ours) {
            plan.receive(top + ours, block(half), parent);
        }
        let nodes = children.iter().flatten().filter(|child| !child.is_leaf());
        let below = nodes.map(|child| child.worker(half)).chain((ours == 0).then_some(edge));
        plan.send(top + ours, block(half), Buffer::Output, below);
    }
    // Both ends of a link must take the halves' messages in one order.
    plan.steps.sort_by_key(|step| step.stage);
    plan
}

fn height(size: usize) -> usize {
    size.next_power_of_two().ilog2() as usize
}

/// The ranks whose contributions it combines.
struct Node(Range<Rank>);

impl Node {
    fn is_leaf(&self) -> bool {
        self.0.len() == 1
    }

    fn children(&self) -> Option<[Self; 2]> {
        let middle = self.0.start + (1 << (self.0.len() - 1).checked_ilog2()?);
        Some([Self(self.0.start..middle), Self(middle..self.0.end)])
    }

    fn worker(&self, half: usize) -> Rank {
        self.children().map_or(self.0.start, |[_, upper]| upper.0.start - half)
    }
}
