//! A GPU, and which pointers are its own.

use std::ffi::{c_int, c_void};
use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUdevice_attribute::*, CUpointer_attribute::*};

use super::{Result, call};
use crate::fork::Generation;

/// The first whose streams can wait for a word of memory with no option to the kernel's module.
const VERSION_MIN: c_int = 12_000;

/// A GPU whose primary context we keep for the life of the process.
#[derive(Clone, Copy, Debug)]
pub struct Device {
    ordinal: usize,
    device: sys::CUdevice,
    pub(super) context: sys::CUcontext,
    pub(super) generation: Generation,
}

// SAFETY: the driver's handles serve any thread.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

/// While this lasts, a device's context is the thread's current one.
pub(super) struct Current(std::marker::PhantomData<*mut ()>);

/// Where some device memory is.
#[derive(Clone, Copy, Debug)]
pub struct Residence {
    /// That of its device.
    pub ordinal: usize,
    /// The end of its allocation.
    pub end: usize,
    /// Whether the host can reach it too.
    pub is_managed: bool,
    /// Null for memory that belongs to no context in particular.
    context: sys::CUcontext,
}

/// `None` for host memory, page-locked or not. This never loads or initialises the driver.
#[inline]
pub fn locate(pointer: *const u8) -> Option<Residence> {
    if super::is_loaded() { ask_driver(pointer) } else { None }
}

/// Whether the host would fault on it.
#[inline]
pub fn is_device_only(pointer: *const u8) -> bool {
    locate(pointer).is_some_and(|home| !home.is_managed)
}

#[cold]
fn ask_driver(pointer: *const u8) -> Option<Residence> {
    let (mut kind, mut ordinal, mut context) = (0u32, 0 as c_int, null_mut::<sys::CUctx_st>());
    let (mut start, mut bytes, mut is_managed) = (0u64, 0usize, 0u32);
    let mut questions = [
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
        CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_CONTEXT,
        CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        CU_POINTER_ATTRIBUTE_IS_MANAGED,
    ];
    let mut answers: [*mut c_void; 6] = [
        (&raw mut kind).cast(),
        (&raw mut ordinal).cast(),
        (&raw mut context).cast(),
        (&raw mut start).cast(),
        (&raw mut bytes).cast(),
        (&raw mut is_managed).cast(),
    ];
    // SAFETY: each answer has the documented type. If nobody has called `cuInit`, this just fails.
    let result = unsafe {
        super::presence::ask_about_pointers()?(
            6,
            questions.as_mut_ptr(),
            answers.as_mut_ptr(),
            pointer as u64,
        )
    };
    let is_device = kind == sys::CUmemorytype::CU_MEMORYTYPE_DEVICE as u32;
    (result == 0 && is_device).then(|| Residence {
        ordinal: ordinal as usize,
        end: start as usize + bytes,
        is_managed: is_managed != 0,
        context,
    })
}

fn start_driver() -> Result<()> {
    let mut version = 0;
    // SAFETY: the other calls come only once the library has been found.
    unsafe {
        if !sys::is_culib_present() {
            return Err("there is no CUDA driver: libcuda.so.1 cannot be loaded".into());
        }
        call!(cuDriverGetVersion(&raw mut version))?;
        if version < VERSION_MIN {
            let [found, least] =
                [version, VERSION_MIN].map(|it| format!("{}.{}", it / 1000, it % 1000 / 10));
            return Err(format!(
                "the CUDA driver is too old: it offers CUDA {found}, and {least} is needed"
            ));
        }
        call!(cuInit(0))
    }
}

impl Device {
    /// How many this process sees. This loads the driver, if need be.
    pub fn count() -> Result<usize> {
        let mut count = 0;
        start_driver()?;
        // SAFETY: it only writes its answer.
        unsafe { call!(cuDeviceGetCount(&raw mut count)) }.map(|()| count as usize)
    }

