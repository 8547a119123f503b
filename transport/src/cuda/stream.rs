//! Streams and events, and the work that can be queued.

use std::ffi::c_void;
use std::ptr::null_mut;

use cudarc::driver::sys;

use super::device::Current;
use super::{Address, Device, Result, call};

/// Anybody's stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stream(usize);

impl Stream {
    /// CUDA's legacy default stream.
    pub const DEFAULT: Self = Self(0);

    /// From a `CUstream` or a `cudaStream_t`.
    ///
    /// # Safety
    /// It is a stream whenever this value is used: by a call, or by the mark of a tensor that has it.
    pub unsafe fn from_raw(stream: *mut c_void) -> Self {
        Self(stream.expose_provenance())
    }

    pub(super) fn raw(self) -> sys::CUstream {
        std::ptr::with_exposed_provenance_mut(self.0)
    }
}

/// One of ours. It ignores the default stream, and its kernels go ahead of the program's.
pub struct OwnedStream(Device, Stream);

impl OwnedStream {
    /// An idle one.
    pub fn new(device: Device) -> Result<Self> {
        let (_current, mut stream, mut least, mut greatest) = (device.enter()?, null_mut(), 0, 0);
        let flags = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: each call only writes its answers, and the stream lasts until we are dropped.
        unsafe {
            call!(cuCtxGetStreamPriorityRange(&raw mut least, &raw mut greatest))?;
            call!(cuStreamCreateWithPriority(&raw mut stream, flags, greatest))?;
            Ok(Self(device, Stream::from_raw(stream.cast())))
        }
    }

    /// Its handle.
    pub fn get(&self) -> Stream {
        self.1
    }

    /// Its `CUstream`, for a framework that will know it by that for good.
    pub fn leak(self) -> usize {
        std::mem::ManuallyDrop::new(self).1.0
    }

    /// Whether all of its work is done. An error means that the context is dead, and none will be.
    pub fn is_idle(&self) -> Result<bool> {
        let _current = self.0.enter()?;
        // SAFETY: it is ours.
        match unsafe { sys::cuStreamQuery(self.1.raw()) } {
            sys::CUresult::CUDA_ERROR_NOT_READY => Ok(false),
            result => super::check("cuStreamQuery", result).map(|()| true),
        }
    }
}

impl Drop for OwnedStream {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        self.0.dispose(|| unsafe { sys::cuStreamDestroy_v2(self.1.raw()) });
    }
}

/// A place in a stream, that others can wait for.
pub struct Event(Device, sys::CUevent);

// SAFETY: the driver's handles serve any thread.
unsafe impl Send for Event {}
// SAFETY: as above.
unsafe impl Sync for Event {}

impl Event {
    /// One that has already happened.
    pub fn new(device: Device) -> Result<Self> {
        let (_current, mut event) = (device.enter()?, null_mut());
        let flags = sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        // SAFETY: it only writes its answer.
        unsafe { call!(cuEventCreate(&raw mut event, flags)) }.map(|()| Self(device, event))
    }

    /// Whether some of the work that it stands for is yet to run. None is, in a dead context.
    pub fn is_pending(&self) -> bool {
        let Ok(_current) = self.0.enter() else { return false };
        // SAFETY: it is ours.
        unsafe { sys::cuEventQuery(self.1) == sys::CUresult::CUDA_ERROR_NOT_READY }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        self.0.dispose(|| unsafe { sys::cuEventDestroy_v2(self.1) });
    }
}

/// A stream, while its context is current. No method but `synchronize` waits for the GPU, unless the
/// driver's queue is full.
pub struct Queue {
    pub(super) stream: sys::CUstream,
    _current: Current,
}

impl Device {
    /// To add work to a stream of this device.
    pub fn queue(&self, stream: Stream) -> Result<Queue> {
        Ok(Queue { stream: stream.raw(), _current: self.enter()? })
    }

    /// Whether a program's stream can be joined to ours.
    pub fn check_stream(&self, stream: Stream) -> Result<()> {
        let (queue, mut context) = (self.queue(stream)?, null_mut());
        let mut capture = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        // SAFETY: each call only writes its answer.
        unsafe {
            call!(cuStreamIsCapturing(queue.stream, &raw mut capture))?;
            if capture != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE {
                return Err("the stream is capturing a CUDA graph, which cannot hold a call".into());
            }
            call!(cuStreamGetCtx(queue.stream, &raw mut context))?;
        }
        let stranger =
            || format!("the stream is not one of GPU {}'s primary context", self.ordinal());
        (context == self.context).then_some(()).ok_or_else(stranger)
    }
}

impl Queue {
    /// Makes the event stand for all the work so far.
    pub fn record(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        unsafe { call!(cuEventRecord(event.1, self.stream)) }
    }

    /// Later work waits for what the event stands for now.
    pub fn follow(&self, event: &Event) -> Result<()> {
        // SAFETY: both are live.
        unsafe { call!(cuStreamWaitEvent(self.stream, event.1, 0)) }
    }

    /// Waits, on this thread, for all the work so far.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: it is live.
        unsafe { call!(cuStreamSynchronize(self.stream)) }
    }

    /// Later work waits until a word has counted up to `value`, which may wrap. No kernel runs
    /// meanwhile. With `flush`, that work also sees what a NIC wrote before.
    ///
    /// # Safety
    /// For this method and the rest: the memory lasts until the work is done.
    pub unsafe fn wait_for(&self, word: Address, value: u32, flush: bool) -> Result<()> {
        use sys::CUstreamWaitValue_flags::*;
        let flush = if flush { CU_STREAM_WAIT_VALUE_FLUSH as u32 } else { 0 };
        let flags = CU_STREAM_WAIT_VALUE_GEQ as u32 | flush;
        // SAFETY: the caller's promise.
        unsafe { call!(cuStreamWaitValue32_v2(self.stream, word, value, flags)) }
    }

    /// Stores a word, once all that the earlier work wrote can be seen from anywhere.
    ///
    /// # Safety
    /// That of [`Self::wait_for`].
    pub unsafe fn store(&self, word: Address, value: u32) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuStreamWriteValue32_v2(self.stream, word, value, 0)) }
    }

    /// Fills device memory with zeroes.
    ///
    /// # Safety
    /// That of [`Self::wait_for`].
    pub unsafe fn zero(&self, start: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemsetD8Async(start, 0, bytes, self.stream)) }
    }

    /// Has a copy engine move bytes to page-locked memory.
    ///
    /// # Safety
    /// That of [`Self::wait_for`].
    pub unsafe fn download(&self, to: *mut u8, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, self.stream)) }
    }

    /// Has the driver move bytes within device memory, which may be a peer's.
    ///
    /// # Safety
    /// That of [`Self::wait_for`].
    pub unsafe fn transfer(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyDtoDAsync_v2(to, from, bytes, self.stream)) }
    }

    /// Has a copy engine move bytes from page-locked memory.
    ///
    /// # Safety
    /// That of [`Self::wait_for`].
    pub unsafe fn upload(&self, to: Address, from: *const u8, bytes: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { call!(cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, self.stream)) }
    }
}
