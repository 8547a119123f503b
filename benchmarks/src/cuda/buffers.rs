//! A trial's buffers on the GPU.

#![allow(unsafe_code)]

use std::marker::PhantomData;

use ringfold::cuda::{DeviceSlice, Stream};
use ringfold::{Element, Result};
use ringfold_transport::cuda::{Device, Memory};

use super::failure;

/// Where calls find what a trial fills and checks on the host. Like a framework's tensor, it comes
/// from CUDA's allocator.
pub(crate) struct Mirror<T> {
    device: Device,
    memory: Memory,
    element: PhantomData<T>,
}

impl<T: Element> Mirror<T> {
    pub(crate) fn new(device: Device, count: usize) -> Result<Self> {
        let bytes = count * size_of::<T>();
        let memory = Memory::new(device, bytes)
            .map_err(|why| failure(format!("cannot allocate {bytes} bytes on the GPU: {why}")))?;
        Ok(Self { device, memory, element: PhantomData })
    }

    pub(crate) fn elements(&mut self) -> &mut DeviceSlice<T> {
        let count = self.memory.bytes() / size_of::<T>();
        // SAFETY: the memory is ours, and we use it only on the default stream.
        unsafe { DeviceSlice::from_raw_parts_mut(self.memory.address() as _, count) }
    }

    /// Waits until a kernel of the program could start on the results.
    pub(crate) fn settle(&self) -> Result<()> {
        self.device.queue(Stream::DEFAULT).and_then(|queue| queue.synchronize()).map_err(failure)
    }
}
