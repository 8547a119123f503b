//! What every CPU of the architecture has, with f16 converted in software.
//!
//! The conversions compute every case and then select one, so that they vectorise.

use std::hint::select_unpredictable as select;

use super::{InstructionSet, Isa, entry_point};
use crate::reduce::format::{map, shift_to_even};
use crate::reduce::table::Table;

pub(super) static BASELINE: InstructionSet =
    InstructionSet { name: "baseline", detected: || true, table: Table::of::<Baseline>() };

#[derive(Clone, Copy)]
struct Baseline(());

impl Isa for Baseline {
    entry_point!();

    #[inline(always)]
    fn widen_f16<const N: usize>(self, halves: [u16; N]) -> [f32; N] {
        map(halves, widen)
    }

    #[inline(always)]
    fn narrow_f16<const N: usize>(self, singles: [u32; N]) -> [u16; N] {
        map(singles, narrow)
    }
}

/// How many more bits of mantissa f32 has than f16.
const EXTRA_BITS: u32 = 13;
/// The difference between the two exponent biases, in place in an f32.
const REBIAS: u32 = (127 - 15) << 23;
/// The last bit of this f32 is worth 2^-24, like that of a subnormal f16. Adding it to one leaves
/// the f16's bits, correctly rounded, in the mantissa.
const SUBNORMAL_ANCHOR: f32 = 0.5;
const F16_NORMAL_MIN: u32 = 0x0400;
const F16_INFINITY: u32 = 0x7c00;
const F16_NAN: u32 = 0x7e00;

#[inline(always)]
fn widen(half: u16) -> f32 {
    let (sign, magnitude) = (u32::from(half) & 0x8000, u32::from(half) & 0x7fff);
    let subnormal = f32::from_bits(SUBNORMAL_ANCHOR.to_bits() | magnitude) - SUBNORMAL_ANCHOR;
    // Rebiasing twice takes the highest exponent of f16 to the highest of f32.
    let rebias = select(magnitude >= F16_INFINITY, 2 * REBIAS, REBIAS);
    let normal = (magnitude << EXTRA_BITS).wrapping_add(rebias);
    f32::from_bits((sign << 16) | select(magnitude < F16_NORMAL_MIN, subnormal.to_bits(), normal))
}

#[inline(always)]
fn narrow(single: u32) -> u16 {
    let (sign, magnitude) = (single & 0x8000_0000, single & 0x7fff_ffff);
    let subnormal = (f32::from_bits(magnitude) + SUBNORMAL_ANCHOR).to_bits() & 0xffff;
    let normal = shift_to_even(magnitude.wrapping_sub(REBIAS), EXTRA_BITS).min(F16_INFINITY);
    let number = select(magnitude < (F16_NORMAL_MIN << EXTRA_BITS) + REBIAS, subnormal, normal);
    ((sign >> 16) | select(magnitude > f32::INFINITY.to_bits(), F16_NAN, number)) as u16
}
