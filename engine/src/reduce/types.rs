//! The element types and operations of a reduction.

use std::fmt;

/// The type of a buffer's elements. The discriminants are those of the C ABI and of the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[allow(missing_docs)]
pub enum DType {
    F16 = 1,
    Bf16 = 2,
    F32 = 3,
    F64 = 4,
    I8 = 5,
    I16 = 6,
    I32 = 7,
    I64 = 8,
    U8 = 9,
    U16 = 10,
    U32 = 11,
    U64 = 12,
    Bool = 13,
}

/// How the ranks' elements are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Op {
    /// The sum. Integers wrap.
    Sum = 1,
    /// The sum divided by the number of ranks. For floating-point types only.
    Avg = 2,
    /// The product. Integers wrap.
    Prod = 3,
    /// The least value. NaN wins, and -0 is less than +0.
    Min = 4,
    /// The greatest value. NaN wins, and +0 is greater than -0.
    Max = 5,
    /// Bitwise and of integers; logical and of booleans.
    And = 6,
    /// Bitwise or of integers; logical or of booleans.
    Or = 7,
    /// Bitwise exclusive or of integers; logical exclusive or of booleans.
    Xor = 8,
}

/// How values are stored. The two forms differ only for f16 and bf16, whose partials are f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// As the caller stores them.
    Element,
    /// As an unfinished reduction.
    Partial,
}

impl DType {
    /// Every type, in the order of their discriminants.
    pub const ALL: [Self; 13] = {
        use DType::*;
        [F16, Bf16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool]
    };

    /// The type with this discriminant.
    #[inline]
    pub fn from_code(code: i32) -> Option<Self> {
        Self::ALL.get(code.wrapping_sub(1) as usize).copied()
    }

    /// Whether it is a floating-point type.
    #[inline]
    pub const fn is_float(self) -> bool {
        matches!(self, Self::F16 | Self::Bf16 | Self::F32 | Self::F64)
    }

    /// The size of one value.
    #[inline]
    pub const fn bytes(self, form: Form) -> usize {
        match (self, form) {
            (Self::I8 | Self::U8 | Self::Bool, _) => 1,
            (Self::I16 | Self::U16, _) | (Self::F16 | Self::Bf16, Form::Element) => 2,
            (Self::F16 | Self::Bf16 | Self::F32 | Self::I32 | Self::U32, _) => 4,
            (Self::F64 | Self::I64 | Self::U64, _) => 8,
        }
    }
}

impl Op {
    /// Not part of the API. Every operation, in the order of their discriminants.
    #[doc(hidden)]
    pub const ALL: [Self; 8] = {
        use Op::*;
        [Sum, Avg, Prod, Min, Max, And, Or, Xor]
    };

    /// Not part of the API. The operation with this discriminant.
    #[doc(hidden)]
    #[inline]
    pub fn from_code(code: i32) -> Option<Self> {
        Self::ALL.get(code.wrapping_sub(1) as usize).copied()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

impl fmt::Display for Op {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}
