//! Registers allocated buffers, each the first time that a NIC could use it.
//!
//! Only they are registered, since only of them do we hear when they are unmapped.

#![allow(unsafe_code)]

use std::ops::Range;
use std::sync::{Arc, Mutex, PoisonError};

use rustix::mm::{Advice, madvise};

use super::verbs::{Device, Keys, Registration};
use crate::fork;
use crate::shm::arena;

/// A buffer's registration with each NIC, or `None` where that failed. The buffer owns this.
#[derive(Default)]
pub(crate) struct Pins(Mutex<Vec<(Arc<Device>, Option<Registration>)>>);

/// The keys of these addresses, if they lie in an allocated buffer. They last until it is freed.
pub(super) fn keys(device: &Arc<Device>, addresses: &Range<usize>) -> Option<Keys> {
    let (buffer, pins) = arena::pins(addresses)?;
    let mut pins = pins.0.lock().unwrap_or_else(PoisonError::into_inner);
    let known = pins.iter().position(|(known, _)| Arc::ptr_eq(known, device));
    let index = known.unwrap_or_else(|| {
        pins.push((Arc::clone(device), register(device, buffer)));
        pins.len() - 1
    });
    pins[index].1.as_ref().map(Registration::keys)
}

#[cold]
fn register(device: &Arc<Device>, buffer: Range<usize>) -> Option<Registration> {
    // A child forked between the next two calls could lack the buffer.
    let gate = fork::hold_off_forks();
    // SAFETY: the buffer drops its pins before it is unmapped. A peer is told the key with the
    // place of one call's output, and writes there only during that call.
    let registration = unsafe { Registration::new(device, buffer.clone(), true) };
    // On an old kernel the library keeps registered pages from a child. Shared ones need no such care.
    // SAFETY: the range is a mapping of ours, and this is how it was mapped.
    let _ = unsafe { madvise(buffer.start as _, buffer.len(), Advice::LinuxDoFork) };
    drop(gate);
    let (name, bytes) = (device.name(), buffer.len());
    let warn = |error: &_| tracing::warn!("{name} must copy a buffer of {bytes} bytes: {error}");
    registration.inspect_err(warn).ok()
}
