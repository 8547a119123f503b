//! For small buffers over links: in each round of a butterfly, partners swap their whole partials.
//!
//! `log n` latencies and `m log n` sent. Unless `n` is a power of two, two latencies and `m` more.

use ringfold_transport::MESSAGE_BYTES_MAX;

use super::butterfly::Butterfly;
use crate::Rank;
use crate::plan::cost::Demand;
use crate::plan::{Plan, Scratch, Shape, block};

pub(in crate::plan) fn demand(size: usize) -> Demand {
    let Butterfly { rounds, first, .. } = Butterfly::new(0, size);
    let latencies = rounds + 2 * first;
    Demand {
        latencies,
        volume: (rounds + first) as f64,
        serial_volume: latencies as f64,
        distant: size > 2,
    }
}

pub(in crate::plan) fn plan(rank: Rank, size: usize) -> Plan {
    let butterfly @ Butterfly { rounds, first, .. } = Butterfly::new(rank, size);
    let last = first + rounds;
    let mut plan = Plan::new(Shape {
        partials: size > 2,
        scratch: Scratch { bins: last + 1, bin_blocks: 1 },
        ..Shape::new(1, last + first + 1, MESSAGE_BYTES_MAX)
    });
    butterfly.around(&mut plan, (&[block(0)], last), |plan, mut ours| {
        for round in 0..rounds {
            plan.send(first + round, block(0), ours, [butterfly.partner(round)]);
            ours = butterfly.combine(plan, round, block(0), ours);
        }
    });
    plan
}
