//! The instruction sets, and the choice between them at run time.
//!
//! The compiler vectorises everything but the conversions of f16, so those and an entry point with
//! the right target features are all that an instruction set provides.

#![allow(unsafe_code)]

mod baseline;
#[cfg(target_arch = "aarch64")]
mod neon;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::sync::LazyLock;

use super::combine::Finish;
use super::kernel::Pass;
use super::table::Table;

/// An instruction set. A value of the type is proof that the CPU has it.
pub(super) trait Isa: Copy {
    /// `P` as a [`Kernel`](super::kernel::Kernel).
    ///
    /// # Safety
    ///
    /// That of any kernel.
    unsafe fn kernel<P: Pass>(
        a: *const u8,
        b: *const u8,
        target: *mut u8,
        mirror: *mut u8,
        count: usize,
        finish: Finish,
    );

    /// Exact, except that a NaN becomes any NaN.
    fn widen_f16<const N: usize>(self, halves: [u16; N]) -> [f32; N];

    /// Rounds the bits of f32 values, whose NaNs are canonical, to nearest even.
    fn narrow_f16<const N: usize>(self, singles: [u32; N]) -> [u16; N];

    /// Changes nothing, but may tell the compiler that a finished block belongs in vectors.
    #[inline(always)]
    fn keep_in_vectors(self, _block: &mut [u8]) {}
}

/// Implements [`Isa::kernel`], the only place that makes a value of the type.
macro_rules! entry_point {
    ($($features:literal)?) => {
        $(#[target_feature(enable = $features)])?
        unsafe fn kernel<P: $crate::reduce::kernel::Pass>(
            a: *const u8,
            b: *const u8,
            target: *mut u8,
            mirror: *mut u8,
            count: usize,
            finish: $crate::reduce::combine::Finish,
        ) {
            use $crate::reduce::kernel::{Arguments, run};
            let arguments = Arguments { a, b, target, mirror, count, finish };
            // SAFETY: the two functions have the same contract.
            unsafe { run::<P>(Self(()), arguments) }
        }
    };
}
use entry_point;

/// Converts a block of `N` lanes in registers of `W` lanes, padding a short block with zeros.
#[inline(always)]
fn by_register<A: Copy + Default, B: Copy + Default, const N: usize, const W: usize>(
    input: [A; N],
    convert: impl Fn([A; W]) -> [B; W],
) -> [B; N] {
    let lanes = const { if N < W { N } else { W } };
    let mut output = [B::default(); N];
    for index in 0..N.div_ceil(W) {
        let mut register = [A::default(); W];
        register[..lanes].copy_from_slice(&input[index * W..][..lanes]);
        output[index * W..][..lanes].copy_from_slice(&convert(register)[..lanes]);
    }
    output
}

/// The kernels of one instruction set, and whether they can run here.
pub(super) struct InstructionSet {
    #[cfg_attr(not(test), expect(dead_code, reason = "only a failing test shows it"))]
    pub(super) name: &'static str,
    pub(super) detected: fn() -> bool,
    pub(super) table: Table,
}

/// Those of this architecture, best first.
pub(super) static ALL: &[&InstructionSet] = &[
    #[cfg(target_arch = "x86_64")]
    &x86::AVX512,
    #[cfg(target_arch = "x86_64")]
    &x86::AVX2,
    #[cfg(target_arch = "aarch64")]
    &neon::NEON,
    &baseline::BASELINE,
];

/// The best one that this CPU has.
pub(super) static BEST: LazyLock<&InstructionSet> = LazyLock::new(|| {
    ALL.iter().copied().find(|set| (set.detected)()).unwrap_or(&baseline::BASELINE)
});
