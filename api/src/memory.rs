//! The memory that a [`Call`](crate::Call) can work on.
//!
//! The traits are sealed, and every type here keeps its elements behind a pointer. A box that holds
//! one can therefore move while the engine uses the elements.

use std::sync::Arc;

use ringfold_engine::Span;

use crate::cuda::{DeviceBuffer, DeviceSlice, Stream};
use crate::{Buffer, Element};

/// Elements that a call can read: any [`Output`], an `Arc<[T]>`, or a shared reference to a slice,
/// an array, a `Vec`, a `Box<[T]>`, a [`Buffer`], a [`DeviceBuffer`] or a [`DeviceSlice`].
pub trait Input<T: Element>: sealed::Input<T> {}

/// Elements that a call can write: a `Vec`, a `Box<[T]>`, a [`Buffer`], a [`DeviceBuffer`], or a
/// mutable reference to one of these, to a slice, to an array or to a [`DeviceSlice`].
pub trait Output<T: Element>: Input<T> + sealed::Output<T> {}

/// The memory of a call whose result the caller can still reach when the call is gone.
#[diagnostic::on_unimplemented(
    message = "`run` would drop the memory of this call, and the result with it",
    note = "pass references, or use `start`, whose request gives the memory back"
)]
pub trait Borrowed: sealed::Borrowed {}

/// Where a [`Gradient`](crate::Gradient) lies: `[T]` on the host, or a [`DeviceSlice<T>`].
pub trait Elements<T: Element>: sealed::Elements<T> {}

pub(crate) mod sealed {
    use super::Span;

    pub trait Elements<T> {
        const IS_ON_DEVICE: bool;

        fn span(&self) -> Span;
        fn span_mut(&mut self) -> Span;
        /// # Safety
        /// The span is such elements, and is ours alone for `'a`.
        #[allow(unsafe_code)]
        unsafe fn at<'a>(span: Span) -> &'a mut Self;
    }

    pub trait Input<T> {
        type Elements: Elements<T> + ?Sized;

        fn elements(&self) -> &Self::Elements;
    }

    pub trait Output<T>: Input<T> {
        fn elements_mut(&mut self) -> &mut Self::Elements;
    }

    pub trait Borrowed {}
}

/// The span must only be read.
#[inline]
pub(crate) fn readable<T: Element>(input: &impl Input<T>) -> Span {
    sealed::Elements::span(input.elements())
}

#[inline]
pub(crate) fn writable<T: Element>(output: &mut impl Output<T>) -> Span {
    sealed::Elements::span_mut(output.elements_mut())
}

/// The stream of a call on such memory, unless it is given another.
pub(crate) fn usual_stream<T: Element, M: Input<T>>() -> Option<Stream> {
    <M::Elements as sealed::Elements<T>>::IS_ON_DEVICE.then_some(Stream::DEFAULT)
}

macro_rules! elements {
    ($type:ty, $is_on_device:literal, $from_raw_parts:path) => {
        impl<T: Element> Elements<T> for $type {}
        impl<T: Element> sealed::Elements<T> for $type {
            const IS_ON_DEVICE: bool = $is_on_device;

            fn span(&self) -> Span {
                Span { data: self.as_ptr().cast_mut().cast(), count: self.len() }
            }

            fn span_mut(&mut self) -> Span {
                Span { count: self.len(), data: self.as_mut_ptr().cast() }
            }

            #[allow(unsafe_code)]
            unsafe fn at<'a>(span: Span) -> &'a mut Self {
                // SAFETY: the caller's promise.
                unsafe { $from_raw_parts(span.data.cast(), span.count) }
            }
        }
    };
}

elements!([T], false, std::slice::from_raw_parts_mut);
elements!(DeviceSlice<T>, true, DeviceSlice::from_raw_parts_mut);

macro_rules! inputs {
    ($elements:ty: $($type:ty $(where $n:ident)?),*) => {$(
        impl<T: Element $(, const $n: usize)?> Input<T> for $type {}
        impl<T: Element $(, const $n: usize)?> sealed::Input<T> for $type {
            type Elements = $elements;

            fn elements(&self) -> &$elements {
                &self[..]
            }
        }
    )*};
}

macro_rules! outputs {
    ($elements:ty: $($type:ty $(where $n:ident)?),*) => {$(
        inputs!($elements: $type $(where $n)?);
        impl<T: Element $(, const $n: usize)?> Output<T> for $type {}
        impl<T: Element $(, const $n: usize)?> sealed::Output<T> for $type {
            fn elements_mut(&mut self) -> &mut $elements {
                &mut self[..]
            }
        }
    )*};
}

inputs!([T]: Arc<[T]>, &[T], &[T; N] where N, &Vec<T>, &Box<[T]>, &Buffer<T>);
outputs!([T]: Vec<T>, Box<[T]>, Buffer<T>);
outputs!([T]: &mut [T], &mut [T; N] where N, &mut Vec<T>, &mut Box<[T]>, &mut Buffer<T>);
inputs!(DeviceSlice<T>: &DeviceSlice<T>, &DeviceBuffer<T>);
outputs!(DeviceSlice<T>: DeviceBuffer<T>, &mut DeviceSlice<T>, &mut DeviceBuffer<T>);

impl Borrowed for () {}
impl<A: ?Sized> Borrowed for &A {}
impl<A: ?Sized> Borrowed for &mut A {}
impl<I, O: Borrowed> Borrowed for (I, O) {}
impl<A: ?Sized> Borrowed for Vec<&mut A> {}

impl sealed::Borrowed for () {}
impl<A: ?Sized> sealed::Borrowed for &A {}
impl<A: ?Sized> sealed::Borrowed for &mut A {}
impl<I, O> sealed::Borrowed for (I, O) {}
impl<A: ?Sized> sealed::Borrowed for Vec<&mut A> {}
