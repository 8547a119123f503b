//! The buffer protocol.

use std::ffi::CStr;
use std::slice;

use pyo3::ffi;
use pyo3::prelude::*;
use ringfold_engine::reduce::DType;

use super::Layout;
use crate::arguments::Object;
use crate::error::Refusal;

/// Boxed, because some exporters make it point into itself.
pub(super) struct View(Box<ffi::Py_buffer>);

impl View {
    /// `None` for an object that has no such protocol, or that fails at it but offers DLPack.
    #[inline]
    pub(super) fn of(object: Object) -> Result<Option<Self>, Refusal> {
        // Not all zeroes, for which the compiler would use `calloc` and so miss the thread's cache.
        let mut view = Box::new(ffi::Py_buffer { itemsize: 1, ..ffi::Py_buffer::new() });
        // SAFETY: we hold the GIL, and the view is ours to have filled.
        unsafe {
            if ffi::PyObject_CheckBuffer(object.as_ptr()) == 0 {
                return Ok(None);
            } else if ffi::PyObject_GetBuffer(object.as_ptr(), &mut *view, ffi::PyBUF_RECORDS_RO)
                == 0
            {
                return Ok(Some(Self(view)));
            }
        }
        let cause = PyErr::fetch(object.py());
        match object.hasattr("__dlpack__") {
            Ok(true) => Ok(None),
            _ => Err(Refusal::because("is of an unsupported kind", cause)),
        }
    }

    #[inline]
    pub(super) fn layout(&self) -> Result<Layout<'_>, String> {
        let view = &*self.0;
        // SAFETY: the exporter keeps these until the view is released. Each list has `ndim` entries.
        let (format, [shape, strides]) = unsafe {
            let list = |start: *mut isize| {
                (!start.is_null()).then(|| slice::from_raw_parts(start, view.ndim as usize))
            };
            let format = if view.format.is_null() { c"B" } else { CStr::from_ptr(view.format) };
            (format.to_bytes(), [view.shape, view.strides].map(list))
        };
        Ok(Layout {
            data: view.buf.cast(),
            dtype: dtype(format, view.itemsize)?,
            gpu: None,
            is_read_only: view.readonly != 0,
            shape: shape.unwrap_or_default(),
            strides,
            stride_bytes: 1,
        })
    }
}

impl Drop for View {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it was filled by `PyObject_GetBuffer`, and we hold the GIL.
        Python::attach(|_| unsafe { ffi::PyBuffer_Release(&mut *self.0) });
    }
}

#[inline]
fn dtype(format: &[u8], width: isize) -> Result<DType, String> {
    use DType::*;
    let is_little = cfg!(target_endian = "little");
    let (is_native, code) = match format {
        [b'<', code @ ..] => (is_little, code),
        [b'>' | b'!', code @ ..] => (!is_little, code),
        [b'@' | b'=' | b'^', code @ ..] | code => (true, code),
    };
    if !is_native && width > 1 {
        return Err("is byte-swapped: convert it to this machine's byte order".into());
    }
    let sized = |types: [DType; 4]| match width {
        1 | 2 | 4 | 8 => Some(types[width.ilog2() as usize]),
        _ => None,
    };
    let dtype = match (code, width) {
        (b"f", 4) => Some(F32),
        (b"d", 8) => Some(F64),
        (b"e", 2) => Some(F16),
        (b"?", 1) => Some(Bool),
        (b"b" | b"h" | b"i" | b"l" | b"q" | b"n", _) => sized([I8, I16, I32, I64]),
        (b"B" | b"H" | b"I" | b"L" | b"Q" | b"N" | b"c", _) => sized([U8, U16, U32, U64]),
        _ => None,
    };
    dtype.ok_or_else(|| {
        let kind = match code {
            [b'Z', ..] => "complex numbers",
            b"O" => "Python objects",
            b"g" => "long doubles",
            _ => "strings or records",
        };
        format!(
            "holds {kind} (format {:.40}), which are unsupported",
            String::from_utf8_lossy(format)
        )
    })
}

/// There is none for bfloat16.
pub(crate) fn format(dtype: DType) -> Option<&'static CStr> {
    use DType::*;
    Some(match dtype {
        Bf16 => return None,
        F16 => c"e",
        F32 => c"f",
        F64 => c"d",
        I8 => c"b",
        I16 => c"h",
        I32 => c"i",
        I64 => c"l",
        U8 => c"B",
        U16 => c"H",
        U32 => c"I",
        U64 => c"L",
        Bool => c"?",
    })
}
