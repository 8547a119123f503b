//! The operations, each written once for a pair of values.
//!
//! A NaN may leave here with any sign and payload, since storing makes it canonical. That makes
//! every operation but [`First`] commutative to the bit.

use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, BitXor, Mul};

use super::format::map;

/// An operation on values of type `V`.
pub(super) trait Combine<V> {
    fn apply(a: V, b: V) -> V;

    /// What happens to a block of results just before it is stored.
    #[inline(always)]
    fn finish<const N: usize>(values: [V; N], _finish: Finish) -> [V; N] {
        values
    }
}

/// The numbers that [`Divided`] and [`Scaled`] use.
#[derive(Clone, Copy, Debug)]
pub(super) struct Finish {
    pub(super) ranks: u32,
    pub(super) factor: f64,
}

impl Finish {
    pub(super) const NONE: Self = Self { ranks: 1, factor: 1.0 };
}

pub(super) struct Sum;
pub(super) struct Prod;
pub(super) struct Min;
pub(super) struct Max;
pub(super) struct And;
pub(super) struct Or;
pub(super) struct Xor;
/// Ignores its second operand, which turns a kernel into a conversion.
pub(super) struct First;
/// `C`, and then a division by the number of ranks.
pub(super) struct Divided<C>(PhantomData<C>);
/// `C` with its own finish, and then a multiplication by the factor.
pub(super) struct Scaled<C>(PhantomData<C>);

/// A type that floating-point values are combined in.
pub(super) trait Float: Copy + Default + Mul<Output = Self> {
    fn nearest(value: f64) -> Self;
}

impl<V: Float, C: Combine<V>> Combine<V> for Scaled<C> {
    #[inline(always)]
    fn apply(a: V, b: V) -> V {
        C::apply(a, b)
    }

    #[inline(always)]
    fn finish<const N: usize>(values: [V; N], finish: Finish) -> [V; N] {
        let factor = V::nearest(finish.factor);
        map(C::finish(values, finish), |value| value * factor)
    }
}

macro_rules! combine {
    ($op:ty, $value:ty $(where $v:ident: $bound:path)?, |$a:ident, $b:ident| $result:expr) => {
        impl$(<$v: $bound>)? Combine<$value> for $op {
            #[inline(always)]
            fn apply($a: $value, $b: $value) -> $value {
                $result
            }
        }
    };
}

combine!(First, V where V: Copy, |a, _b| a);
combine!(And, V where V: BitAnd<Output = V>, |a, b| a & b);
combine!(Or, V where V: BitOr<Output = V>, |a, b| a | b);
combine!(Xor, V where V: BitXor<Output = V>, |a, b| a ^ b);

macro_rules! integers {
    ($($int:ty),*) => {$(
        combine!(Sum, $int, |a, b| a.wrapping_add(b));
        combine!(Prod, $int, |a, b| a.wrapping_mul(b));
        combine!(Min, $int, |a, b| a.min(b));
        combine!(Max, $int, |a, b| a.max(b));
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);

macro_rules! floats {
    ($($float:ty),*) => {$(
        combine!(Sum, $float, |a, b| a + b);
        combine!(Prod, $float, |a, b| a * b);
        // The two selections agree unless the operands are zeros or one is a NaN. Then each picks
        // a different operand, and their union keeps the minus sign, or the NaN.
        combine!(Min, $float, |a, b| {
            let (one, other) = (if a < b { a } else { b }, if b < a { b } else { a });
            <$float>::from_bits(one.to_bits() | other.to_bits())
        });
        // Likewise, but the minus sign stays only if both have it.
        combine!(Max, $float, |a, b| {
            let (one, other) = (if a > b { a } else { b }, if b > a { b } else { a });
            let (one, other, sign) = (one.to_bits(), other.to_bits(), <$float>::to_bits(-0.0));
            <$float>::from_bits((one | other) ^ ((one ^ other) & sign))
        });

        impl Float for $float {
            #[inline(always)]
            fn nearest(value: f64) -> Self {
                value as Self
            }
        }

        impl<C: Combine<$float>> Combine<$float> for Divided<C> {
            #[inline(always)]
            fn apply(a: $float, b: $float) -> $float {
                C::apply(a, b)
            }

            #[inline(always)]
            fn finish<const N: usize>(values: [$float; N], finish: Finish) -> [$float; N] {
                let divisor = finish.ranks as $float;
                // Multiplying is faster, but gives the same bits only if the reciprocal is exact.
                if finish.ranks.is_power_of_two() {
                    let reciprocal = divisor.recip();
                    map(values, |value| value * reciprocal)
                } else {
                    map(values, |value| value / divisor)
                }
            }
        }
    )*};
}

floats!(f32, f64);
