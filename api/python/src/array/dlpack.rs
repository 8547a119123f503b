//! DLPack, in both directions, with and without a version.

use std::ffi::{CStr, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::slice;

use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{IntoPyDict, PyCapsule};
use pyo3::{ffi, intern};
use ringfold_engine::device;
use ringfold_engine::reduce::{DType, Form};

use super::{Access, Layout};
use crate::arguments::Object;
use crate::cuda::Stream;
use crate::error::Refusal;

pub(crate) const CPU: i32 = 1;
pub(crate) const CUDA: i32 = 2;
/// The second is managed memory, which we treat as its GPU's alone.
const ON_GPU: [i32; 2] = [CUDA, 13];
/// Page-locked memory of CUDA and of ROCm, which is the host's.
const PINNED: [i32; 2] = [3, 11];
const IS_READ_ONLY: u64 = 1;
const IS_COPIED: u64 = 2;
const UNVERSIONED: &CStr = c"dltensor";
const VERSIONED: &CStr = c"dltensor_versioned";

// DLPack's lengths and strides are read as `isize`.
const _: () = assert!(isize::BITS == 64);

#[repr(C)]
struct Tensor {
    data: *mut u8,
    device: [i32; 2],
    ndim: i32,
    element: Element,
    shape: *const isize,
    strides: *const isize,
    byte_offset: u64,
}

#[derive(Clone, Copy, PartialEq)]
#[repr(C)]
struct Element {
    code: u8,
    bits: u8,
    lanes: u16,
}

#[repr(C)]
struct Unversioned {
    tensor: Tensor,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut c_void),
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut c_void),
    flags: u64,
    tensor: Tensor,
}

impl Element {
    fn of(dtype: DType) -> Self {
        use DType::*;
        let code = match dtype {
            I8 | I16 | I32 | I64 => 0,
            U8 | U16 | U32 | U64 => 1,
            F16 | F32 | F64 => 2,
            Bf16 => 4,
            Bool => 6,
        };
        Self { code, bits: 8 * dtype.bytes(Form::Element) as u8, lanes: 1 }
    }
}

/// We only borrow from the capsule, so its own destructor tells the exporter when we are done.
/// The exporter of a GPU's memory makes `stream` wait for whatever it has queued on that.
pub(super) fn capsule<'py>(
    object: Object<'_, 'py>,
    stream: Stream,
) -> Result<Bound<'py, PyAny>, Refusal> {
    let py = object.py();
    if object.is_exact_instance_of::<PyCapsule>() {
        return Ok(object.clone());
    }
    let Ok(export) = object.getattr(intern!(py, "__dlpack__")) else {
        let class = object.get_type().name().map_or(String::new(), |name| name.to_string());
        return Err(
            format!("is a {class}, which has neither the buffer protocol nor DLPack").into()
        );
    };
    let stream = is_on_gpu(object).then(|| (intern!(py, "stream"), stream.for_dlpack()));
    let ask = |is_versioned: bool| {
        let options = stream.into_py_dict(py)?;
        if is_versioned {
            options.set_item(intern!(py, "max_version"), (1, 0))?;
        }
        export.call((), Some(&options))
    };
    match ask(true) {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => ask(false),
        outcome => outcome,
    }
    .map_err(|cause| Refusal::because("is of an unsupported kind", cause))
}

/// Asking takes some frameworks microseconds, which a program with no driver is spared.
fn is_on_gpu(object: Object) -> bool {
    let ask = || object.call_method0(intern!(object.py(), "__dlpack_device__"))?.extract();
    device::is_loaded() && ask().is_ok_and(|(kind, _): (i32, i32)| ON_GPU.contains(&kind))
}

pub(super) fn layout<'a>(capsule: Object<'a, '_>, access: Access) -> Result<Layout<'a>, String> {
    // SAFETY: a capsule with one of these names holds that struct, for as long as it lives.
    let (tensor, flags) = unsafe {
        if let Some(managed) = content(capsule.as_ptr(), VERSIONED) {
            let managed = managed.cast::<Versioned>();
            match (*managed).version {
                [1, _] => (&(*managed).tensor, (*managed).flags),
                [major, _] => return Err(format!("is in DLPack {major}, which is unsupported")),
            }
        } else if let Some(managed) = content(capsule.as_ptr(), UNVERSIONED) {
            (&(*managed.cast::<Unversioned>()).tensor, 0)
        } else {
            return Err("is not a DLPack capsule, or is one that has been used".into());
        }
    };
    let (Element { code, bits, .. }, [kind, ordinal]) = (tensor.element, tensor.device);
    let gpu = ON_GPU.contains(&kind).then_some(ordinal as usize);
    if kind != CPU && !PINNED.contains(&kind) && gpu.is_none() {
        return Err(format!(
            "is not in the host's memory, nor in CUDA's: its DLPack device type is {kind}"
        ));
    } else if flags & IS_COPIED != 0 && access != Access::Read {
        return Err("gives only a copy of itself, and this call writes to it".into());
    }
    let dtype = DType::ALL.into_iter().find(|&dtype| Element::of(dtype) == tensor.element);
    let dtype = dtype.ok_or_else(|| {
        format!("holds an unsupported type: DLPack's code {code}, of {bits} bits")
    })?;
    let list = |start: *const isize| {
        // SAFETY: each list has `ndim` entries, and lasts as long as the tensor.
        (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start, tensor.ndim as usize) })
    };
    Ok(Layout {
        data: tensor.data.wrapping_add(tensor.byte_offset as usize),
        dtype,
        gpu,
        is_read_only: flags & IS_READ_ONLY != 0,
        shape: list(tensor.shape).unwrap_or_default(),
        strides: list(tensor.strides),
        stride_bytes: dtype.bytes(Form::Element) as isize,
    })
}

