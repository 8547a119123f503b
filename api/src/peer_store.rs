//! Named buffers that other ranks can fetch.

#![allow(unsafe_code)]

use std::ptr;

use crate::cuda::DeviceSlice;
use crate::element::Bytes;
use crate::{Element, Group, Result};

/// A rank publishes a buffer under a name, and others fetch it without that rank taking part.
///
/// ```
/// let mut group = ringfold::init()?;
/// let (mut weights, mut theirs) = (vec![1f32; 1000], vec![0f32; 1000]);
/// group.publish("weights", &weights)?;
///
/// let peer = (group.rank() + 1) % group.size();
/// if group.fetch(peer, "weights", &mut theirs)?.is_some() {
///     weights.iter_mut().zip(&theirs).for_each(|(ours, theirs)| *ours = (*ours + theirs) / 2.0);
/// }
/// # Ok::<(), ringfold::Error>(())
/// ```
impl Group {
    /// Makes a copy of `data` this rank's latest under `name`, and returns its version, from 1.
    pub fn publish<T: Element>(&mut self, name: &str, data: &[T]) -> Result<u64> {
        // SAFETY: we have borrowed them, and no element has padding.
        unsafe { self.engine.publish(name, T::DTYPE, bytes(data.as_ptr(), data.len())) }
    }

    /// Like [`publish`](Self::publish), after the work on the GPU's default stream.
    pub fn publish_device<T: Element>(&mut self, name: &str, data: &DeviceSlice<T>) -> Result<u64> {
        // SAFETY: we have borrowed them.
        unsafe { self.engine.publish(name, T::DTYPE, bytes(data.as_ptr(), data.len())) }
    }

    /// Withdraws what this rank has published under `name`, and says whether there was anything.
    pub fn unpublish(&mut self, name: &str) -> bool {
        self.engine.unpublish(name)
    }

    /// Copies one whole version, the latest, of what `peer` has published under `name`, and returns
    /// its number; or `None` if there is nothing. Another type or length is an error that breaks
    /// nothing.
    pub fn fetch<T: Element>(
        &mut self,
        peer: usize,
        name: &str,
        into: &mut [T],
    ) -> Result<Option<u64>> {
        let bytes = Bytes::of(into);
        // SAFETY: we have borrowed them.
        unsafe { self.engine.fetch(peer, name, T::DTYPE, bytes.0) }
    }

    /// Like [`fetch`](Self::fetch), after the work on the GPU's default stream.
    pub fn fetch_device<T: Element>(
        &mut self,
        peer: usize,
        name: &str,
        into: &mut DeviceSlice<T>,
    ) -> Result<Option<u64>> {
        // SAFETY: we have borrowed them.
        unsafe { self.engine.fetch(peer, name, T::DTYPE, bytes(into.as_mut_ptr(), into.len())) }
    }
}

fn bytes<T>(start: *const T, count: usize) -> *mut [u8] {
    ptr::slice_from_raw_parts_mut(start.cast_mut().cast(), count * size_of::<T>())
}
