//! Memory that a NIC can reach.

use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::Arc;

use memmap2::{Advice, MmapMut, MmapRaw};

use super::{Device, created, register_dma_buf, sys};

const WRITABLE: u32 = sys::IBV_ACCESS_LOCAL_WRITE | sys::IBV_ACCESS_REMOTE_WRITE;

/// What names registered memory to our NIC, and to a peer's.
#[derive(Clone, Copy)]
pub(in crate::rdma) struct Keys {
    pub(in crate::rdma) local: u32,
    pub(in crate::rdma) remote: u32,
}

/// Pins some pages. Once it is dropped, its keys are worthless.
pub(in crate::rdma) struct Registration {
    region: NonNull<sys::ibv_mr>,
    device: Arc<Device>,
}

// SAFETY: the region is only read, until it is dropped.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Registration {
    /// # Safety
    /// The memory stays mapped while this lasts. Any peer that is told the key may write to it.
    pub(in crate::rdma) unsafe fn new(
        device: &Arc<Device>,
        addresses: Range<usize>,
        peers_write: bool,
    ) -> io::Result<Self> {
        let access = if peers_write { WRITABLE } else { 0 };
        let (start, bytes) = (addresses.start as *mut _, addresses.len());
        // SAFETY: the caller's promise.
        let region = unsafe { device.verbs.ibv_reg_mr(device.domain, start, bytes, access as i32) };
        Ok(Self { region: created("ibv_reg_mr", region)?, device: Arc::clone(device) })
    }

    /// NICs will know the start of `dma_buf` by these addresses. Peers may write to it.
    pub(in crate::rdma) fn of_dma_buf(
        device: &Arc<Device>,
        addresses: Range<usize>,
        dma_buf: BorrowedFd<'_>,
    ) -> io::Result<Self> {
        let (register, fd) = (register_dma_buf()?, dma_buf.as_raw_fd());
        let (start, bytes) = (addresses.start as u64, addresses.len());
        // SAFETY: the domain exists, and the kernel holds on to the buffer by itself.
        let region = unsafe { register(device.domain, 0, bytes, start, fd, WRITABLE as i32) };
        Ok(Self { region: created("ibv_reg_dmabuf_mr", region)?, device: Arc::clone(device) })
    }

    pub(in crate::rdma) fn keys(&self) -> Keys {
        // SAFETY: it is still registered.
        let region = unsafe { self.region.as_ref() };
        Keys { local: region.lkey, remote: region.rkey }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if self.device.generation.is_current() {
            // SAFETY: not used again.
            unsafe { self.device.verbs.ibv_dereg_mr(self.region.as_ptr()) };
        }
    }
}

/// Registered pages of a link's own, which a forked child does not get.
pub(in crate::rdma) struct Ring {
    /// First, so that it ends before the pages are unmapped.
    registration: Registration,
    pages: MmapRaw,
}

impl Ring {
    pub(in crate::rdma) fn new(
        device: &Arc<Device>,
        bytes: usize,
        peers_write: bool,
    ) -> io::Result<Self> {
        let pages = MmapRaw::from(MmapMut::map_anon(bytes)?);
        pages.advise(Advice::DontFork)?;
        let start = pages.as_ptr() as usize;
        // SAFETY: the pages outlive the registration.
        let registration = unsafe { Registration::new(device, start..start + bytes, peers_write) }?;
        Ok(Self { registration, pages })
    }

    pub(in crate::rdma) fn keys(&self) -> Keys {
        self.registration.keys()
    }

    pub(in crate::rdma) fn address(&self, offset: usize) -> u64 {
        (self.pages.as_ptr() as usize + offset) as u64
    }

    /// Whether a NIC is using these bytes is for the link's protocol to know.
    pub(in crate::rdma) fn span(&self, offset: usize, bytes: usize) -> *mut [u8] {
        assert!(offset + bytes <= self.pages.len());
        std::ptr::slice_from_raw_parts_mut(self.pages.as_mut_ptr().wrapping_add(offset), bytes)
    }
}
