//! Any number of sources and targets, as two-source passes over tiles that stay in the L1 cache.

#![allow(unsafe_code)]

use std::mem::MaybeUninit;
use std::ptr;

use super::reducer::{NO_MIRROR, first_two};
use super::{Form, Operand, Reducer};

const SOURCES_MAX: usize = 1024;
/// A tree of height h needs h tiles at most.
const TILES: usize = SOURCES_MAX.ilog2() as usize;
/// Long enough to pay for a kernel's call, and short enough that all the tiles fit a 32 KiB cache.
pub(super) const TILE_BYTES: usize = 2048;

#[repr(C, align(64))]
struct Tile([u8; TILE_BYTES]);

/// [`Reducer::reduce`] for any shape. Never inlined, so that other shapes don't pay for its stack.
///
/// # Safety
///
/// That of [`Reducer::reduce`], and the floating-point environment is the default one.
#[inline(never)]
pub(super) unsafe fn reduce(
    reducer: &Reducer,
    sources: &[Operand],
    targets: &[*mut u8],
    form: Form,
    count: usize,
) {
    assert!((1..=SOURCES_MAX).contains(&sources.len()) && !targets.is_empty());
    let mut tiles = MaybeUninit::<[Tile; TILES]>::uninit();
    let value_bytes = [Form::Element, Form::Partial].map(|form| reducer.dtype.bytes(form));
    let tile_count = TILE_BYTES >> value_bytes[Form::Partial as usize].trailing_zeros();
    let target_bytes = value_bytes[form as usize];

    let mut start = 0;
    while start < count {
        let span = Span { reducer, value_bytes, start, count: tile_count.min(count - start) };
        let offset = start * target_bytes;
        // SAFETY: the span lies within every buffer, and the assertion bounds the height. Only the
        // root's pass writes to a target, after every other source is read, and it may be in place.
        unsafe {
            let (a, b) = span.children(sources, tiles.as_mut_ptr().cast());
            reducer.pass(a, b, first_two(targets, offset), form, span.count);
            for target in targets.iter().skip(2) {
                ptr::copy(targets[0].add(offset), target.add(offset), span.count * target_bytes);
            }
        }
        start += span.count;
    }
}

/// The same run of values in every source, short enough that its partials fit a tile.
struct Span<'a> {
    reducer: &'a Reducer,
    /// By form.
    value_bytes: [usize; 2],
    start: usize,
    count: usize,
}

impl Span<'_> {
    /// Reduces all but the root of the tree over `sources`, and returns the root's operands.
    ///
    /// Pairing neighbours level by level builds the same tree as splitting at the greatest power
    /// of two below the length. Going depth first then needs a tile per level, not one per pair.
    ///
    /// # Safety
    ///
    /// The span is readable in every source, `tiles` has one tile for each level of the tree, and
    /// the floating-point environment is the default one.
    #[inline(always)]
    unsafe fn children(&self, sources: &[Operand], tiles: *mut Tile) -> (Operand, Option<Operand>) {
        if let [only] = sources {
            return (self.leaf(only), None);
        }
        let (left, right) = sources.split_at(1 << (sources.len() - 1).ilog2());
        // SAFETY: each side is at least a level lower, so the right can spare the first tile, which
        // holds the left's result.
        unsafe { (self.subtree(left, tiles), Some(self.subtree(right, tiles.add(1)))) }
    }

    /// The value of the tree over `sources`: a source itself, or a partial in the first tile.
    ///
    /// # Safety
    ///
    /// That of [`Self::children`].
    #[inline(always)]
    unsafe fn subtree(&self, sources: &[Operand], tiles: *mut Tile) -> Operand {
        match sources {
            [only] => self.leaf(only),
            // SAFETY: the caller's guarantees pass on.
            _ => Operand { data: unsafe { self.node(sources, tiles) }, form: Form::Partial },
        }
    }

    /// # Safety
    ///
    /// That of [`Self::children`].
    unsafe fn node(&self, sources: &[Operand], tiles: *mut Tile) -> *const u8 {
        // SAFETY: a tile holds a span of partials. If the left operand lies in the first tile, it
        // is a partial too, so the pass works in place.
        unsafe {
            let (a, b) = self.children(sources, tiles);
            let tile = tiles.cast();
            self.reducer.pass(a, b, [tile, NO_MIRROR], Form::Partial, self.count);
            tile
        }
    }

    #[inline(always)]
    fn leaf(&self, &Operand { data, form }: &Operand) -> Operand {
        Operand { data: data.wrapping_add(self.start * self.value_bytes[form as usize]), form }
    }
}
