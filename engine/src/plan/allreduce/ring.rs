//! For large buffers over links: each block goes once round the ring collecting contributions,
//! and once more handing out the result.
//!
//! `2 (n - 1)` latencies and `2 m (n - 1) / n` sent, which is the least possible.

use ringfold_transport::MESSAGE_BYTES_MAX;

use crate::Rank;
use crate::plan::cost::Demand;
use crate::plan::{Buffer, Plan, Shape, Source, block};
use crate::reduce::Form;

/// So many blocks follow each other round the ring, so that a link is busy with one while the rank
/// reduces another.
const STRANDS: usize = 2;

pub(in crate::plan) fn demand(size: usize) -> Demand {
    let volume = 2.0 - 2.0 / size as f64;
    Demand { latencies: 2 * (size - 1), volume, serial_volume: volume, distant: false }
}

pub(in crate::plan) fn plan(rank: Rank, size: usize) -> Plan {
    let mut plan =
        Plan::new(Shape { partials: size > 2, ..Shape::new(size * STRANDS, 2, MESSAGE_BYTES_MAX) });
    let (previous, next) = ((rank + size - 1) % size, (rank + 1) % size);
    // The blocks that reach this rank after so many hops.
    let after = |hops: usize| {
        (0..STRANDS).map(move |strand| block((rank + 2 * size - hops) % size * STRANDS + strand))
    };
    let last = 2 * (size - 1);

    after(0).for_each(|blocks| plan.send(0, blocks, Buffer::Input, [next]));
    // The previous chunk's last hop is taken only now, so that the link never drains.
    after(last).for_each(|blocks| plan.receive(1, blocks, previous));
    for hops in 1..last {
        let held = if hops < size - 1 { Buffer::Partial } else { Buffer::Output };
        for blocks in after(hops) {
            if hops < size {
                let form = if hops == 1 { Form::Element } else { Form::Partial };
                plan.reduce(
                    0,
                    blocks.clone(),
                    [Source::Message(previous, form), Source::Own(Buffer::Input)],
                    held,
                );
            } else {
                plan.receive(0, blocks.clone(), previous);
            }
            plan.send(0, blocks, held, [next]);
        }
    }
    plan
}
