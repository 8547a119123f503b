//! How values lie in memory, and how they become the type that they are combined in.

use std::marker::PhantomData;

use zerocopy::{FromBytes, IntoBytes};

use super::isa::Isa;

/// A representation in memory. Conversions take blocks, as the hardware's do.
pub(super) trait Format {
    type Stored: Copy + FromBytes + IntoBytes;
    type Value: Copy + Default;
    /// This format, but free to reorder a block's lanes, for a pass that involves no other.
    type Unordered: Format<Value = Self::Value>;

    fn decode<const N: usize>(isa: impl Isa, stored: [Self::Stored; N]) -> [Self::Value; N];
    fn encode<const N: usize>(isa: impl Isa, values: [Self::Value; N]) -> [Self::Stored; N];
}

pub(super) struct Int<T>(PhantomData<T>);
pub(super) struct Bool;
pub(super) struct F16;
pub(super) struct Bf16;
pub(super) struct Bf16Pairs;
pub(super) struct F32;
pub(super) struct F64;

/// Like `array::map`, but certain to be inlined, and so compiled for the caller's instruction set.
#[inline(always)]
pub(super) fn map<A: Copy, B: Copy + Default, const N: usize>(
    input: [A; N],
    f: impl Fn(A) -> B,
) -> [B; N] {
    let mut output = [B::default(); N];
    for lane in 0..N {
        output[lane] = f(input[lane]);
    }
    output
}

macro_rules! impl_format {
    (
        $format:ty $(where $t:ident)?, $stored:ty => $value:ty,
        unordered: $unordered:ty,
        decode: |$decode_isa:pat_param, $input:ident| $decode:expr,
        encode: |$encode_isa:pat_param, $output:ident| $encode:expr,
    ) => {
        impl$(<$t: Copy + Default + FromBytes + IntoBytes>)? Format for $format {
            type Stored = $stored;
            type Value = $value;
            type Unordered = $unordered;

            #[inline(always)]
            fn decode<const N: usize>($decode_isa: impl Isa, $input: [$stored; N]) -> [$value; N] {
                $decode
            }

            #[inline(always)]
            fn encode<const N: usize>($encode_isa: impl Isa, $output: [$value; N]) -> [$stored; N] {
                $encode
            }
        }
    };
}

impl_format! {
    Int<T> where T, T => T,
    unordered: Self,
    decode: |_, stored| stored,
    encode: |_, values| values,
}

impl_format! {
    Bool, u8 => u8,
    unordered: Self,
    decode: |_, stored| map(stored, |byte| byte.min(1)),
    encode: |_, values| values,
}

// Floats are stored as integers because the compiler may swap one floating-point NaN for another.
impl_format! {
    F64, u64 => f64,
    unordered: Self,
    decode: |_, stored| map(stored, f64::from_bits),
    encode: |_, values| map(values, |x| if x.is_nan() { 0x7ff8 << 48 } else { x.to_bits() }),
}

impl_format! {
    F32, u32 => f32,
    unordered: Self,
    decode: |_, stored| map(stored, f32::from_bits),
    encode: |_, values| map(values, |x| if x.is_nan() { 0x7fc0 << 16 } else { x.to_bits() }),
}

// The canonical NaN of f32 narrows to that of either half type.
impl_format! {
    F16, u16 => f32,
    unordered: Self,
    decode: |isa, stored| isa.widen_f16(stored),
    encode: |isa, values| isa.narrow_f16(F32::encode(isa, values)),
}

impl_format! {
    Bf16, u16 => f32,
    unordered: Bf16Pairs,
    decode: |_, stored| map(stored, |bits| f32::from_bits(u32::from(bits) << 16)),
    encode: |isa, values| map(F32::encode(isa, values), |bits| shift_to_even(bits, 16) as u16),
}

// Takes two values as one word, so that a shift and a mask replace the shuffles of widening and
// narrowing. The even lanes come first in a block, and then the odd ones.
impl_format! {
    Bf16Pairs, u16 => f32,
    unordered: Self,
    decode: |isa, stored| {
        if N % 2 == 1 {
            return Bf16::decode(isa, stored);
        }
        let mut values = [0.0; N];
        for (pair, word) in stored.as_bytes().as_chunks().0.iter().enumerate() {
            let word = u32::from_le_bytes(*word);
            values[pair] = f32::from_bits(word << 16);
            values[N / 2 + pair] = f32::from_bits(word & 0xffff_0000);
        }
        values
    },
    encode: |isa, values| {
        if N % 2 == 1 {
            return Bf16::encode(isa, values);
        }
        let rounded = map(F32::encode(isa, values), |bits| shift_to_even(bits, 16));
        let mut stored = [0; N];
        for (pair, word) in stored.as_mut_bytes().as_chunks_mut().0.iter_mut().enumerate() {
            *word = (rounded[pair] | (rounded[N / 2 + pair] << 16)).to_le_bytes();
        }
        stored
    },
}

/// Drops the low `shift` bits, rounding to nearest and ties to even. A carry out of the mantissa
/// raises the exponent, as it should, up to infinity.
#[inline(always)]
pub(super) fn shift_to_even(bits: u32, shift: u32) -> u32 {
    let below_half = (1 << (shift - 1)) - 1;
    bits.wrapping_add(below_half).wrapping_add((bits >> shift) & 1) >> shift
}
