//! What each rank starts with, and what it must end with.

use crate::plan::{Buffer, Cut, Shape};
use crate::{Collective, Rank};

/// What a block of an output must hold.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Due {
    /// The input of this rank.
    Copy(Rank),
    /// Every rank's, combined.
    Reduction,
}

/// How many slices the part has that the first rank holds for the second. Where all ranks know
/// all the parts, it is asked only of a rank and itself.
pub type Lengths<'a> = &'a dyn Fn(Rank, Rank) -> usize;

#[derive(Clone, Copy)]
pub(super) struct Goal<'a> {
    pub(super) collective: Collective,
    pub(super) shape: Shape,
    pub(super) lengths: Lengths<'a>,
}

impl Goal<'_> {
    /// The cut that the executor expects.
    pub(super) fn fits_cut(&self) -> bool {
        use Collective::*;
        match self.collective {
            ReduceScatter(_) | AllGather => matches!(self.shape.cut, Cut::Parts { .. }),
            AllToAll | Gather(_) | Scatter(_) => self.shape.cut == Cut::Pairs,
            _ => self.shape.cut == Cut::Whole,
        }
    }

    /// Whether all ranks have outputs of one layout, so that one may send from its own.
    pub(super) fn has_like_outputs(&self) -> bool {
        self.collective == Collective::AllGather || self.has_room_for_partials()
    }

    pub(super) fn has_room_for_partials(&self) -> bool {
        self.shape.cut == Cut::Whole && !matches!(self.collective, Collective::Reduce(..))
    }

    /// Whether a call must keep every rank from getting ahead. One with a root is fenced instead.
    pub(super) fn synchronizes(&self) -> bool {
        use Collective::*;
        matches!(self.collective, Barrier | ReduceScatter(_) | AllGather | AllToAll)
    }

    /// `None` where the rank has no output.
    pub(super) fn due(&self, rank: Rank, position: usize) -> Option<Due> {
        let (part, _) = self.slice(position);
        match self.collective {
            Collective::Broadcast(root) => Some(Due::Copy(root)),
            Collective::Reduce(_, root) => (rank == root).then_some(Due::Reduction),
            Collective::ReduceScatter(_) => (rank == part).then_some(Due::Reduction),
            Collective::AllGather | Collective::AllToAll => Some(Due::Copy(part)),
            Collective::Gather(root) => (rank == root).then_some(Due::Copy(part)),
            Collective::Scatter(root) => (part == root).then_some(Due::Copy(root)),
            _ => Some(Due::Reduction),
        }
    }

    /// Whether the rank has memory for a block in one of the caller's buffers.
    pub(super) fn has(&self, rank: Rank, buffer: Buffer, position: usize) -> bool {
        let (part, _) = self.slice(position);
        match (buffer, self.collective) {
            (Buffer::Output, _) => self.due(rank, position).is_some(),
            (Buffer::Input, Collective::AllGather) => part == rank,
            (Buffer::Input, Collective::Gather(root)) => part == root,
            (Buffer::Input, Collective::Scatter(root)) => rank == root,
            _ => true,
        }
    }

    /// Whether a rank leaves out its steps on a position: those that receive, or else the others.
    pub(super) fn skips(&self, rank: Rank, position: usize, receives: bool) -> bool {
        let (part, slice) = self.slice(position);
        let length = match self.shape.cut {
            Cut::Whole => return false,
            Cut::Parts { .. } => (self.lengths)(part, part),
            Cut::Pairs if receives => (self.lengths)(part, rank),
            Cut::Pairs => (self.lengths)(rank, part),
        };
        slice >= length.max(1)
    }

    /// The position that the sender has for what a rank receives at this one.
    pub(super) fn origin(&self, rank: Rank, position: usize) -> usize {
        match self.shape.cut {
            Cut::Pairs => position - self.slice(position).0 + rank,
            _ => position,
        }
    }

    fn slice(&self, position: usize) -> (Rank, usize) {
        self.shape.cut.slice(position / self.shape.blocks, position % self.shape.blocks)
    }
}
