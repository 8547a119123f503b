//! Which kernels serve each type and operation. A pair that has none here is illegal.

use super::combine::{And, Combine, Divided, First, Float, Max, Min, Or, Prod, Scaled, Sum, Xor};
use super::format::{Bf16, Bool, F16, F32, F64, Format, Int};
use super::isa::Isa;
use super::kernel::{Fused, Kernel, Rounded};
use super::{DType, Form, Narrow, Op};

/// The kernels of one instruction set, built at compile time.
pub(super) struct Table {
    rows: [Row; DType::ALL.len()],
    /// By [`Narrow`].
    conversions: [Conversions; 2],
}

impl Table {
    pub(super) const fn of<I: Isa>() -> Self {
        // In the order of `DType::ALL`.
        let rows = [
            float::<I, F16, F32>(),
            float::<I, Bf16, F32>(),
            float::<I, F32, F32>(),
            float::<I, F64, F64>(),
            integer::<I, Int<i8>, Int<u8>>(),
            integer::<I, Int<i16>, Int<u16>>(),
            integer::<I, Int<i32>, Int<u32>>(),
            integer::<I, Int<i64>, Int<u64>>(),
            integer::<I, Int<u8>, Int<u8>>(),
            integer::<I, Int<u16>, Int<u16>>(),
            integer::<I, Int<u32>, Int<u32>>(),
            integer::<I, Int<u64>, Int<u64>>(),
            boolean::<I>(),
        ];
        Self { rows, conversions: [Conversions::of::<I, Bf16>(), Conversions::of::<I, F16>()] }
    }

    #[inline]
    pub(super) fn get(&self, dtype: DType, op: Op) -> Option<&'static Kernels> {
        self.rows[dtype as usize - 1][op as usize - 1]
    }

    #[inline]
    pub(super) fn conversions(&self, narrow: Narrow) -> Conversions {
        self.conversions[narrow as usize]
    }
}

/// The kernels between f32 and one 16-bit format.
#[derive(Clone, Copy)]
pub(super) struct Conversions {
    pub(super) round: Kernel,
    pub(super) widen: Kernel,
}

impl Conversions {
    const fn of<I: Isa, H: Format<Value = f32>>() -> Self {
        Self { round: I::kernel::<Rounded<H>>, widen: I::kernel::<Fused<First, H, H, F32>> }
    }
}

/// The kernels of one type, in the order of `Op::ALL`.
type Row = [Option<&'static Kernels>; Op::ALL.len()];

/// Elements in format `E`, partials in format `P`.
const fn float<I: Isa, E: Format<Value = P::Value>, P: Format<Value: Float>>() -> Row
where
    Sum: Combine<P::Value>,
    Prod: Combine<P::Value>,
    Min: Combine<P::Value>,
    Max: Combine<P::Value>,
    Divided<Sum>: Combine<P::Value>,
    Divided<First>: Combine<P::Value>,
{
    [
        Some(&const { Kernels::scalable::<I, Sum, Sum, First, E, P>() }),
        Some(&const { Kernels::scalable::<I, Sum, Divided<Sum>, Divided<First>, E, P>() }),
        Some(&const { Kernels::scalable::<I, Prod, Prod, First, E, P>() }),
        Some(&const { Kernels::scalable::<I, Min, Min, First, E, P>() }),
        Some(&const { Kernels::scalable::<I, Max, Max, First, E, P>() }),
        None,
        None,
        None,
    ]
}

/// Only order depends on the sign, so `E` shares the other kernels with its unsigned twin `U`.
const fn integer<I: Isa, E: Format, U: Format>() -> Row
where
    Min: Combine<E::Value>,
    Max: Combine<E::Value>,
    Sum: Combine<U::Value>,
    Prod: Combine<U::Value>,
    And: Combine<U::Value>,
    Or: Combine<U::Value>,
    Xor: Combine<U::Value>,
{
    [
        Some(&const { Kernels::of::<I, Sum, U, U>() }),
        None,
        Some(&const { Kernels::of::<I, Prod, U, U>() }),
        Some(&const { Kernels::of::<I, Min, E, E>() }),
        Some(&const { Kernels::of::<I, Max, E, E>() }),
        Some(&const { Kernels::of::<I, And, U, U>() }),
        Some(&const { Kernels::of::<I, Or, U, U>() }),
        Some(&const { Kernels::of::<I, Xor, U, U>() }),
    ]
}

const fn boolean<I: Isa>() -> Row {
    let and = Some(&const { Kernels::of::<I, And, Bool, Bool>() });
    let or = Some(&const { Kernels::of::<I, Or, Bool, Bool>() });
    let xor = Some(&const { Kernels::of::<I, Xor, Bool, Bool>() });
    [None, None, None, and, or, and, or, xor]
}

/// The kernels of one type and operation, for every mix of forms. Where the two forms are the
/// same format, the entries are one function.
pub(super) struct Kernels {
    /// By the target's form, then by how many sources are partials.
    pair: [[Kernel; 3]; 2],
    /// By the target's form, then by the source's.
    single: [[Kernel; 2]; 2],
    /// Their twins that also multiply each element by a factor, unless these do or none can.
    pub(super) scaled: Option<&'static Kernels>,
}

impl Kernels {
    /// The kernel for two sources. If their forms differ, it takes the element first.
    #[inline]
    pub(super) fn pair(&self, a: Form, b: Form, target: Form) -> Kernel {
        self.pair[target as usize][a as usize + b as usize]
    }

    /// The kernel for one source, which it takes as both `a` and `b`.
    #[inline]
    pub(super) fn single(&self, source: Form, target: Form) -> Kernel {
        self.single[target as usize][source as usize]
    }

    const fn of<I: Isa, C: Combine<P::Value>, E: Format<Value = P::Value>, P: Format>() -> Self {
        Self::finishing::<I, C, C, First, E, P>()
    }

    /// [`Self::finishing`], with its scaled twin.
    const fn scalable<I, C, Pair, Single, E, P>() -> Self
    where
        I: Isa,
        C: Combine<P::Value>,
        Pair: Combine<P::Value>,
        Single: Combine<P::Value>,
        E: Format<Value = P::Value>,
        P: Format<Value: Float>,
    {
        let scaled = &const { Self::finishing::<I, C, Scaled<Pair>, Scaled<Single>, E, P>() };
        Self { scaled: Some(scaled), ..Self::finishing::<I, C, Pair, Single, E, P>() }
    }

    /// `C` makes partials. `Pair` and `Single` make elements, from two sources and from one.
    const fn finishing<I, C, Pair, Single, E, P>() -> Self
    where
        I: Isa,
        C: Combine<P::Value>,
        Pair: Combine<P::Value>,
        Single: Combine<P::Value>,
        E: Format<Value = P::Value>,
        P: Format,
    {
        Self {
            pair: [
                [
                    I::kernel::<Fused<Pair, E::Unordered, E::Unordered, E::Unordered>>,
                    I::kernel::<Fused<Pair, E, P, E>>,
                    I::kernel::<Fused<Pair, P, P, E>>,
                ],
                [
                    I::kernel::<Fused<C, E, E, P>>,
                    I::kernel::<Fused<C, E, P, P>>,
                    I::kernel::<Fused<C, P, P, P>>,
                ],
            ],
            single: [
                [I::kernel::<Fused<Single, E, E, E>>, I::kernel::<Fused<Single, P, P, E>>],
                [I::kernel::<Fused<First, E, E, P>>, I::kernel::<Fused<First, P, P, P>>],
            ],
            scaled: None,
        }
    }
}
