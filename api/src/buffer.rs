//! Memory that local peers can reach with no copy.

#![allow(unsafe_code)]

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::ptr::NonNull;

use ringfold_engine::arena;

use crate::{Element, Error, ErrorKind, Result};

/// A slice from [`Group::alloc`](crate::Group::alloc). It may outlive the group.
///
/// A forked child shares the memory with its parent, rather than getting a copy.
pub struct Buffer<T: Element> {
    elements: NonNull<[T]>,
}

// SAFETY: it owns its elements, as a `Box` does. Peers use them only during a call that borrows them.
unsafe impl<T: Element> Send for Buffer<T> {}
// SAFETY: as above.
unsafe impl<T: Element> Sync for Buffer<T> {}

pub(crate) fn allocate(bytes: usize) -> Result<NonNull<u8>> {
    arena::allocate(bytes).map_err(|error| {
        Error::new(ErrorKind::System, format!("cannot allocate {bytes} bytes: {error}"))
    })
}

impl<T: Element> Buffer<T> {
    pub(crate) fn zeroed(count: usize) -> Result<Self> {
        let start = allocate(count.saturating_mul(size_of::<T>()))?;
        Ok(Self { elements: NonNull::slice_from_raw_parts(start.cast(), count) })
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        // SAFETY: the memory is ours, starts on a page and was zeroed.
        unsafe { self.elements.as_ref() }
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        // SAFETY: as in `deref`.
        unsafe { self.elements.as_mut() }
    }
}

impl<T: Element> Drop for Buffer<T> {
    fn drop(&mut self) {
        // SAFETY: nothing borrows from us any more.
        unsafe { arena::free(self.elements.as_ptr().cast()) };
    }
}

impl<T: Element + fmt::Debug> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
