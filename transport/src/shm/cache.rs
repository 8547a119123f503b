//! Hints that start cache lines moving between cores before they are needed.

#![allow(unsafe_code)]

use std::arch::asm;

/// What cores pass each other at a time.
pub const LINE_BYTES: usize = 64;

/// Starts to fetch the line at `address`.
#[inline(always)]
pub fn expect_read(address: *const u8) {
    // SAFETY: a prefetch has no effect that a program can see, whatever the address.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("prefetcht0 [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        #[cfg(target_arch = "aarch64")]
        asm!("prfm pldl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
    }
}

/// Starts to take these lines away from the cores that last read them.
#[inline]
pub(super) fn expect_write(start: *const u8, bytes: usize) {
    for address in (0..bytes).step_by(LINE_BYTES).map(|offset| start.wrapping_add(offset)) {
        // SAFETY: as above. The few x86-64 processors that lack this instruction ignore it.
        unsafe {
            #[cfg(target_arch = "x86_64")]
            asm!("prefetchw [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
            #[cfg(target_arch = "aarch64")]
            asm!("prfm pstl1keep, [{}]", in(reg) address, options(nostack, preserves_flags, readonly));
        }
    }
}
