//! The one loop: load two blocks, combine them, and store the result once or twice.

#![allow(unsafe_code)]

use std::arch::asm;
use std::marker::PhantomData;

use ringfold_transport::shm::cache::{LINE_BYTES, expect_read};
use zerocopy::IntoBytes;

use super::combine::{Combine, Finish};
use super::format::{F32, Format};
use super::isa::Isa;

/// How far ahead the sources are fetched. Between distant cores of a Zen 3, 1 and 2 KiB both saved a
/// tenth of a large allreduce, and 256 bytes nothing.
const AHEAD_BYTES: usize = 1536;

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
    finish: Finish,
);

/// The arguments of a [`Kernel`].
#[derive(Clone, Copy)]
pub(super) struct Arguments {
    pub(super) a: *const u8,
    pub(super) b: *const u8,
    pub(super) target: *mut u8,
    pub(super) mirror: *mut u8,
    pub(super) count: usize,
    pub(super) finish: Finish,
}

/// What a kernel does to each block, inlined into an entry point of each instruction set.
pub(super) trait Pass {
    /// The size of one value of the target.
    const TARGET_BYTES: usize;
    /// The same for `a` and `b`.
    const SOURCE_BYTES: [usize; 2];

    /// Handles the `N` values at `index`.
    ///
    /// All is loaded before anything is stored. The compiler can therefore make vectors of a block
    /// with no test for aliasing, which an in-place call would fail.
    ///
    /// # Safety
    ///
    /// That of [`Kernel`], and `index + N <= count`.
    unsafe fn block<const N: usize>(isa: impl Isa, arguments: Arguments, index: usize);
}

/// The body of a kernel.
///
/// # Safety
///
/// That of [`Kernel`].
#[inline(always)]
pub(super) unsafe fn run<P: Pass>(isa: impl Isa, arguments: Arguments) {
    // SAFETY: the caller's guarantees pass on, and each call starts where the last one stopped.
    unsafe {
        // A block is a cache line of the target, which is also one register of AVX-512.
        let done = match P::TARGET_BYTES {
            1 => blocks::<P, 64>(isa, arguments, 0),
            2 => blocks::<P, 32>(isa, arguments, 0),
            4 => blocks::<P, 16>(isa, arguments, 0),
            _ => blocks::<P, 8>(isa, arguments, 0),
        };
        // The usual way to end, with a last block that overlaps, would be wrong in place.
        let done = blocks::<P, 4>(isa, arguments, done);
        blocks::<P, 1>(isa, arguments, done);
    }
}

/// Handles every whole block of `N` values from `index` on, and returns where it stopped.
///
/// # Safety
///
/// That of [`Kernel`], and `index <= count`.
#[inline(always)]
unsafe fn blocks<P: Pass, const N: usize>(
    isa: impl Isa,
    arguments: Arguments,
    mut index: usize,
) -> usize {
    while arguments.count.wrapping_sub(index) >= N {
        if N * P::TARGET_BYTES == LINE_BYTES {
            // Never past the end, where another core may be writing.
            let ahead = index
                .wrapping_add(AHEAD_BYTES / P::TARGET_BYTES)
                .min(arguments.count.wrapping_sub(1));
            expect_read(arguments.a.wrapping_add(ahead.wrapping_mul(P::SOURCE_BYTES[0])));
            expect_read(arguments.b.wrapping_add(ahead.wrapping_mul(P::SOURCE_BYTES[1])));
        }
        // SAFETY: the block ends within `count`.
        unsafe { P::block::<N>(isa, arguments, index) };
        index = index.wrapping_add(N);
        // Stops the compiler from vectorising across blocks too, with shuffles and alias tests.
        // SAFETY: there is no instruction.
        unsafe { asm!("", options(nomem, nostack, preserves_flags)) };
    }
    index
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
    const TARGET_BYTES: usize = size_of::<T::Stored>();
    const SOURCE_BYTES: [usize; 2] = [size_of::<A::Stored>(), size_of::<B::Stored>()];

    #[inline(always)]
    unsafe fn block<const N: usize>(isa: impl Isa, arguments: Arguments, index: usize) {
        let Arguments { a, b, target, mirror, finish, .. } = arguments;
        // SAFETY: the block ends within `count`, and all bit patterns are `Stored` values.
        let (a, b) = unsafe { (load::<_, N>(a, index), load::<_, N>(b, index)) };
        let (mut values, others) = (A::decode(isa, a), B::decode(isa, b));
        for lane in 0..N {
            values[lane] = C::apply(values[lane], others[lane]);
        }
        let mut result = T::encode(isa, C::finish(values, finish));
        isa.keep_in_vectors(result.as_mut_bytes());
        // SAFETY: the block ends within `count`, and overwrites no source value still unread.
        unsafe {
            store(target, index, result);
            if !mirror.is_null() {
                store(mirror, index, result);
            }
        }
    }
}

/// Rounds the f32 values of `a` to format `H`. The target gets them as f32, and the mirror as `H`.
pub(super) struct Rounded<H>(PhantomData<H>);

impl<H: Format<Value = f32>> Pass for Rounded<H> {
    const TARGET_BYTES: usize = size_of::<f32>();
    const SOURCE_BYTES: [usize; 2] = [size_of::<f32>(); 2];

    #[inline(always)]
    unsafe fn block<const N: usize>(isa: impl Isa, arguments: Arguments, index: usize) {
        let Arguments { a, target, mirror, .. } = arguments;
        // SAFETY: the block ends within `count`.
        let narrow = H::encode(isa, F32::decode(isa, unsafe { load::<_, N>(a, index) }));
        let mut wide = F32::encode(isa, H::decode(isa, narrow));
        isa.keep_in_vectors(wide.as_mut_bytes());
        // SAFETY: the block ends within `count`, and overwrites no source value still unread.
        unsafe {
            store(target, index, wide);
            if !mirror.is_null() {
                store(mirror, index, narrow);
            }
        }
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
