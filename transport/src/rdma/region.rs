//! Device memory that NICs read and write directly (GPUDirect).

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, OwnedFd};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustix::io::{FdFlags, fcntl_setfd};

use super::verbs::{Device, Keys, Registration};
use crate::fork::Fd;

/// Device memory, and its registration with each NIC that has been asked to reach it.
///
/// Links do not keep it alive. Drop it before the memory is freed, and no NIC can reach that.
pub struct DeviceRegion {
    addresses: Range<usize>,
    registrations: Mutex<Vec<(Arc<Device>, Registration)>>,
    dma_buf: Fd,
}

impl DeviceRegion {
    /// Offset 0 of `dma_buf` is the first of the addresses, which must be at the start of a page.
    pub fn new(addresses: Range<usize>, dma_buf: OwnedFd) -> io::Result<Self> {
        if addresses.is_empty() || !addresses.start.is_multiple_of(rustix::param::page_size()) {
            let why = format!("device memory at {addresses:#x?} is empty, or starts inside a page");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        }
        let dma_buf = Fd::open(|| fcntl_setfd(&dma_buf, FdFlags::CLOEXEC).map(|()| dma_buf))?;
        Ok(Self { addresses, registrations: Mutex::default(), dma_buf })
    }

    fn keys(&self, device: &Arc<Device>) -> io::Result<Keys> {
        let mut registrations = self.registrations.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((_, known)) = registrations.iter().find(|(it, _)| Arc::ptr_eq(it, device)) {
            return Ok(known.keys());
        }
        let new = Registration::of_dma_buf(device, self.addresses.clone(), self.dma_buf.as_fd())?;
        let keys = new.keys();
        registrations.push((Arc::clone(device), new));
        Ok(keys)
    }
}

/// The regions that one link can reach.
#[derive(Default)]
pub(super) struct Reach(Vec<(Range<usize>, Keys, Weak<DeviceRegion>)>);

impl Reach {
    pub(super) fn add(
        &mut self,
        device: &Arc<Device>,
        region: &Arc<DeviceRegion>,
    ) -> io::Result<()> {
        let (keys, weak) = (region.keys(device)?, Arc::downgrade(region));
        self.0.retain(|(.., known)| known.strong_count() > 0 && !known.ptr_eq(&weak));
        self.0.push((region.addresses.clone(), keys, weak));
        Ok(())
    }

    /// The keys of these addresses, if they all lie in one region.
    pub(super) fn keys(&self, addresses: &Range<usize>) -> Option<Keys> {
        let (region, keys) = self.overlapping(addresses)?;
        (region.start <= addresses.start && addresses.end <= region.end).then_some(keys)
    }

    /// Whether the processor must keep off these bytes.
    pub(super) fn covers(&self, memory: &[u8]) -> bool {
        let start = memory.as_ptr() as usize;
        self.overlapping(&(start..start + memory.len())).is_some()
    }

    /// The addresses of a region that has been dropped may since have become host memory.
    fn overlapping(&self, addresses: &Range<usize>) -> Option<(&Range<usize>, Keys)> {
        self.0.iter().find_map(|(region, keys, owner)| {
            let overlaps = region.start.max(addresses.start) < region.end.min(addresses.end);
            (overlaps && owner.strong_count() > 0).then_some((region, *keys))
        })
    }
}
