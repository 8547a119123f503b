//! The Rust types that collectives work on.

#![allow(unsafe_code)]

use std::slice;

use ringfold_engine::reduce::{DType, Form};

/// A type whose slices can be reduced and broadcast: the integers of 8 to 64 bits, `f32`, `f64`,
/// [`f16`](crate::f16), [`bf16`](crate::bf16) and `bool`.
pub trait Element: Copy + Send + Sync + 'static + sealed::Sealed {}

pub(crate) mod sealed {
    /// Zero bytes are a value of each such type, and any bytes are of all but `bool`.
    pub trait Sealed {
        const DTYPE: super::DType;
    }
}

/// A peer written in C, or a failed call, can leave bytes that are no `bool`. This makes them so, unless
/// they are on a GPU.
///
/// # Safety
/// `count` elements of this type can be read and written at `data`.
#[inline]
pub(crate) unsafe fn make_valid(data: *mut u8, count: usize, dtype: DType) {
    if dtype == DType::Bool && !ringfold_engine::device::is_device_only(data) {
        // SAFETY: the caller's promise.
        let bytes = unsafe { slice::from_raw_parts_mut(data, count) };
        bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0));
    }
}

/// Elements as bytes, which are made valid again as this is dropped, even by a panic.
pub(crate) struct Bytes<'a>(pub(crate) &'a mut [u8], DType);

impl<'a> Bytes<'a> {
    pub(crate) fn of<T: Element>(elements: &'a mut [T]) -> Self {
        let bytes = size_of_val(elements);
        // SAFETY: no element has padding, and this value is never forgotten.
        Self(unsafe { slice::from_raw_parts_mut(elements.as_mut_ptr().cast(), bytes) }, T::DTYPE)
    }
}

impl Drop for Bytes<'_> {
    fn drop(&mut self) {
        let count = self.0.len() / self.1.bytes(Form::Element);
        // SAFETY: we have borrowed that many elements.
        unsafe { make_valid(self.0.as_mut_ptr(), count, self.1) };
    }
}

macro_rules! elements {
    ($($type:ty => $dtype:ident),*) => {$(
        impl Element for $type {}
        impl sealed::Sealed for $type {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements! {
    half::f16 => F16, half::bf16 => Bf16, f32 => F32, f64 => F64,
    i8 => I8, i16 => I16, i32 => I32, i64 => I64,
    u8 => U8, u16 => U16, u32 => U32, u64 => U64,
    bool => Bool
}
