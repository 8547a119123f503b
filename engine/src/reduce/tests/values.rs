//! Seeded inputs that favour the values where arithmetic goes wrong.

use super::oracle::{float_bits, is_float};
use crate::reduce::{DType, Form};

/// SplitMix64.
pub(super) struct Random(pub(super) u64);

impl Random {
    pub(super) fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ (z >> 31)
    }

    pub(super) fn below(&mut self, bound: usize) -> usize {
        self.bits() as usize % bound
    }

    pub(super) fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// One of `sources` values to be combined. The more there are, the rarer the special ones,
    /// lest every result be a NaN or a zero, which would hide the order.
    pub(super) fn value(&mut self, dtype: DType, sources: usize) -> u64 {
        let mask = u64::MAX >> (64 - 8 * dtype.bytes(Form::Element));
        mask & match self.below(3 * sources) {
            0 => self.bits(),
            1 | 2 => self.pick(&edges(dtype)) | self.pick(&[0, mask ^ (mask >> 1)]),
            _ if is_float(dtype) => {
                let magnitude = 0.5 + 1.1 * (self.bits() as f64 / u64::MAX as f64);
                float_bits(dtype, magnitude * self.pick(&[-1.0, 1.0]))
            }
            _ => self.bits() | 1,
        }
    }
}

/// The bits of the special values whose top bit is clear.
pub(super) fn edges(dtype: DType) -> [u64; 10] {
    let highest = u64::MAX >> (65 - 8 * dtype.bytes(Form::Element));
    if !is_float(dtype) {
        return [0, 0, 0, 0, 1, 2, 3, highest / 2, highest - 1, highest];
    }
    let (one, infinity) = (float_bits(dtype, 1.0), float_bits(dtype, f64::INFINITY));
    let normal_min = 1 << infinity.trailing_zeros();
    let (signalling, quiet) = (infinity + 1, infinity + normal_min / 2 + 5);
    [0, 1, normal_min - 1, normal_min, one, infinity - 1, infinity, signalling, quiet, highest]
}
