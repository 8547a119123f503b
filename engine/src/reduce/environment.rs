//! Shields arithmetic from the thread's floating-point modes.
//!
//! Frameworks turn on flush-to-zero, and so does loading a library built with `-ffast-math`. Ranks
//! that differed in it would compute different bits.

#![allow(unsafe_code)]

/// While this lives, the thread rounds to nearest even, keeps subnormals and traps nothing.
///
/// The compiler takes those modes for granted, and could move arithmetic past the switch. It cannot
/// move a kernel's, which lies between a load and a store: the switch counts as touching memory.
pub(super) struct DefaultEnvironment {
    /// The caller's register, if it had to be changed.
    saved: Option<register::Bits>,
}

impl DefaultEnvironment {
    /// Reading the register is cheap and writing it is not, so the usual case only reads.
    #[inline]
    pub(super) fn enter() -> Self {
        let current = register::read();
        if current & register::MODES == register::DEFAULT {
            return Self { saved: None };
        }
        // SAFETY: these are the modes that compiled code expects.
        unsafe { register::write(register::DEFAULT) };
        Self { saved: Some(current) }
    }
}

impl Drop for DefaultEnvironment {
    #[inline]
    fn drop(&mut self) {
        if let Some(saved) = self.saved {
            // SAFETY: the register held this value, and the caller was running under it.
            unsafe { register::write(saved) };
        }
    }
}

/// MXCSR.
#[cfg(target_arch = "x86_64")]
pub(super) mod register {
    use std::arch::asm;

    pub(in crate::reduce) type Bits = u32;
    /// All but the six flags that record past exceptions.
    pub(in crate::reduce) const MODES: Bits = !0x3f;
    pub(super) const DEFAULT: Bits = 0x1f80;

    #[inline]
    pub(in crate::reduce) fn read() -> Bits {
        let mut bits = 0;
        // SAFETY: stores four bytes, to `bits`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut bits, options(nostack, preserves_flags)) };
        bits
    }

    /// # Safety
    ///
    /// No reserved bit is set, and the code that follows does not depend on other modes.
    #[inline]
    pub(in crate::reduce) unsafe fn write(bits: Bits) {
        // SAFETY: loads four bytes, from `bits`, and the caller answers for their value.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const bits, options(nostack)) };
    }
}

/// FPCR.
#[cfg(target_arch = "aarch64")]
pub(super) mod register {
    use std::arch::asm;

    pub(in crate::reduce) type Bits = u64;
    pub(in crate::reduce) const MODES: Bits = !0;
    pub(super) const DEFAULT: Bits = 0;

    #[inline]
    pub(in crate::reduce) fn read() -> Bits {
        let bits;
        // SAFETY: reads a register that user code may read.
        unsafe { asm!("mrs {}, fpcr", out(reg) bits, options(nomem, nostack, preserves_flags)) };
        bits
    }

    /// # Safety
    ///
    /// No reserved bit is set, and the code that follows does not depend on other modes.
    #[inline]
    pub(in crate::reduce) unsafe fn write(bits: Bits) {
        // SAFETY: writes a register that user code may write, and the caller answers for the value.
        unsafe { asm!("msr fpcr, {}", in(reg) bits, options(nostack)) };
    }
}
