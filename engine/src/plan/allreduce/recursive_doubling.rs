//! For small buffers over links: ranks swap their whole partial with a partner twice as far away
//! each round.
//!
//! `log n` latencies and `m log n` sent. If `n` is not a power of two, the first ranks pair up and
//! one of each pair sits the rounds out, which costs two more latencies.

use ringfold_transport::MESSAGE_BYTES_MAX;

use crate::Rank;
use crate::plan::{Buffer, Plan, Shape, Source, block};
use crate::reduce::Form;

pub(in crate::plan) fn plan(rank: Rank, size: usize) -> Plan {
    let rounds = size.ilog2() as usize;
    let pairs = size - (1 << rounds);
    // Each round has its own stage, as have the two that the pairs add.
    let first = usize::from(pairs > 0);
    let last = first + rounds;
    let shape = Shape::new(1, last + first + 1, MESSAGE_BYTES_MAX);
    let mut plan = Plan::new(Shape { partials: size > 2, ..shape });

    let paired = rank < 2 * pairs;
    if paired && rank.is_multiple_of(2) {
        plan.send(0, block(0), Buffer::Input, [rank + 1]);
        plan.receive(last + 1, block(0), rank + 1);
        return plan;
    }
    let mut ours = Buffer::Input;
    if paired {
        let sources = [Source::Message(rank - 1, Form::Element), Source::Own(ours)];
        ours = Buffer::Partial;
        plan.reduce(first, block(0), sources, ours);
    }
    let seat = if paired { rank / 2 } else { rank - pairs };
    for round in 0..rounds {
        let other = seat ^ 1 << round;
        let partner = if other < pairs { 2 * other + 1 } else { other + pairs };
        let form = if round > 0 || other < pairs { Form::Partial } else { Form::Element };
        plan.send(first + round, block(0), ours, [partner]);
        let mut sources = [Source::Own(ours), Source::Message(partner, form)];
        sources.rotate_left(usize::from(partner < rank));
        ours = if round + 1 == rounds { Buffer::Output } else { Buffer::Partial };
        plan.reduce(first + round + 1, block(0), sources, ours);
    }
    if paired {
        plan.send(last, block(0), Buffer::Output, [rank - 1]);
    }
    plan
}
