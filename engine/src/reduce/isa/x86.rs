//! AVX-512 and AVX2.

use std::arch::x86_64::*;

use zerocopy::transmute;

use super::{InstructionSet, Isa, by_register, entry_point};
use crate::reduce::table::Table;

pub(super) static AVX512: InstructionSet = InstructionSet {
    name: "avx512",
    detected: || {
        (AVX2.detected)()
            && is_x86_feature_detected!("avx512f")
            && is_x86_feature_detected!("avx512bw")
            && is_x86_feature_detected!("avx512dq")
            && is_x86_feature_detected!("avx512vl")
    },
    table: Table::of::<Avx512>(),
};

pub(super) static AVX2: InstructionSet = InstructionSet {
    name: "avx2",
    detected: || is_x86_feature_detected!("avx2") && is_x86_feature_detected!("f16c"),
    table: Table::of::<Avx2>(),
};

const TO_NEAREST_EVEN: i32 = _MM_FROUND_TO_NEAREST_INT;

#[derive(Clone, Copy)]
struct Avx512(());

impl Isa for Avx512 {
    entry_point!("avx512f,avx512bw,avx512dq,avx512vl");

    #[inline(always)]
    fn widen_f16<const N: usize>(self, halves: [u16; N]) -> [f32; N] {
        by_register::<_, _, N, 16>(
            halves,
            #[inline(always)]
            |halves| {
                // SAFETY: `self` proves that the CPU has AVX-512F.
                let singles = unsafe { _mm512_cvtph_ps(transmute!(halves)) };
                transmute!(singles)
            },
        )
    }

    #[inline(always)]
    fn narrow_f16<const N: usize>(self, singles: [u32; N]) -> [u16; N] {
        by_register::<_, _, N, 16>(
            singles,
            #[inline(always)]
            |singles| {
                // SAFETY: `self` proves that the CPU has AVX-512F.
                let halves = unsafe { _mm512_cvtps_ph::<TO_NEAREST_EVEN>(transmute!(singles)) };
                transmute!(halves)
            },
        )
    }
}

#[derive(Clone, Copy)]
struct Avx2(());

impl Isa for Avx2 {
    entry_point!("avx2,f16c");

    #[inline(always)]
    fn widen_f16<const N: usize>(self, halves: [u16; N]) -> [f32; N] {
        by_register::<_, _, N, 8>(
            halves,
            #[inline(always)]
            |halves| {
                // SAFETY: `self` proves that the CPU has F16C.
                let singles = unsafe { _mm256_cvtph_ps(transmute!(halves)) };
                transmute!(singles)
            },
        )
    }

    #[inline(always)]
    fn narrow_f16<const N: usize>(self, singles: [u32; N]) -> [u16; N] {
        by_register::<_, _, N, 8>(
            singles,
            #[inline(always)]
            |singles| {
                // SAFETY: `self` proves that the CPU has F16C.
                let halves = unsafe { _mm256_cvtps_ph::<TO_NEAREST_EVEN>(transmute!(singles)) };
                transmute!(halves)
            },
        )
    }
}
