//! The buffers of one rank, for the blocks that a run follows.

use std::ops::Range;

use super::lineage::{Event, START};
use super::value::{Term, Value};
use crate::Rank;
use crate::plan::{Buffer, Shape};

/// Which of a call's buffers are the same memory.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Aliasing {
    None,
    InPlace,
    /// In place, with a type whose partials fit in the output.
    All,
}

/// What one run of the machine covers.
#[derive(Clone, Copy)]
pub(super) struct Scope {
    pub(super) shape: Shape,
    pub(super) chunks: usize,
    pub(super) aliasing: Aliasing,
    /// Values are followed in every so many blocks. It divides a bin.
    pub(super) stride: usize,
}

impl Scope {
    /// A *position* counts blocks across chunks.
    pub(super) fn positions(&self) -> Range<usize> {
        0..self.chunks * self.shape.blocks
    }

    pub(super) fn followed(&self, positions: Range<usize>) -> impl Iterator<Item = usize> + use<> {
        (positions.start.next_multiple_of(self.stride)..positions.end).step_by(self.stride)
    }
}

/// The last thing that a rank did to a position, in any of its buffers.
#[derive(Clone, Copy)]
pub(super) enum Touch {
    Never,
    /// It sent it to one rank.
    Sent(Event),
    Other,
}

pub(super) struct Memory {
    scope: Scope,
    /// By buffer. They grow as they are used.
    cells: [Vec<Option<Value>>; 4],
    touches: Vec<Touch>,
}

impl Memory {
    pub(super) fn new(scope: Scope, rank: Rank) -> Self {
        let own = |position| {
            Some(Value {
                position: position as u32,
                term: rank as Term,
                origin: START,
                finished: false,
            })
        };
        let input: Vec<_> = scope.followed(scope.positions()).map(own).collect();
        Self {
            scope,
            touches: vec![Touch::Never; input.len()],
            cells: [input, Vec::new(), Vec::new(), Vec::new()],
        }
    }

    pub(super) fn cell(&mut self, buffer: Buffer, position: usize) -> &mut Option<Value> {
        let Scope { shape, aliasing, stride, .. } = self.scope;
        let [input, output, partial, bins] = &mut self.cells;
        let (cells, index) = match (aliasing, buffer) {
            (_, Buffer::Bin(bin)) => (bins, usize::from(bin)),
            (_, Buffer::Input) | (Aliasing::All, _) | (Aliasing::InPlace, Buffer::Output) => {
                (input, position)
            }
            (_, Buffer::Output) => (output, position),
            (_, Buffer::Partial) => {
                let (bin, place) = shape.bin(position / shape.blocks, position % shape.blocks);
                (partial, bin * shape.scratch.bin_blocks + place)
            }
        };
        cells.resize(cells.len().max(index / stride + 1), None);
        &mut cells[index / stride]
    }

    pub(super) fn touch(&mut self, position: usize) -> &mut Touch {
        &mut self.touches[position / self.scope.stride]
    }
}
