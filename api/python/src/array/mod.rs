//! Borrows the memory of a Python object.
//!
//! The engine sees an array as its elements in C order, end to end. Those of an array that does not
//! lie so pass through a [`Stage`], unless they are on a GPU, whose memory the host never touches.

#![allow(unsafe_code)]

pub(crate) mod dlpack;
pub(crate) mod protocol;
mod stage;

use std::sync::Arc;

use pyo3::prelude::*;
use ringfold_engine::reduce::{DType, Form};
use ringfold_engine::{Span, device};

use self::stage::Stage;
use crate::arguments::Object;
use crate::buffer::Buffer;
use crate::cuda::{Site, Stream};
use crate::error::Refusal;
use crate::wait::released;

/// What a call does with an array.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Access {
    Read,
    /// Replaces all of its elements.
    Write,
    Update,
}

/// An array as its exporter describes it.
struct Layout<'a> {
    data: *mut u8,
    dtype: DType,
    gpu: Option<usize>,
    is_read_only: bool,
    shape: &'a [isize],
    /// In units of `stride_bytes`. With none, the order is C's.
    strides: Option<&'a [isize]>,
    stride_bytes: isize,
}

/// Keeps the memory where it is. It is dropped with the GIL held.
#[expect(dead_code, reason = "the fields are only held")]
enum Lease {
    Protocol(protocol::View),
    Object(Py<PyAny>),
}

pub(crate) struct Array {
    /// The array itself, or its stage.
    pub(crate) span: Span,
    pub(crate) dtype: DType,
    /// The ordinal of the GPU that it is on.
    pub(crate) gpu: Option<usize>,
    /// For device memory of our own that the call writes.
    pub(crate) site: Option<Arc<Site>>,
    stage: Option<Box<Stage>>,
    _lease: Lease,
}

// SAFETY: the lease keeps the memory valid on any thread. As with NumPy's own functions that release
// the GIL, it is for the program to leave an array alone while a call has it.
unsafe impl Send for Array {}
// SAFETY: as above.
unsafe impl Sync for Array {}

impl Array {
    /// `name` is what errors call it. One that is on a GPU is ready for work on `stream`.
    #[inline]
    pub(crate) fn new(
        name: &str,
        object: Object,
        access: Access,
        stream: Option<Stream>,
    ) -> Result<Self, Refusal> {
        Self::borrow(object, access, stream.unwrap_or_default())
            .map_err(|refusal| Refusal { reason: format!("{name} {}", refusal.reason), ..refusal })
    }

    pub(crate) fn list(
        name: &str,
        objects: Object,
        access: Access,
        stream: Option<Stream>,
    ) -> Result<Vec<Self>, Refusal> {
        let cannot = |cause| Refusal::because(format!("{name} is not a list of arrays"), cause);
        let borrow = |(index, object): (usize, PyResult<_>)| {
            Self::new(&format!("{name}[{index}]"), &object.map_err(cannot)?, access, stream)
        };
        objects.try_iter().map_err(cannot)?.enumerate().map(borrow).collect()
    }

    #[inline]
    fn borrow(object: Object, access: Access, stream: Stream) -> Result<Self, Refusal> {
        if let Ok(buffer) = object.cast_exact::<Buffer>() {
            let &Buffer { span, dtype, ref site, .. } = buffer.get();
            if let Some(site) = site {
                released(object.py(), || site.hand_to(stream))
                    .map_err(|cause| Refusal::because("cannot be used on this stream", cause))?;
            }
            let gpu = site.as_ref().map(|site| site.device.ordinal());
            let site = site.clone().filter(|_| access != Access::Read);
            let _lease = Lease::Object(object.clone().unbind());
            Ok(Self { span, dtype, gpu, site, stage: None, _lease })
        } else if let Some(view) = protocol::View::of(object)? {
            let layout = view.layout()?;
            let (dtype, (span, stage)) = (layout.dtype, layout.place(access)?);
            Ok(Self { span, dtype, gpu: None, site: None, stage, _lease: Lease::Protocol(view) })
        } else {
            let capsule = dlpack::capsule(object, stream)?;
            let layout = dlpack::layout(&capsule, access)?;
            let (dtype, gpu, (span, stage)) = (layout.dtype, layout.gpu, layout.place(access)?);
            // The engine would take it for the host's.
            let is_unknown = |data: usize| device::locate(data as *const u8).is_none();
            let data = span.data as usize;
            if gpu.is_some() && span.count > 0 && object.py().detach(|| is_unknown(data)) {
                return Err("is said to be on a GPU, but is not CUDA's memory".to_owned().into());
            }
            Ok(Self {
                span,
                dtype,
                gpu,
                site: None,
                stage,
                _lease: Lease::Object(capsule.unbind()),
            })
        }
    }

    pub(crate) fn is_staged(&self) -> bool {
        self.stage.is_some()
    }

    pub(crate) fn bytes(&self) -> *mut [u8] {
        let length = self.span.count * self.dtype.bytes(Form::Element);
        std::ptr::slice_from_raw_parts_mut(self.span.data, length)
    }

    /// Before a call: makes `span` hold the elements. It needs no GIL.
    #[inline]
    pub(crate) fn load(&self) {
        // SAFETY: the lease keeps the array that the stage was made for.
        self.stage.iter().for_each(|stage| unsafe { stage.load() });
    }

    /// After a call that has succeeded: makes the array hold what `span` does. It needs no GIL.
    #[inline]
    pub(crate) fn store(&self) {
        // SAFETY: as in `load`. A stage that writes was made for a writable array.
        self.stage.iter().for_each(|stage| unsafe { stage.store() });
    }
}

impl Layout<'_> {
    #[inline]
    fn place(&self, access: Access) -> Result<(Span, Option<Box<Stage>>), String> {
        if self.is_read_only && access != Access::Read {
            return Err("is read-only, and this call writes to it".into());
        }
        let width = self.dtype.bytes(Form::Element);
        let count = self.shape.iter().fold(1, |count: usize, &n| count.saturating_mul(n as usize));
        if count == 0 {
            Ok((Span { data: std::ptr::dangling_mut(), count }, None))
        } else if self.is_in_order(width) && self.data.addr().is_multiple_of(width) {
            Ok((Span { data: self.data, count }, None))
        } else if self.gpu.is_some() {
            Err("is on a GPU, and so must be aligned, and contiguous in C order".into())
        } else {
            let stage = Stage::new(self, count, access)?;
            Ok((Span { data: stage.start(), count }, Some(Box::new(stage))))
        }
    }

    #[inline]
    fn is_in_order(&self, width: usize) -> bool {
        let mut expected = width as isize;
        self.shape.iter().zip(self.strides.unwrap_or_default()).rev().all(|(&length, &stride)| {
            let fits = length == 1 || stride.wrapping_mul(self.stride_bytes) == expected;
            expected = expected.wrapping_mul(length);
            fits
        })
    }
}

/// Lets a thread that has no GIL drop arrays. PyO3 then puts that off until one does.
pub(crate) fn keep(py: Python<'_>, value: impl Send + Sync + 'static) -> Option<Py<Keep>> {
    Py::new(py, Keep { _value: Box::new(value) }).ok()
}

#[pyclass(frozen, module = "ringfold._native")]
pub(crate) struct Keep {
    _value: Box<dyn Send + Sync>,
}
