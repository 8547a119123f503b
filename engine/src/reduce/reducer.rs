//! The interface: choose the kernels of a type and operation once, then run them on buffers.

#![allow(unsafe_code)]

use std::{fmt, ptr};

use ringfold_transport::shm::cache::LINE_BYTES;

use super::combine::Finish;
use super::environment::DefaultEnvironment;
use super::isa::{self, InstructionSet};
use super::table::Kernels;
use super::{DType, Form, Op, tree};

/// A source of a reduction.
#[derive(Clone, Copy, Debug)]
pub struct Operand {
    /// The first value, at any alignment.
    pub data: *const u8,
    /// How the values are stored.
    pub form: Form,
}

/// One operation on one type, bound to the best kernels for this CPU.
#[derive(Clone, Copy)]
pub struct Reducer {
    /// Of an instruction set that the CPU has.
    kernels: &'static Kernels,
    pub(crate) dtype: DType,
    pub(crate) op: Op,
    pub(crate) ranks: u32,
    pub(crate) factor: f64,
}

impl Reducer {
    /// Looks up `op` for `dtype`. `ranks` is what [`Op::Avg`] divides by.
    #[inline]
    pub fn new(dtype: DType, op: Op, ranks: u32) -> Result<Self, Unsupported> {
        // SAFETY: the best instruction set is one that was detected.
        unsafe { Self::on(*isa::BEST, dtype, op, ranks) }
    }

    /// # Safety
    ///
    /// The CPU has `set`.
    #[inline]
    pub(super) unsafe fn on(
        set: &InstructionSet,
        dtype: DType,
        op: Op,
        ranks: u32,
    ) -> Result<Self, Unsupported> {
        let kernels = set.table.get(dtype, op).ok_or(Unsupported { dtype, op })?;
        Ok(Self { kernels, dtype, op, ranks, factor: 1.0 })
    }

    /// Multiplies finished elements by `factor`, in place of any earlier one. `None` unless the
    /// type is a floating-point one.
    ///
    /// The factor is rounded to the type of the partials. It applies after an average's division,
    /// and before f16 and bf16 are rounded.
    #[inline]
    pub fn scaled(self, factor: f64) -> Option<Self> {
        // As bits, since even a comparison can trap in the caller's floating-point modes.
        let twins = self.kernels.scaled.filter(|_| factor.to_bits() != 1f64.to_bits());
        let kernels = twins.unwrap_or(self.kernels);
        self.dtype.is_float().then_some(Self { kernels, factor, ..self })
    }

    /// Combines `count` values of each source, and writes the result to every target in `form`.
    ///
    /// The order is one fixed tree: pair sources 2i and 2i+1, carry an odd one up, repeat.
    /// [`Form::Element`] finishes the reduction: an average is divided, a factor is applied, and
    /// f16 and bf16 are rounded to nearest even. Every NaN written is the quiet positive one with no
    /// payload. The thread's floating-point modes have no effect and are kept; its exception flags
    /// may be set.
    ///
    /// # Safety
    ///
    /// Each source is readable and each target writable for `count` values of its form, at any
    /// alignment, and nothing else writes to them meanwhile. A target either is disjoint from
    /// another buffer, or has the same address and the same size of value.
    ///
    /// # Panics
    ///
    /// Unless there are 1 to 1024 sources and at least one target.
    #[inline(always)]
    pub unsafe fn reduce(
        &self,
        sources: &[Operand],
        targets: &[*mut u8],
        form: Form,
        count: usize,
    ) {
        let _environment = DefaultEnvironment::enter();
        // SAFETY: the environment is the default one, and the caller answers for the buffers.
        unsafe {
            match (sources, targets) {
                (&[a, b], [_] | [_, _]) if count >= ALIGN_COUNT_MIN => {
                    self.aligned_pass(a, b, targets, form, count);
                }
                (&[a, b], &[target]) => self.pass(a, Some(b), [target, NO_MIRROR], form, count),
                (&[a, b], &[target, mirror]) => {
                    self.pass(a, Some(b), [target, mirror], form, count)
                }
                (&[a], &[target]) => self.pass(a, None, [target, NO_MIRROR], form, count),
                _ => tree::reduce(self, sources, targets, form, count),
            }
        }
    }