/// # Safety
/// The object is live, and we hold the GIL.
unsafe fn content(object: *mut ffi::PyObject, name: &CStr) -> Option<*mut c_void> {
    // SAFETY: the caller's promise. Neither function fails or raises.
    unsafe {
        (ffi::PyCapsule_IsValid(object, name.as_ptr()) != 0)
            .then(|| ffi::PyCapsule_GetPointer(object, name.as_ptr()))
    }
}

/// Keeps a Python object for an export. A consumer may call the deleter after releasing the GIL behind
/// PyO3's back, and a `Py` that was dropped there would be freed without it.
pub(crate) struct Owner(ManuallyDrop<Py<PyAny>>);

impl Owner {
    pub(crate) fn new(object: Object) -> Self {
        Self(ManuallyDrop::new(object.clone().unbind()))
    }
}

impl Drop for Owner {
    fn drop(&mut self) {
        // SAFETY: we own a reference, and give it up with the GIL held. Once the interpreter has begun
        // to end, the GIL cannot be taken, and the object is leaked.
        unsafe {
            if ffi::Py_IsInitialized() != 0 {
                let state = ffi::PyGILState_Ensure();
                ffi::Py_DecRef(self.0.as_ptr());
                ffi::PyGILState_Release(state);
            }
        }
    }
}

/// What a capsule of ours points to. The header comes first, so that it has the same address.
#[repr(C)]
struct Export<Header> {
    header: Header,
    _lists: [Vec<isize>; 2],
    _owner: Box<dyn Send>,
}

/// A capsule for elements in C order. `owner` is dropped when their user is done, on any thread.
pub(crate) fn export<'py>(
    py: Python<'py>,
    (data, dtype, shape): (*mut u8, DType, &[isize]),
    device: (i32, i32),
    owner: Box<dyn Send>,
    is_versioned: bool,
) -> PyResult<Bound<'py, PyAny>> {
    let lists = [shape.to_vec(), strides(shape, 1)];
    let tensor = Tensor {
        data,
        device: device.into(),
        ndim: shape.len() as i32,
        element: Element::of(dtype),
        shape: lists[0].as_ptr(),
        strides: lists[1].as_ptr(),
        byte_offset: 0,
    };
    let context = null_mut();
    let (name, export) = if is_versioned {
        let header =
            Versioned { version: [1, 0], context, deleter: delete::<Versioned>, flags: 0, tensor };
        (VERSIONED, Box::into_raw(Box::new(Export { header, _lists: lists, _owner: owner })).cast())
    } else {
        let header = Unversioned { tensor, context, deleter: delete::<Unversioned> };
        let export = Export { header, _lists: lists, _owner: owner };
        (UNVERSIONED, Box::into_raw(Box::new(export)).cast())
    };
    // SAFETY: we hold the GIL, the name is static, and the result is a new reference or null.
    unsafe {
        Bound::from_owned_ptr_or_err(py, ffi::PyCapsule_New(export, name.as_ptr(), Some(destroy)))
    }
}

/// Those of C order, in which an element takes `unit`.
pub(crate) fn strides(shape: &[isize], unit: isize) -> Vec<isize> {
    let inner = |axis: usize| shape[axis + 1..].iter().fold(unit, |all, &n| all.saturating_mul(n));
    (0..shape.len()).map(inner).collect()
}

unsafe extern "C" fn delete<Header>(export: *mut c_void) {
    // SAFETY: it is the box that `export` made, and DLPack deletes it once.
    drop(unsafe { Box::from_raw(export.cast::<Export<Header>>()) });
}

/// Whoever takes the tensor renames the capsule, and deletes the tensor later.
unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
    // SAFETY: Python calls this with the GIL held, on a capsule that `export` made.
    unsafe {
        content(capsule, VERSIONED).inspect(|&export| delete::<Versioned>(export));
        content(capsule, UNVERSIONED).inspect(|&export| delete::<Unversioned>(export));
    }
}
