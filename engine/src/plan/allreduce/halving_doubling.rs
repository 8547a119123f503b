//! For middling buffers over links: in each round of a butterfly, partners split what they hold and
//! each reduces one half. The results then retrace those steps.
//!
//! `2 log n` latencies and `2 m (n - 1) / n` sent, the most of it to the nearest partner. Unless
//! `n` is a power of two, two latencies and `m` more.

use ringfold_transport::MESSAGE_BYTES_MAX;

use super::butterfly::Butterfly;
use crate::Rank;
use crate::plan::cost::Demand;
use crate::plan::{Buffer, Plan, Scratch, Shape};

pub(in crate::plan) fn demand(size: usize) -> Demand {
    let Butterfly { rounds, first, .. } = Butterfly::new(0, size);
    let volume = 2.0 - 2.0 / f64::from(1 << rounds) + first as f64;
    Demand {
        latencies: 2 * (rounds + first),
        volume,
        serial_volume: volume + first as f64,
        distant: size > 2,
    }
}

pub(in crate::plan) fn plan(rank: Rank, size: usize) -> Plan {
    let butterfly @ Butterfly { rounds, first, .. } = Butterfly::new(rank, size);
    let (blocks, last) = (1 << rounds, first + 2 * rounds);
    let half = blocks / 2;
    let mut plan = Plan::new(Shape {
        local_span: half,
        wire_span: half,
        partials: size > 2,
        scratch: Scratch { bins: first + rounds + 1, bin_blocks: blocks },
        ..Shape::new(blocks, last + first + 1, MESSAGE_BYTES_MAX)
    });
    butterfly.around(&mut plan, (&[0..half, half..blocks], last), |plan, mut ours| {
        let (mut held, mut splits) = (0..blocks, Vec::new());
        for round in 0..rounds {
            let (partner, middle) = (butterfly.partner(round), held.start.midpoint(held.end));
            let mut halves = [held.start..middle, middle..held.end];
            halves.rotate_left(usize::from(partner < rank));
            let [kept, given] = halves;
            plan.send(first + round, given.clone(), ours, [partner]);
            ours = butterfly.combine(plan, round, kept.clone(), ours);
            held = kept.clone();
            splits.push((partner, kept, given));
        }
        for (stage, (partner, kept, given)) in (first + rounds..).zip(splits.into_iter().rev()) {
            plan.send(stage, kept, Buffer::Output, [partner]);
            plan.receive(stage + 1, given, partner);
        }
    });
    plan
}
