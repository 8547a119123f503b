//! NEON. The intrinsics for f16 are newer than our oldest compiler, hence the assembly.

use std::arch::aarch64::{float32x4_t, uint16x4_t, uint32x4_t};
use std::arch::{asm, is_aarch64_feature_detected};

use zerocopy::transmute;

use super::{InstructionSet, Isa, by_register, entry_point};
use crate::reduce::table::Table;

pub(super) static NEON: InstructionSet = InstructionSet {
    name: "neon",
    detected: || is_aarch64_feature_detected!("neon"),
    table: Table::of::<Neon>(),
};

#[derive(Clone, Copy)]
struct Neon(());

impl Isa for Neon {
    entry_point!("neon");

    #[inline(always)]
    fn widen_f16<const N: usize>(self, halves: [u16; N]) -> [f32; N] {
        by_register(halves, widen)
    }

    #[inline(always)]
    fn narrow_f16<const N: usize>(self, singles: [u32; N]) -> [u16; N] {
        by_register(singles, narrow)
    }

    /// Left alone, the compiler judges a block that is stored twice to be cheaper as scalars, and
    /// sums of f32, f64 and u64 lose their vectors.
    #[inline(always)]
    fn keep_in_vectors(self, block: &mut [u8]) {
        for bytes in block.as_chunks_mut::<16>().0 {
            let mut vector: uint32x4_t = transmute!(*bytes);
            // SAFETY: there is no instruction.
            unsafe { asm!("/* {:v} */", inout(vreg) vector, options(pure, nomem, nostack)) };
            *bytes = transmute!(vector);
        }
    }
}

#[inline(always)]
fn widen(halves: [u16; 4]) -> [f32; 4] {
    let halves: uint16x4_t = transmute!(halves);
    let singles: float32x4_t;
    // SAFETY: Linux on aarch64 requires this instruction, and it touches only registers.
    unsafe {
        asm!(
            "fcvtl {:v}.4s, {:v}.4h",
            lateout(vreg) singles,
            in(vreg) halves,
            options(pure, nomem, nostack),
        );
    }
    transmute!(singles)
}

#[inline(always)]
fn narrow(singles: [u32; 4]) -> [u16; 4] {
    let singles: uint32x4_t = transmute!(singles);
    let halves: uint16x4_t;
    // SAFETY: Linux on aarch64 requires this instruction, and it touches only registers.
    unsafe {
        asm!(
            "fcvtn {:v}.4h, {:v}.4s",
            lateout(vreg) halves,
            in(vreg) singles,
            options(pure, nomem, nostack),
        );
    }
    transmute!(halves)
}
