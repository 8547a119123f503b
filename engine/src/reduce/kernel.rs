//! The one loop: load two blocks, combine them, and store the result once or twice.

#![allow(unsafe_code)]

use std::arch::asm;
use std::marker::PhantomData;

use zerocopy::IntoBytes;

use super::combine::Combine;
use super::format::Format;
use super::isa::Isa;

/// A [`Pass`] compiled for one instruction set. Its arguments all travel in registers.
///
/// # Safety
///
/// The CPU has that instruction set, and the floating-point environment is the default one. Each
/// pointer is valid for `count` values of its format, at any alignment, except that `mirror` may
/// be null. A target either is disjoint from another buffer, or has the same address and format.
pub(super) type Kernel = unsafe fn(
    a: *const u8,
    b: *const u8,
    target: *mut u8,
    mirror: *mut u8,
    count: usize,
    ranks: u32,
);

/// The arguments of a [`Kernel`].
#[derive(Clone, Copy)]
pub(super) struct Arguments {
    pub(super) a: *const u8,
    pub(super) b: *const u8,
    pub(super) target: *mut u8,
    pub(super) mirror: *mut u8,
    pub(super) count: usize,
    pub(super) ranks: u32,
}

/// The body of a kernel, inlined into an entry point of each instruction set.
pub(super) trait Pass {
    /// # Safety
    ///
    /// That of [`Kernel`].
    unsafe fn run(isa: impl Isa, arguments: Arguments);
}

/// Combines formats `A` and `B` with `C` into format `T`.
pub(super) struct Fused<C, A, B, T>(PhantomData<(C, A, B, T)>);

impl<C, A, B, T> Pass for Fused<C, A, B, T>
where
    C: Combine<T::Value>,
    A: Format<Value = T::Value>,
    B: Format<Value = T::Value>,
    T: Format,
{
    #[inline(always)]
    unsafe fn run(isa: impl Isa, arguments: Arguments) {
        // SAFETY: the caller's guarantees pass on, and each call starts where the last one stopped.
        unsafe {
            // A block is a cache line of the target, which is also one register of AVX-512.
            let done = match const { size_of::<T::Stored>() } {
                1 => Self::blocks::<64>(isa, arguments, 0),
                2 => Self::blocks::<32>(isa, arguments, 0),
                4 => Self::blocks::<16>(isa, arguments, 0),
                _ => Self::blocks::<8>(isa, arguments, 0),
            };
            // The usual way to end, with a last block that overlaps, would be wrong in place.
            let done = Self::blocks::<4>(isa, arguments, done);
            Self::blocks::<1>(isa, arguments, done);
        }
    }
}

impl<C, A, B, T> Fused<C, A, B, T>
where
    C: Combine<T::Value>,
    A: Format<Value = T::Value>,
    B: Format<Value = T::Value>,
    T: Format,
{
    /// Handles every whole block of `N` values from `index` on, and returns where it stopped.
    ///
    /// Both blocks are loaded before anything is stored. The compiler can therefore make vectors
    /// of them with no test for aliasing, which an in-place call would fail.
    ///
    /// # Safety
    ///
    /// That of [`Kernel`], and `index <= count`.
    #[inline(always)]
    unsafe fn blocks<const N: usize>(
        isa: impl Isa,
        arguments: Arguments,
        mut index: usize,
    ) -> usize {
        let Arguments { a, b, target, mirror, count, ranks } = arguments;
        while count.wrapping_sub(index) >= N {
            // SAFETY: the block ends within `count`, and all bit patterns are `Stored` values.
            let (a, b) = unsafe { (load::<_, N>(a, index), load::<_, N>(b, index)) };
            let (mut values, others) = (A::decode(isa, a), B::decode(isa, b));
            for lane in 0..N {
                values[lane] = C::apply(values[lane], others[lane]);
            }
            let mut result = T::encode(isa, C::finish(values, ranks));
            isa.keep_in_vectors(result.as_mut_bytes());
            // SAFETY: the block ends within `count`, and overwrites no source value still unread.
            unsafe {
                store(target, index, result);
                if !mirror.is_null() {
                    store(mirror, index, result);
                }
            }
            index = index.wrapping_add(N);
            // Stops the compiler from vectorising across blocks too, with shuffles and alias tests.
            // SAFETY: there is no instruction.
            unsafe { asm!("", options(nomem, nostack, preserves_flags)) };
        }
        index
    }
}

/// # Safety
///
/// `base` is readable for `index + N` values.
#[inline(always)]
unsafe fn load<S, const N: usize>(base: *const u8, index: usize) -> [S; N] {
    // SAFETY: in bounds by the caller's word, and the read needs no alignment.
    unsafe { base.cast::<S>().add(index).cast::<[S; N]>().read_unaligned() }
}

/// # Safety
///
/// `base` is writable for `index + N` values.
#[inline(always)]
unsafe fn store<S, const N: usize>(base: *mut u8, index: usize, block: [S; N]) {
    // SAFETY: in bounds by the caller's word, and the write needs no alignment.
    unsafe { base.cast::<S>().add(index).cast::<[S; N]>().write_unaligned(block) }
}