    /// Like [`Self::pass`], but first takes the values before the target's first cache line.
    ///
    /// `malloc` aligns to 16 bytes, so every access of AVX-512 would straddle two lines. That
    /// halved the speed of an f32 sum in the L2 cache of an Ice Lake Xeon.
    ///
    /// # Safety
    ///
    /// That of [`Self::pass`], with one or two targets and at least [`ALIGN_COUNT_MIN`] values.
    unsafe fn aligned_pass(
        &self,
        a: Operand,
        b: Operand,
        targets: &[*mut u8],
        form: Form,
        count: usize,
    ) {
        let head_bytes = targets[0].addr().wrapping_neg() % LINE_BYTES;
        let head = head_bytes >> self.dtype.bytes(form).trailing_zeros();
        for (start, count) in [(0, head), (head, count - head)] {
            let offset = |form| start * self.dtype.bytes(form);
            let [a, b] = [a, b].map(|x| Operand { data: x.data.wrapping_add(offset(x.form)), ..x });
            // SAFETY: the two runs together are the caller's `count` values.
            unsafe { self.pass(a, Some(b), first_two(targets, offset(form)), form, count) };
        }
    }

    /// Runs one kernel, from one or two sources to one or two targets.
    ///
    /// # Safety
    ///
    /// That of [`Self::reduce`], except that the second target may be [`NO_MIRROR`]. The
    /// floating-point environment is the default one.
    #[inline(always)]
    pub(super) unsafe fn pass(
        &self,
        a: Operand,
        b: Option<Operand>,
        [target, mirror]: [*mut u8; 2],
        form: Form,
        count: usize,
    ) {
        let (kernel, a, b) = match b {
            None => (self.kernels.single(a.form, form), a, a),
            // Operations commute, so one kernel serves both orders of mixed forms.
            Some(b) if a.form == Form::Partial => (self.kernels.pair(b.form, a.form, form), b, a),
            Some(b) => (self.kernels.pair(a.form, b.form, form), a, b),
        };
        let finish = Finish { ranks: self.ranks, factor: self.factor };
        // SAFETY: the CPU has the kernel's instruction set, the kernel's formats are those of the
        // buffers, and the caller answers for the rest.
        unsafe { kernel(a.data, b.data, target, mirror, count, finish) }
    }
}

/// In place of a second target.
pub(super) const NO_MIRROR: *mut u8 = ptr::null_mut();

/// Aligning cost 10 ns and saved 50 ns for each 1024 f32 in the L1 cache of an Ice Lake Xeon.
pub(super) const ALIGN_COUNT_MIN: usize = 1024;

/// The targets of a pass that starts `offset` bytes into them.
#[inline]
pub(super) fn first_two(targets: &[*mut u8], offset: usize) -> [*mut u8; 2] {
    let mirror = targets.get(1).map_or(NO_MIRROR, |mirror| mirror.wrapping_add(offset));
    [targets[0].wrapping_add(offset), mirror]
}

impl fmt::Debug for Reducer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { dtype, ranks, factor, .. } = self;
        f.debug_struct("Reducer")
            .field("dtype", dtype)
            .field("ranks", ranks)
            .field("factor", factor)
            .finish_non_exhaustive()
    }
}

/// An operation that has no meaning for a type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{op} is not defined for {dtype}; {}", self.advice())]
pub struct Unsupported {
    dtype: DType,
    op: Op,
}

impl Unsupported {
    fn advice(&self) -> &'static str {
        match (self.dtype, self.op) {
            (DType::Bool, _) => "use and, or, xor, min or max, or convert to a numeric type",
            (_, Op::Avg) => "use sum and then divide, or convert to a floating-point type",
            _ => "use sum, avg, prod, min or max, or pass the bits as an integer type",
        }
    }
}