    /// Makes its primary context, unless the program has.
    pub fn open(ordinal: usize) -> Result<Self> {
        let (count, mut device, mut context) = (Self::count()?, 0, null_mut());
        if ordinal >= count {
            return Err(format!("there is no such GPU: this process sees {count}"));
        }
        // SAFETY: each call only writes its answer.
        unsafe {
            call!(cuDeviceGet(&raw mut device, ordinal as c_int))?;
            call!(cuDevicePrimaryCtxRetain(&raw mut context, device))?;
        }
        Ok(Self { ordinal, device, context, generation: Generation::current() })
    }

    /// The ordinal of the device that this thread has selected, if it has.
    pub fn selected() -> Option<usize> {
        let mut device = 0;
        // SAFETY: the driver is loaded, and only writes its answer.
        let ask = |device| unsafe { call!(cuCtxGetDevice(device)) };
        (super::is_loaded() && start_driver().is_ok() && ask(&raw mut device).is_ok())
            .then_some(device as usize)
    }

    /// Its number in this process.
    pub fn ordinal(&self) -> usize {
        self.ordinal
    }

    /// False in a forked child, which cannot use CUDA.
    pub fn is_ours(&self) -> bool {
        self.generation.is_current()
    }

    /// Whether our streams can reach memory of this device.
    pub fn shares_context(&self, memory: &Residence) -> bool {
        memory.context.is_null() || memory.context == self.context
    }

    /// If a NIC can write to its memory: whether a stream must then flush before it reads.
    pub fn gpudirect(&self) -> Result<bool> {
        let ordered = sys::CUGPUDirectRDMAWritesOrdering::CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
        if self.attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) == 0 {
            Err("its driver offers no dma-buf, which needs the open kernel modules".into())
        } else if self.attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING)
            >= ordered as c_int
        {
            Ok(false)
        } else if self.attribute(CU_DEVICE_ATTRIBUTE_CAN_FLUSH_REMOTE_WRITES) != 0 {
            Ok(true)
        } else {
            Err("its GPU cannot order a kernel after the writes of a NIC".into())
        }
    }

    /// How much of its memory no process is using.
    pub fn free_bytes(&self) -> Result<usize> {
        let (_current, mut free, mut total) = (self.enter()?, 0, 0);
        // SAFETY: it only writes its answers.
        unsafe { call!(cuMemGetInfo_v2(&raw mut free, &raw mut total)) }.map(|()| free)
    }

    /// Zero if the driver does not know it.
    fn attribute(&self, attribute: sys::CUdevice_attribute) -> c_int {
        let mut value = 0;
        // SAFETY: it only writes its answer.
        unsafe { call!(cuDeviceGetAttribute(&raw mut value, attribute, self.device)) }
            .map_or(0, |()| value)
    }

    /// Copies from the device, after the work on the default stream.
    ///
    /// # Safety
    /// `from` is this device's memory, of that length.
    pub unsafe fn read(&self, from: *const u8, into: &mut [u8]) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the caller's promise, and the copy is over when this returns.
        unsafe { call!(cuMemcpyDtoH_v2(into.as_mut_ptr().cast(), from as u64, into.len())) }
    }

    /// Copies to the device, after the work on the default stream.
    ///
    /// # Safety
    /// `into` is this device's memory, of that length.
    pub unsafe fn write(&self, from: &[u8], into: *mut u8) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: the caller's promise.
        unsafe {
            call!(cuMemcpyHtoD_v2(into as u64, from.as_ptr().cast(), from.len()))?;
            // A copy from pageable memory returns before it has arrived.
            call!(cuStreamSynchronize(null_mut()))
        }
    }

    pub(super) fn enter(&self) -> Result<Current> {
        if !self.is_ours() {
            return Err("a forked child cannot use its parent's GPU".into());
        }
        // SAFETY: we never release the context.
        unsafe { call!(cuCtxPushCurrent_v2(self.context)) }.map(|()| Current(Default::default()))
    }

    /// For a destructor, which can tell nobody of a failure.
    pub(super) fn dispose(&self, release: impl FnOnce() -> sys::CUresult) {
        if let Ok(_current) = self.enter() {
            release();
        }
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        let mut popped = null_mut();
        // SAFETY: this thread has pushed one.
        unsafe { sys::cuCtxPopCurrent_v2(&raw mut popped) };
    }
}
