//! The memory that a [`Call`](crate::Call) can work on.
//!
//! The traits are sealed, and every type here keeps its elements behind a pointer. A box that holds
//! one can therefore move while the engine uses the elements.

use std::sync::Arc;

use ringfold_engine::Span;

use crate::{Buffer, Element};

/// Elements that a call can read: any [`Output`], an `Arc<[T]>`, or a shared reference to a slice,
/// an array, a `Vec`, a `Box<[T]>` or a [`Buffer`].
pub trait Input<T: Element>: sealed::Input<T> {}

/// Elements that a call can write: a `Vec`, a `Box<[T]>`, a [`Buffer`], or a mutable reference to
/// one of these, to a slice or to an array.
pub trait Output<T: Element>: Input<T> + sealed::Output<T> {}

/// The memory of a call whose result the caller can still reach when the call is gone.
#[diagnostic::on_unimplemented(
    message = "`run` would drop the memory of this call, and the result with it",
    note = "pass references, or use `start`, whose request gives the memory back"
)]
pub trait Borrowed: sealed::Borrowed {}

mod sealed {
    pub trait Input<T> {
        fn elements(&self) -> &[T];
    }

    pub trait Output<T> {
        fn elements_mut(&mut self) -> &mut [T];
    }

    pub trait Borrowed {}
}

/// The span must only be read.
#[inline]
pub(crate) fn readable<T: Element>(input: &impl Input<T>) -> Span {
    let elements = input.elements();
    Span { data: elements.as_ptr().cast_mut().cast(), count: elements.len() }
}

#[inline]
pub(crate) fn writable<T: Element>(output: &mut impl Output<T>) -> Span {
    let elements = output.elements_mut();
    Span { count: elements.len(), data: elements.as_mut_ptr().cast() }
}

macro_rules! inputs {
    ($($type:ty $(where $n:ident)?),*) => {$(
        impl<T: Element $(, const $n: usize)?> Input<T> for $type {}
        impl<T: Element $(, const $n: usize)?> sealed::Input<T> for $type {
            fn elements(&self) -> &[T] {
                &self[..]
            }
        }
    )*};
}

macro_rules! outputs {
    ($($type:ty $(where $n:ident)?),*) => {$(
        inputs!($type $(where $n)?);
        impl<T: Element $(, const $n: usize)?> Output<T> for $type {}
        impl<T: Element $(, const $n: usize)?> sealed::Output<T> for $type {
            fn elements_mut(&mut self) -> &mut [T] {
                &mut self[..]
            }
        }
    )*};
}

inputs!(Arc<[T]>, &[T], &[T; N] where N, &Vec<T>, &Box<[T]>, &Buffer<T>);
outputs!(Vec<T>, Box<[T]>, Buffer<T>);
outputs!(&mut [T], &mut [T; N] where N, &mut Vec<T>, &mut Box<[T]>, &mut Buffer<T>);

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
