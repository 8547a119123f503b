//! Memory that a GPU can reach: its own, another process's, and page-locked pages of the host.
//!
//! Freeing the first two waits for all the work of the context, and holds up its other threads.

use std::os::fd::{FromRawFd, OwnedFd, RawFd};
use std::ptr::NonNull;

use cudarc::driver::sys;

use super::{Address, Device, OwnedStream, Result, call};
use crate::DeviceRegion;
use crate::shm::arena;

/// Names an allocation to other processes of the host.
pub type Handle = [u8; 64];

/// An allocation of device memory.
#[derive(Debug)]
pub struct Memory {
    device: Device,
    address: Address,
    bytes: usize,
}

impl Memory {
    /// It holds zeroes by the time that this returns.
    pub fn new(device: Device, bytes: usize) -> Result<Self> {
        let (_current, bytes, mut address) = (device.enter()?, bytes.max(1), 0);
        // SAFETY: it only writes its answer.
        unsafe { call!(cuMemAlloc_v2(&raw mut address, bytes)) }?;
        let (memory, stream) = (Self { device, address, bytes }, OwnedStream::new(device)?);
        let queue = device.queue(stream.get())?;
        // SAFETY: the memory is ours.
        unsafe { queue.zero(address, bytes) }?;
        queue.synchronize().map(|()| memory)
    }

    /// Where it starts.
    pub fn address(&self) -> Address {
        self.address
    }

    /// Its length.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Memory that has been shared must not be dropped while another process maps it.
    pub fn share(&self) -> Result<Handle> {
        let (_current, mut handle) =
            (self.device.enter()?, sys::CUipcMemHandle { reserved: [0; 64] });
        // SAFETY: this is the start of an allocation.
        unsafe { call!(cuIpcGetMemHandle(&raw mut handle, self.address)) }?;
        Ok(handle.reserved.map(|byte| byte as u8))
    }

    /// For NICs. The memory is whole pages, and must outlast the region.
    pub fn export(&self) -> Result<DeviceRegion> {
        let kind = sys::CUmemRangeHandleType::CU_MEM_RANGE_HANDLE_TYPE_DMA_BUF_FD;
        let (_current, mut fd) = (self.device.enter()?, -1 as RawFd);
        let Self { address, bytes, .. } = *self;
        // SAFETY: a handle of this kind is a new descriptor, which is ours to close.
        let file = unsafe {
            call!(cuMemGetHandleForAddressRange((&raw mut fd).cast(), address, bytes, kind, 0))?;
            OwnedFd::from_raw_fd(fd)
        };
        let start = address as usize;
        DeviceRegion::new(start..start + bytes, file).map_err(|error| error.to_string())
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: it is ours. The driver need not wait for the work that still uses it, so we do.
        self.device.dispose(|| unsafe {
            sys::cuCtxSynchronize();
            sys::cuMemFree_v2(self.address)
        });
    }
}

/// The device memory of another process.
pub struct Mapping {
    device: Device,
    address: Address,
}

impl Mapping {
    /// The memory may be on another GPU, if that is a peer of ours.
    pub fn open(device: Device, handle: &Handle) -> Result<Self> {
        let handle = sys::CUipcMemHandle { reserved: handle.map(|byte| byte as _) };
        let flags = sys::CUipcMem_flags::CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS as u32;
        let (_current, mut address) = (device.enter()?, 0);
        // SAFETY: the driver checks the handle.
        unsafe { call!(cuIpcOpenMemHandle_v2(&raw mut address, handle, flags)) }?;
        Ok(Self { device, address })
    }

    /// Where it starts for us.
    pub fn address(&self) -> Address {
        self.address
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: we opened it.
        self.device.dispose(|| unsafe { sys::cuIpcCloseMemHandle(self.address) });
    }
}

/// Host memory that a GPU reaches without the host's help. It is an allocated buffer, so local peers
/// and NICs reach it with no copy too. It is never freed.
pub struct PageLocked {
    host: NonNull<u8>,
    device: Address,
    bytes: usize,
}

// SAFETY: only addresses.
unsafe impl Send for PageLocked {}
// SAFETY: as above.
unsafe impl Sync for PageLocked {}

impl PageLocked {
    /// Zeroes.
    pub fn new(device: Device, bytes: usize) -> Result<Self> {
        let (_current, mut address) = (device.enter()?, 0);
        let host = arena::allocate(bytes).map_err(|error| error.to_string())?;
        let (start, flags) = (host.as_ptr().cast(), sys::CU_MEMHOSTREGISTER_DEVICEMAP);
        // SAFETY: the pages are ours, and stay mapped once they are registered.
        unsafe {
            call!(cuMemHostRegister_v2(start, bytes, flags)).inspect_err(|_| {
                arena::free(host.as_ptr());
            })?;
            call!(cuMemHostGetDevicePointer_v2(&raw mut address, start, 0))?;
        }
        Ok(Self { host, device: address, bytes })
    }

    /// Where it starts for the GPU.
    pub fn address(&self) -> Address {
        self.device
    }

    /// Where the host finds what the GPU finds at this address.
    pub fn on_host(&self, address: Address) -> *mut u8 {
        self.host.as_ptr().wrapping_add((address - self.device) as usize)
    }

    /// False once some pages have been taken away from a peer, and so from the GPU too.
    pub fn is_whole(&self) -> bool {
        arena::locate(self.host.as_ptr(), self.bytes).is_some()
    }
}
