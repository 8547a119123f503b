//! Rounds in which ranks meet a partner twice as far away each time.
//!
//! That needs a power of two. If there are more ranks, the first ones pair up, and one of each pair
//! hands in its input, sits the rounds out, and is sent the result.

use std::ops::Range;

use crate::Rank;
use crate::plan::{Buffer, Plan, Source};
use crate::reduce::Form;

pub(super) struct Butterfly {
    pub(super) rounds: usize,
    /// The stage of the first round: 1 if there are pairs, else 0.
    pub(super) first: usize,
    pairs: usize,
    rank: Rank,
}

impl Butterfly {
    pub(super) fn new(rank: Rank, size: usize) -> Self {
        let rounds = size.ilog2() as usize;
        let pairs = size - (1 << rounds);
        Self { rounds, first: usize::from(pairs > 0), pairs, rank }
    }

    /// Adds the steps of a pair around those of `rounds`, which is told where our value is and ends
    /// in the stage `last`. A chunk moves within a pair in these `parts`.
    pub(super) fn around(
        &self,
        plan: &mut Plan,
        (parts, last): (&[Range<usize>], usize),
        rounds: impl FnOnce(&mut Plan, Buffer),
    ) {
        let (mate, parts) = (self.rank ^ 1, || parts.iter().cloned());
        if self.rank >= 2 * self.pairs {
            rounds(plan, Buffer::Input);
        } else if self.rank < mate {
            parts().for_each(|part| plan.send(0, part, Buffer::Input, [mate]));
            parts().for_each(|part| plan.receive(last + 1, part, mate));
        } else {
            let sources = [Source::Message(mate, Form::Element), Source::Own(Buffer::Input)];
            parts().for_each(|part| plan.reduce(1, part, sources, Buffer::Partial));
            rounds(plan, Buffer::Partial);
            parts().for_each(|part| plan.send(last, part, Buffer::Output, [mate]));
        }
    }

    pub(super) fn partner(&self, round: usize) -> Rank {
        let seat = if self.rank < 2 * self.pairs { self.rank / 2 } else { self.rank - self.pairs };
        let other = seat ^ 1 << round;
        if other < self.pairs { 2 * other + 1 } else { other + self.pairs }
    }

    /// Adds the reduction of our value with the partner's. Returns where the result is.
    pub(super) fn combine(
        &self,
        plan: &mut Plan,
        round: usize,
        blocks: Range<usize>,
        ours: Buffer,
    ) -> Buffer {
        let partner = self.partner(round);
        let form =
            if round > 0 || partner < 2 * self.pairs { Form::Partial } else { Form::Element };
        let mut sources = [Source::Own(ours), Source::Message(partner, form)];
        sources.rotate_left(usize::from(partner < self.rank));
        let into = if round + 1 == self.rounds { Buffer::Output } else { Buffer::Partial };
        plan.reduce(self.first + round + 1, blocks, sources, into);
        into
    }
}
