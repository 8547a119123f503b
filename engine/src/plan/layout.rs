//! How a call's elements are cut into chunks and blocks.

use std::ops::Range;

use ringfold_transport::MESSAGE_BYTES_MAX;

use super::{Shape, Topology};
use crate::reduce::{DType, Form};

/// The room for partials that are wider than their elements, and so cannot use the output.
pub(crate) const SCRATCH_BYTES: usize = 3 << 19;

const CACHE_LINE_BYTES: usize = 64;

/// The longest block that a plan can use on a topology, in bytes of the widest form that it holds.
#[derive(Clone, Copy)]
pub struct BlockLimit {
    bytes: usize,
    /// The same, when the plan's bins must fit in the scratch.
    scratch_bytes: usize,
}

impl BlockLimit {
    /// The same on every rank.
    pub fn new(shape: &Shape, topology: &Topology) -> Self {
        let local = topology.slot_bytes().and_then(|bytes| bytes.checked_div(shape.local_span));
        let wire =
            MESSAGE_BYTES_MAX.checked_div(shape.wire_span).filter(|_| topology.hosts().len() > 1);
        let bytes = local.into_iter().chain(wire).fold(shape.block_bytes, usize::min);
        let whole_lines = |bytes: usize| {
            if bytes < CACHE_LINE_BYTES { bytes } else { bytes - bytes % CACHE_LINE_BYTES }
        };
        let scratch_bytes =
            bytes.min(SCRATCH_BYTES / (shape.scratch.bins * shape.scratch.bin_blocks));
        Self { bytes: whole_lines(bytes), scratch_bytes: whole_lines(scratch_bytes) }
    }

    /// For a plan that keeps no partials.
    #[inline]
    pub(crate) fn bytes(self) -> usize {
        self.bytes
    }

    pub(super) fn is_useful(self) -> bool {
        self.bytes >= CACHE_LINE_BYTES
    }
}

/// All chunks are full but the last, whose blocks are shorter. Some of those may be empty.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// At least one, so that calls with no elements are still compared.
    pub chunks: usize,
    /// The elements in a full chunk.
    pub chunk_elements: usize,
    uses_scratch: bool,
    count: usize,
    block_elements: usize,
    last_block_elements: usize,
}

impl Layout {
    /// For a call of `count` elements.
    #[inline]
    pub fn new(shape: &Shape, limit: BlockLimit, dtype: DType, count: usize) -> Self {
        let (narrow, wide) = (dtype.bytes(Form::Element), dtype.bytes(Form::Partial));
        let uses_scratch = shape.partials && wide > narrow;
        let block_elements = if uses_scratch {
            limit.scratch_bytes >> wide.ilog2()
        } else {
            limit.bytes >> narrow.ilog2()
        };
        let chunk_elements = block_elements * shape.blocks;
        // The tests spare a small call its divisions.
        let chunks = if count <= chunk_elements { 1 } else { count.div_ceil(chunk_elements) };
        let rest = count - (chunks - 1) * chunk_elements;
        let last_block_elements = match shape.blocks {
            1 => rest,
            blocks => rest
                .div_ceil(blocks)
                .next_multiple_of(CACHE_LINE_BYTES >> narrow.ilog2())
                .min(block_elements),
        };
        Self { chunks, chunk_elements, uses_scratch, count, block_elements, last_block_elements }
    }

    /// For a call whose longest part has `count` elements. A slice has the same length in every
    /// chunk, since ranks may disagree on which is the last.
    pub(crate) fn of_parts(shape: &Shape, limit: BlockLimit, dtype: DType, count: usize) -> Self {
        let full = Self::new(shape, limit, dtype, 0);
        let chunks = count.div_ceil(full.block_elements * shape.cut.strands()).max(1);
        Self { chunks, ..full }
    }

    /// The elements of a part of `count` that are in one of its slices.
    #[inline]
    pub(super) fn slice(&self, slice: usize, count: usize) -> Range<usize> {
        let edge = |index: usize| (index * self.block_elements).min(count);
        edge(slice)..edge(slice + 1)
    }

    /// The elements in some blocks of a chunk.
    #[inline]
    pub(crate) fn elements(&self, chunk: usize, blocks: &Range<usize>) -> Range<usize> {
        let block = self.block_elements(chunk);
        let edge = |index: usize| (chunk * self.chunk_elements + index * block).min(self.count);
        edge(blocks.start)..edge(blocks.end)
    }

    /// Where a block's partials start in the scratch, in elements, if they are kept there.
    #[inline]
    pub(crate) fn scratch_start(&self, shape: &Shape, chunk: usize, block: usize) -> Option<usize> {
        self.uses_scratch.then(|| {
            let (bin, place) = shape.bin(chunk, block);
            bin * shape.scratch.bin_blocks * self.block_elements
                + place * self.block_elements(chunk)
        })
    }

    /// Where a [`Buffer::Bin`](super::Buffer::Bin) starts in the scratch, in elements.
    #[inline]
    pub(crate) fn bin_start(&self, bin: u16) -> usize {
        usize::from(bin) * self.block_elements
    }

    #[inline]
    fn block_elements(&self, chunk: usize) -> usize {
        if chunk + 1 == self.chunks { self.last_block_elements } else { self.block_elements }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::plan::{Algorithm, Planner};

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn blocks_tile_the_buffer_and_fit_the_links(
            algorithm in prop::sample::select(Algorithm::ALLREDUCE),
            dtype in prop::sample::select(&DType::ALL[..]),
            size in prop_oneof![2..20usize, 2..=crate::RANKS_MAX],
            per_host in prop_oneof![1..9usize, 1..=1024usize],
            reproducible: bool,
            count in prop_oneof![0..300usize, 0..5_000_000usize],
        ) {
            let topology = Topology::new((0..size).map(|rank| rank / per_host));
            let planner = Planner::new(&topology, reproducible);
            prop_assume!(planner.fits(algorithm));
            let shape = planner.plan(algorithm, 0, 0).shape;
            let layout = Layout::new(&shape, BlockLimit::new(&shape, &topology), dtype, count);
            let width = dtype.bytes(if shape.partials { Form::Partial } else { Form::Element });
            let mut next = 0;
            for (chunk, block) in (0..layout.chunks).flat_map(|chunk| (0..shape.blocks).map(move |block| (chunk, block))) {
                let elements = layout.elements(chunk, &(block..block + 1));
                prop_assert_eq!(elements.start, next);
                prop_assert!(layout.scratch_start(&shape, chunk, block).is_none_or(|start| (start + elements.len()) * width <= SCRATCH_BYTES));
                prop_assert!(topology.slot_bytes().is_none_or(|slot| elements.len() * width * shape.local_span <= slot));
                prop_assert!(topology.hosts().len() == 1 || elements.len() * width * shape.wire_span <= MESSAGE_BYTES_MAX);
                next = elements.end;
            }
            prop_assert_eq!(next, count);
        }
    }
}
