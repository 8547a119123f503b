//! Calls on a GPU's memory.
//!
//! Such a call becomes a `program`: work for the GPU, in turns with ordinary calls of the host.
//! All of the GPU's work is queued at once, so the caller's stream can wait for it by an event. The
//! two sides then meet at the `board`, and whoever drives the lane never calls the driver. It must
//! not: `cudaFree` holds up every thread until the streams are done, and they wait for that driver.
//!
//! `staged` programs go through page-locked memory, and `windowed` ones through device memory
//! that peers and NICs reach. `setup` finds out which will work. A lane's `station` runs them.

#![allow(unsafe_code)]

mod arguments;
mod board;
mod gpu;
mod pairwise;
mod program;
mod queueing;
mod setup;
mod staged;
mod station;
mod stock;
#[cfg(test)]
mod tests;
mod windowed;

use std::collections::BTreeMap;

use ringfold_transport::cuda::Address;
pub use ringfold_transport::cuda::{
    Device, Event, Memory, OwnedStream, Stream, is_device_only, is_loaded, locate,
};
use ringfold_transport::fork::ForkLock;

pub(crate) use self::arguments::find_gpu;
pub(crate) use self::gpu::{Binding, Gpu};
pub(crate) use self::program::Kernel;
pub(crate) use self::station::{Entry, Station};

pub(crate) fn allocate(device: Device, bytes: usize) -> crate::Result<Memory> {
    let action = || format!("allocate {bytes} bytes on GPU {}", device.ordinal());
    Memory::new(device, bytes).map_err(|why| crate::Error::system(&action(), why))
}

/// What programs know only by its address.
static LENT: ForkLock<BTreeMap<Address, Memory>> = ForkLock::new(BTreeMap::new());

/// Keeps memory until [`take_back`].
pub fn lend(memory: Memory) {
    LENT.write(|lent| lent.insert(memory.address(), memory));
}

/// The memory that was lent with this address.
pub fn take_back(start: *mut u8) -> Option<Memory> {
    LENT.write(|lent| lent.remove(&(start as Address)))
}

/// Copies from any memory. A GPU's is read after the work on its default stream.
///
/// # Safety
/// `from` can be read for that length.
pub unsafe fn read(from: *const u8, into: &mut [u8]) -> Result<(), String> {
    // SAFETY: the caller's promise.
    unsafe {
        match locate(from).filter(|_| !into.is_empty()) {
            Some(home) => Gpu::open(home.ordinal)?.device.read(from, into)?,
            None => into.as_mut_ptr().copy_from_nonoverlapping(from, into.len()),
        }
    }
    Ok(())
}

/// Copies to any memory. A GPU's is written after the work on its default stream.
///
/// # Safety
/// `into` can be written for that length.
pub unsafe fn write(from: &[u8], into: *mut u8) -> Result<(), String> {
    // SAFETY: the caller's promise.
    unsafe {
        match locate(into).filter(|_| !from.is_empty()) {
            Some(home) => Gpu::open(home.ordinal)?.device.write(from, into)?,
            None => into.copy_from_nonoverlapping(from.as_ptr(), from.len()),
        }
    }
    Ok(())
}
