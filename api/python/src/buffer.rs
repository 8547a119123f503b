//! Memory of ours, which any framework can wrap.

#![allow(unsafe_code)]

use std::ffi::c_int;
use std::ptr::null_mut;
use std::sync::Arc;

use pyo3::exceptions::{PyBufferError, PyMemoryError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use ringfold_engine::device::{Device, Memory};
use ringfold_engine::reduce::{DType, Form};
use ringfold_engine::{Error, ErrorKind, Result, Span, arena};

use crate::arguments::{Given, dtype_name};
use crate::array::dlpack::Owner;
use crate::array::{self, dlpack, protocol};
use crate::cuda::{Site, Stream};
use crate::wait::{discard, released};

/// An array in memory that the ranks of this host can reach, or on this rank's GPU.
///
/// Wrap it with no copy by `numpy.asarray` or `torch.from_dlpack`. The memory lasts as long as
/// anything wraps it, and may outlive the group. A forked child shares it with its parent.
///
/// One on a GPU offers DLPack alone. Like `cudaFree`, its end waits for all the work on that GPU.
#[pyclass(frozen, weakref, module = "ringfold")]
pub(crate) struct Buffer {
    pub(crate) span: Span,
    pub(crate) dtype: DType,
    /// If it is on a GPU.
    pub(crate) site: Option<Arc<Site>>,
    shape: Vec<isize>,
    stride_bytes: Vec<isize>,
    owner: Arc<dyn Send + Sync>,
}

// SAFETY: `owner` keeps the memory, which Rust never reads or writes through a buffer.
unsafe impl Send for Buffer {}
// SAFETY: as above.
unsafe impl Sync for Buffer {}

/// An address from the arena.
struct Allocation(usize);

impl Drop for Allocation {
    fn drop(&mut self) {
        // SAFETY: whatever uses the memory holds this.
        unsafe { arena::free(self.0 as *mut u8) };
    }
}

/// It is dropped with the GIL held.
struct DeviceAllocation(Option<Memory>);

impl Drop for DeviceAllocation {
    fn drop(&mut self) {
        discard(self.0.take());
    }
}

/// It saturates, and so is refused, if it would overflow.
pub(crate) fn count(shape: &[usize]) -> usize {
    shape.iter().fold(1, |count, &length| count.saturating_mul(length))
}

impl Buffer {
    pub(crate) fn zeroed(shape: &[usize], dtype: DType) -> Result<Self> {
        let bytes = count(shape).saturating_mul(dtype.bytes(Form::Element));
        let data = arena::allocate(bytes).map_err(|error| {
            Error::new(ErrorKind::System, format!("cannot allocate {bytes} bytes: {error}"))
        })?;
        let owner = Arc::new(Allocation(data.as_ptr() as usize));
        // SAFETY: we have just allocated that much.
        Ok(unsafe { Self::within(owner, data.as_ptr(), None, shape, dtype) })
    }

    /// `allocate` gives so many bytes of zeroes, and says where.
    pub(crate) fn zeroed_on_gpu(
        py: Python<'_>,
        shape: &[usize],
        dtype: DType,
        allocate: impl FnOnce(usize) -> PyResult<(Device, Memory)>,
    ) -> PyResult<Self> {
        let (device, memory) = allocate(count(shape).saturating_mul(dtype.bytes(Form::Element)))?;
        let data = memory.address() as *mut u8;
        let keep = array::keep(py, DeviceAllocation(Some(memory)));
        let owner = Owner::new(keep.ok_or_else(|| PyMemoryError::new_err(()))?.bind(py));
        // SAFETY: we have just allocated that much.
        Ok(unsafe { Self::within(Arc::new(owner), data, Some(Site::new(device)), shape, dtype) })
    }

    /// # Safety
    /// `data` holds such an array for as long as `owner` lives.
    pub(crate) unsafe fn within(
        owner: Arc<dyn Send + Sync>,
        data: *mut u8,
        site: Option<Arc<Site>>,
        shape: &[usize],
        dtype: DType,
    ) -> Self {
        let span = Span { data, count: count(shape) };
        let shape: Vec<_> = shape.iter().map(|&n| n.try_into().unwrap_or(isize::MAX)).collect();
        let stride_bytes = dlpack::strides(&shape, dtype.bytes(Form::Element) as isize);
        Self { span, dtype, site, shape, stride_bytes, owner }
    }
}

#[pymethods]
impl Buffer {
    /// The length of each axis. The order is C's.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, &self.shape)
    }

    /// The name of the elements' type, such as "float32".
    #[getter]
    fn dtype(&self) -> &'static str {
        dtype_name(self.dtype)
    }

    /// The size in bytes.
    #[getter]
    fn nbytes(&self) -> usize {
        self.span.count * self.dtype.bytes(Form::Element)
    }

    unsafe fn __getbuffer__(
        this: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let (buffer, wants) = (this.get(), |flag| flags & flag == flag);
        // SAFETY: Python gives us the view to fill.
        let view = unsafe { &mut *view };
        *view = ffi::Py_buffer::new();
        if buffer.site.is_some() {
            return Err(PyBufferError::new_err("the buffer is on a GPU: use DLPack"));
        } else if wants(ffi::PyBUF_FORMAT) {
            let lack = || PyBufferError::new_err("the buffer protocol has no bfloat16: use DLPack");
            view.format = protocol::format(buffer.dtype).ok_or_else(lack)?.as_ptr().cast_mut();
        }
        let long_axes = buffer.shape.iter().filter(|&&length| length > 1).count();
        if wants(ffi::PyBUF_F_CONTIGUOUS) && long_axes > 1 {
            return Err(PyBufferError::new_err("the buffer is in C order"));
        }
        let list = |flag, list: &[isize]| match wants(flag) && !list.is_empty() {
            true => list.as_ptr().cast_mut(),
            false => null_mut(),
        };
        view.shape = list(ffi::PyBUF_ND, &buffer.shape);
        view.strides = list(ffi::PyBUF_STRIDES, &buffer.stride_bytes);
        view.ndim = if wants(ffi::PyBUF_ND) { buffer.shape.len() as c_int } else { 1 };
        (view.buf, view.len) = (buffer.span.data.cast(), buffer.nbytes() as isize);
        view.itemsize = buffer.dtype.bytes(Form::Element) as isize;
        view.obj = this.into_ptr();
        Ok(())
    }

    /// A DLPack capsule for the same memory. On a GPU, `stream` waits for the calls that write it.
    #[pyo3(signature = (*, stream=None, max_version=None, dl_device=None, copy=None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Given,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(i32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let device = self.__dlpack_device__();
        let is_elsewhere = dl_device.is_some_and(|wanted| wanted != device);
        if (stream.is_some() && self.site.is_none()) || is_elsewhere || copy == Some(true) {
            let place = if self.site.is_some() { "on its GPU" } else { "in the host's memory" };
            return Err(PyBufferError::new_err(format!("a buffer gives only itself, {place}")));
        }
        // By -1, a consumer says that it sees to the order itself.
        if let Some(site) = &self.site
            && stream.and_then(|stream| stream.extract().ok()) != Some(-1)
        {
            let stream = Stream::read(stream).map_err(|refusal| refusal.raise(py))?;
            released(py, || site.hand_to(stream.unwrap_or_default()))?;
        }
        let (array, owner) = ((self.span.data, self.dtype, &*self.shape), Arc::clone(&self.owner));
        dlpack::export(py, array, device, Box::new(owner), max_version >= Some((1, 0)))
    }

    /// DLPack's name for the host's memory, or for the GPU.
    fn __dlpack_device__(&self) -> (i32, i32) {
        self.site.as_ref().map_or((dlpack::CPU, 0), |it| (dlpack::CUDA, it.device.ordinal() as i32))
    }

    fn __repr__(&self) -> String {
        let place = self.site.as_ref().map(|site| format!(" on cuda:{}", site.device.ordinal()));
        format!(
            "<ringfold.Buffer of {:?} {}{}>",
            self.shape,
            self.dtype(),
            place.unwrap_or_default()
        )
    }
}
