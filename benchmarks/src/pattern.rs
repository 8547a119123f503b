//! Fills buffers with known values, and counts the wrong ones, at the speed of a copy.

use std::iter;
use std::ops::Range;

use ringfold::bf16;

use crate::values::{Place, Value};
use crate::workload::Reduction;

/// Prime, so that no chunk or block that lands in the wrong place lines up with it.
const PERIOD: usize = 65_521;
/// With more, the inputs of a [`Pattern::narrow_sum`] would have no digit left.
pub(crate) const NARROW_RANKS_MAX: usize = 1 << (bf16::MANTISSA_DIGITS - 1);

/// An endless sequence of values, which a buffer can take up at any `phase`.
pub(crate) struct Pattern<T>(Vec<T>);

impl<T: Value> Pattern<T> {
    /// What `rank` passes in.
    pub(crate) fn input(reduction: Reduction, ranks: usize, rank: usize) -> Self {
        Self((0..PERIOD).map(|index| T::input(reduction, Place { ranks, rank, index })).collect())
    }

    /// What an allreduce of those inputs must give.
    pub(crate) fn reduced(reduction: Reduction, ranks: usize) -> Self {
        let input = |rank, index| T::input(reduction, Place { ranks, rank, index });
        let reduced = |index| T::reduce(reduction, (0..ranks).map(|rank| input(rank, index)));
        Self((0..PERIOD).map(reduced).collect())
    }

    pub(crate) fn fill(&self, phase: usize, buffer: &mut [T]) {
        for (start, values) in self.pieces(phase, buffer.len()) {
            buffer[start..][..values.len()].copy_from_slice(values);
        }
    }

    pub(crate) fn count_wrong(&self, phase: usize, buffer: &[T]) -> u64 {
        let wrong = self.pieces(phase, buffer.len()).map(|(start, values)| {
            iter::zip(&buffer[start..], values).filter(|(got, due)| got != due).count() as u64
        });
        wrong.sum()
    }

    /// The first `count` values from `phase` on, as slices and where each starts.
    fn pieces(&self, phase: usize, count: usize) -> impl Iterator<Item = (usize, &[T])> {
        let mut next = 0;
        iter::from_fn(move || {
            let (start, rest) = (next, &self.0[(phase + next) % PERIOD..]);
            let piece = &rest[..rest.len().min(count - start)];
            next += piece.len();
            (start < count).then_some((start, piece))
        })
    }
}

impl Pattern<f32> {
    /// The sum over `holders` of inputs so short that 16-bit types hold every partial sum exactly.
    pub(crate) fn narrow_sum(ranks: usize, holders: Range<usize>) -> Self {
        let digits = bf16::MANTISSA_DIGITS;
        let input = |rank, index| Place { ranks, rank, index }.real(Reduction::Sum, digits, digits);
        let sum = |index| holders.clone().map(|rank| input(rank, index)).sum::<f64>() as f32;
        Self((0..PERIOD).map(sum).collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COUNT: usize = 2 * PERIOD + 100;

    fn filled<T: Value>(pattern: &Pattern<T>, phase: usize) -> Vec<T> {
        let mut buffer = vec![T::default(); COUNT];
        pattern.fill(phase, &mut buffer);
        buffer
    }

    #[test]
    fn each_wrong_element_is_counted() {
        let [a, b] = [0, 1].map(|rank| filled(&Pattern::<f32>::input(Reduction::Sum, 2, rank), 7));
        let mut sum: Vec<_> = iter::zip(a, b).map(|(a, b)| a + b).collect();
        let expected = Pattern::reduced(Reduction::Sum, 2);
        assert_eq!(expected.count_wrong(7, &sum), 0);

        sum[0] = sum[0].next_up();
        sum[PERIOD - 7] = f32::NAN;
        sum[COUNT - 1] += 1.0;
        assert_eq!(expected.count_wrong(7, &sum), 3);
    }

    #[test]
    fn a_stale_or_unreduced_buffer_is_wrong_nearly_everywhere() {
        let expected = Pattern::<i32>::reduced(Reduction::Sum, 3);
        let unreduced = filled(&Pattern::input(Reduction::Sum, 3, 0), 1);
        for buffer in [filled(&expected, 0), unreduced] {
            assert!(expected.count_wrong(1, &buffer) > COUNT as u64 - 10);
        }
    }

    #[test]
    fn narrow_sums_vary_and_lose_nothing_in_16_bits() {
        for (ranks, holders) in [(2, 0..2), (5, 1..4), (NARROW_RANKS_MAX, 0..NARROW_RANKS_MAX)] {
            let sum = Pattern::narrow_sum(ranks, holders);
            assert!(sum.0.iter().all(|&it| bf16::from_f32(it).to_f32() == it));
            assert!(sum.0.iter().all(|&it| ringfold::f16::from_f32(it).to_f32() == it));
            assert!(sum.count_wrong(1, &filled(&sum, 0)) > COUNT as u64 * 9 / 10);
        }
    }

    #[test]
    fn results_still_vary_when_ranks_are_many() {
        for reduction in [Reduction::And, Reduction::Or, Reduction::Prod] {
            let expected = Pattern::<u8>::reduced(reduction, 100);
            assert!(expected.count_wrong(1, &filled(&expected, 0)) > COUNT as u64 * 9 / 10);
        }
    }
}
