//! Which GPU an ordinal means. Only CUDA's driver knows for sure, since that depends on
//! `CUDA_VISIBLE_DEVICES`, on `CUDA_DEVICE_ORDER`, and on its own idea of which GPU is fastest.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_int, c_uint};

use libloading::os::unix::{Library, RTLD_LAZY};

use super::Address;

const LIBRARY_NAME: &str = "libcuda.so.1";

/// Every GPU that this process may use, by ordinal.
///
/// This starts the driver, which holds on to the GPUs and does not work in a forked child. So
/// it is only for a process that is sure to use CUDA, or exists for nothing else.
pub fn visible_gpus() -> Result<Vec<Address>, String> {
    let driver = Driver::open(libc::RTLD_NODELETE)?;
    let mut count = 0;
    // SAFETY: these are their types in cuda.h.
    unsafe {
        driver.call("cuInit", |f: unsafe extern "C" fn(c_uint) -> c_int| f(0))?;
        driver.call("cuDeviceGetCount", |f: Getter| f(&mut count))?;
    }
    (0..count).map(|ordinal| driver.address(Some(ordinal))).collect()
}

/// The GPU with this ordinal, or else that of this thread's context, if the program has already
/// started the driver. This neither loads nor starts it.
pub(crate) fn gpu_in_use(ordinal: Option<usize>) -> Option<Address> {
    let ordinal = ordinal.map(c_int::try_from).transpose().ok()?;
    Driver::open(libc::RTLD_NOLOAD).ok()?.address(ordinal).ok()
}

type Getter = unsafe extern "C" fn(*mut c_int) -> c_int;

struct Driver(Library);

impl Driver {
    fn open(flags: c_int) -> Result<Self, String> {
        // SAFETY: the driver is made to be loaded at run time.
        let library = unsafe { Library::open(Some(LIBRARY_NAME), RTLD_LAZY | flags) };
        library.map(Self).map_err(|error| error.to_string())
    }

    fn address(&self, ordinal: Option<c_int>) -> Result<Address, String> {
        type ByOrdinal = unsafe extern "C" fn(*mut c_int, c_int) -> c_int;
        type BusId = unsafe extern "C" fn(*mut c_char, c_int, c_int) -> c_int;
        let (mut device, mut text) = (0, [0u8; 32]);
        // SAFETY: these are their types in cuda.h, and the text is as long as we say.
        unsafe {
            match ordinal {
                Some(ordinal) => self.call("cuDeviceGet", |f: ByOrdinal| f(&mut device, ordinal)),
                None => self.call("cuCtxGetDevice", |f: Getter| f(&mut device)),
            }?;
            let (start, bytes) = (text.as_mut_ptr().cast(), text.len() as c_int);
            self.call("cuDeviceGetPCIBusId", |f: BusId| f(start, bytes, device))?;
        }
        CStr::from_bytes_until_nul(&text).unwrap_or_default().to_string_lossy().parse()
    }

    /// # Safety
    /// `F` is the type of the function with this name.
    unsafe fn call<F: Copy>(
        &self,
        name: &str,
        with: impl FnOnce(F) -> c_int,
    ) -> Result<(), String> {
        // SAFETY: the caller's promise.
        let function = unsafe { self.0.get(name.as_bytes()) }.map_err(|error| error.to_string())?;
        match with(*function) {
            0 => Ok(()),
            code => Err(format!("{name} failed with CUDA error {code}")),
        }
    }
}
