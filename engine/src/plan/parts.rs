//! Where the parts of a call lie in one rank's buffers.

use std::ops::Range;

use super::{Action, Buffer, Cut, Layout, Step};
use crate::Rank;

/// How the two buffers divide.
pub(crate) struct Parts {
    pub(crate) input: Division,
    pub(crate) output: Division,
}

/// A buffer's parts, by rank and in elements.
pub(crate) enum Division {
    /// Each has this length.
    Even(usize),
    /// Where each one ends.
    Uneven(Box<[usize]>),
    /// The whole buffer is this rank's part, and has this length.
    Only(Rank, usize),
}

/// What a step works on, in elements.
pub(crate) struct Slice {
    /// Where it starts in the input, if it is there.
    pub(crate) input_start: usize,
    /// The same for the output.
    pub(crate) output_start: usize,
    pub(crate) count: usize,
    /// The length of the whole part.
    pub(crate) part_count: usize,
}

impl Division {
    /// For a buffer that a rank does not have.
    pub(crate) const NONE: Self = Self::Even(0);

    /// Parts that are all alike are even, however they were given.
    pub(crate) fn new(lengths: &[usize]) -> Self {
        let ends = lengths.iter().scan(0, |end, length| {
            *end += length;
            Some(*end)
        });
        match lengths {
            [first, rest @ ..] if rest.iter().all(|length| length == first) => Self::Even(*first),
            _ => Self::Uneven(ends.collect()),
        }
    }

    #[inline(always)]
    pub(crate) fn part(&self, rank: Rank) -> Range<usize> {
        match *self {
            Self::Even(length) => rank * length..(rank + 1) * length,
            Self::Uneven(ref ends) => rank.checked_sub(1).map_or(0, |last| ends[last])..ends[rank],
            Self::Only(owner, length) => 0..if rank == owner { length } else { 0 },
        }
    }

    /// The elements of all parts, among so many ranks.
    pub(crate) fn count(&self, size: usize) -> usize {
        if let Self::Only(_, length) = *self { length } else { self.part(size - 1).end }
    }

    /// The division of a buffer that holds only these elements of each part.
    pub(crate) fn narrowed(&self, within: &Range<usize>) -> Self {
        let clip = |length: usize| length.min(within.end).saturating_sub(within.start);
        match *self {
            Self::Even(length) => Self::Even(clip(length)),
            Self::Only(rank, length) => Self::Only(rank, clip(length)),
            Self::Uneven(ref ends) => {
                Self::new(&Vec::from_iter((0..ends.len()).map(|rank| clip(self.part(rank).len()))))
            }
        }
    }

    /// Where some elements of a part are, as far as it has them.
    pub(crate) fn slice(&self, rank: Rank, within: &Range<usize>) -> Range<usize> {
        let part = self.part(rank);
        (part.start + within.start).min(part.end)..(part.start + within.end).min(part.end)
    }

    fn longest(&self) -> usize {
        match *self {
            Self::Even(length) | Self::Only(_, length) => length,
            Self::Uneven(ref ends) => {
                (0..ends.len()).map(|rank| self.part(rank).len()).max().unwrap_or(0)
            }
        }
    }
}

impl Parts {
    pub(crate) fn longest(&self) -> usize {
        self.input.longest().max(self.output.longest())
    }

    /// `None` if the step is left out.
    #[inline]
    pub(crate) fn slice(
        &self,
        cut: Cut,
        layout: &Layout,
        step: &Step,
        chunk: usize,
    ) -> Option<Slice> {
        let (part, slice) = cut.slice(chunk, step.blocks.start);
        let (input, output) = (self.input.part(part), self.output.part(part));
        let part_count = match step.action {
            Action::Receive { .. } | Action::Send { from: Buffer::Output, .. } => output.len(),
            _ => input.len(),
        };
        let Range { start, end } = layout.slice(slice, part_count);
        (slice == 0 || start < end).then(|| Slice {
            input_start: input.start + start,
            output_start: output.start + start,
            count: end - start,
            part_count,
        })
    }
}
