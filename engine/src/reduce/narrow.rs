//! f32 values that travel between hosts in 16 bits.

#![allow(unsafe_code)]

use super::combine::Finish;
use super::environment::DefaultEnvironment;
use super::isa;
use super::kernel::Kernel;
use super::reducer::NO_MIRROR;
use super::table::Conversions;

/// A 16-bit format for f32 values.
///
/// Rounding is to nearest even, overflows to infinity, and makes every NaN the quiet positive one
/// with no payload. The thread's floating-point modes have no effect and are kept.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrow {
    /// The range of f32, with 8 significant bits.
    Bf16,
    /// Up to 65504, with 11 significant bits.
    F16,
}

impl Narrow {
    /// Rounds `values` into `target`, and overwrites them with what [`Self::decode`] will give, so
    /// that the sender keeps the same bits as the receiver.
    ///
    /// # Safety
    ///
    /// `count` f32 can be read and written at `values`, and as many 16-bit values written at
    /// `target`, at any alignment. The two are disjoint, and nothing else writes to them meanwhile.
    #[inline]
    pub unsafe fn encode(self, values: *mut u8, target: *mut u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { convert(self.kernels().round, values, [values, target], count) }
    }

    /// Widens `source` into `values`, exactly.
    ///
    /// # Safety
    ///
    /// `count` 16-bit values can be read at `source`, and as many f32 written at `values`, at any
    /// alignment. The two are disjoint, and nothing else writes to them meanwhile.
    #[inline]
    pub unsafe fn decode(self, source: *const u8, values: *mut u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { convert(self.kernels().widen, source, [values, NO_MIRROR], count) }
    }

    /// Changes `values` as [`Self::encode`] does.
    ///
    /// # Safety
    ///
    /// `count` f32 can be read and written at `values`, at any alignment, and nothing else writes
    /// to them meanwhile.
    #[inline]
    pub unsafe fn round(self, values: *mut u8, count: usize) {
        // SAFETY: the caller's promise.
        unsafe { convert(self.kernels().round, values, [values, NO_MIRROR], count) }
    }

    #[inline]
    fn kernels(self) -> Conversions {
        isa::BEST.table.conversions(self)
    }
}

/// # Safety
///
/// That of [`Kernel`], in any floating-point environment.
#[inline]
pub(super) unsafe fn convert(
    kernel: Kernel,
    source: *const u8,
    [target, mirror]: [*mut u8; 2],
    count: usize,
) {
    let _environment = DefaultEnvironment::enter();
    // SAFETY: the environment is the default one, and the caller answers for the rest.
    unsafe { kernel(source, source, target, mirror, count, Finish::NONE) }
}
