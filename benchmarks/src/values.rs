//! Inputs whose reduction is exact in any order, and that reduction, computed without ringfold.

use ringfold::{Element, bf16, f16};

use crate::workload::Reduction::{self, *};

/// One rank's contribution to one element.
#[derive(Clone, Copy)]
pub(crate) struct Place {
    pub(crate) ranks: usize,
    pub(crate) rank: usize,
    pub(crate) index: usize,
}

pub(crate) trait Value: Element + Default + PartialEq {
    fn input(reduction: Reduction, place: Place) -> Self;
    fn reduce(reduction: Reduction, inputs: impl ExactSizeIterator<Item = Self>) -> Self;
}

impl Place {
    /// Bits that differ with the rank and the element.
    fn own(self) -> u64 {
        mix((self.rank as u64 + 1) << 32 | self.index as u64)
    }

    /// Bits that differ with the element only.
    fn common(self) -> u64 {
        mix(self.index as u64)
    }

    /// Over many ranks, plain noise would and to 0, or to all ones, and multiply to 0.
    fn bits(self, reduction: Reduction) -> u64 {
        match reduction {
            And => self.own() | self.common(),
            Or => self.own() & self.common(),
            Prod => self.own() | 1,
            _ => self.own(),
        }
    }

    /// A number of at most `digits` bits, for partial results that hold `partial_digits`.
    pub(crate) fn real(self, reduction: Reduction, digits: u32, partial_digits: u32) -> f64 {
        let own = self.own();
        let sign = if own & 1 == 0 { 1.0 } else { -1.0 };
        if reduction == Prod && self.common() as usize % self.ranks != self.rank {
            // One factor has digits. The rest are powers of two, too few to overflow an f16.
            return sign * if self.rank < 8 && own & 2 == 0 { 2.0 } else { 1.0 };
        }
        let digits = digits.min(partial_digits - self.ranks.next_power_of_two().ilog2());
        sign * (own >> (64 - digits)) as f64 / (1u64 << digits) as f64
    }
}

/// The output function of SplitMix64.
fn mix(seed: u64) -> u64 {
    let bits = seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ bits >> 31
}

macro_rules! floats {
    ($($type:ty, summed as $partial:ty, $round:expr;)*) => {$(
        impl Value for $type {
            fn input(reduction: Reduction, place: Place) -> Self {
                $round(place.real(reduction, Self::MANTISSA_DIGITS, <$partial>::MANTISSA_DIGITS))
            }

            fn reduce(reduction: Reduction, inputs: impl ExactSizeIterator<Item = Self>) -> Self {
                let ranks = inputs.len() as f64;
                let inputs = inputs.map(f64::from);
                $round(match reduction {
                    Sum => inputs.sum(),
                    Avg => inputs.sum::<f64>() / ranks,
                    Prod => inputs.product(),
                    Min => inputs.fold(f64::INFINITY, f64::min),
                    Max => inputs.fold(f64::NEG_INFINITY, f64::max),
                    And | Or | Xor => unreachable!("the workload was validated"),
                })
            }
        }
    )*};
}

floats! {
    f16, summed as f32, |exact: f64| f16::from_f32(exact as f32);
    bf16, summed as f32, |exact: f64| bf16::from_f32(exact as f32);
    f32, summed as f32, |exact: f64| exact as f32;
    f64, summed as f64, |exact: f64| exact;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Value for $type {
            fn input(reduction: Reduction, place: Place) -> Self {
                place.bits(reduction) as Self
            }

            fn reduce(reduction: Reduction, inputs: impl ExactSizeIterator<Item = Self>) -> Self {
                let combine = |a: Self, b: Self| match reduction {
                    Sum => a.wrapping_add(b),
                    Prod => a.wrapping_mul(b),
                    Min => a.min(b),
                    Max => a.max(b),
                    And => a & b,
                    Or => a | b,
                    Xor => a ^ b,
                    Avg => unreachable!("the workload was validated"),
                };
                inputs.reduce(combine).unwrap_or_default()
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);

impl Value for bool {
    fn input(reduction: Reduction, place: Place) -> Self {
        let bitwise = match reduction {
            Min => And,
            Max => Or,
            other => other,
        };
        place.bits(bitwise) & 1 == 1
    }

    fn reduce(reduction: Reduction, inputs: impl ExactSizeIterator<Item = Self>) -> Self {
        u8::reduce(reduction, inputs.map(u8::from)) == 1
    }
}
