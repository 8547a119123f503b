//! Whether the program has loaded the driver. Until it has, no pointer can be a device's.
//!
//! It may do so at any moment, so every call asks, and the answer must cost nothing. The dynamic
//! linker adds each library at the end of a list: while the last one that we saw has no successor,
//! nothing is new.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// The public start of `struct link_map`.
#[repr(C)]
struct Library {
    base: usize,
    name: AtomicPtr<c_char>,
    dynamic: usize,
    next: AtomicPtr<Library>,
}

/// Stand-ins for the last library, whose successors send every call to `look`.
static UNKNOWN: Library = stand_in(&raw const UNKNOWN);
static FOUND: Library = stand_in(&raw const FOUND);

static LAST: AtomicPtr<Library> = AtomicPtr::new((&raw const UNKNOWN).cast_mut());

const fn stand_in(next: *const Library) -> Library {
    let (name, next) = (AtomicPtr::new(null_mut()), AtomicPtr::new(next.cast_mut()));
    Library { base: 0, name, dynamic: 0, next }
}

/// Three loads, in a program that has not.
#[inline]
pub fn is_loaded() -> bool {
    let last = LAST.load(Acquire);
    // SAFETY: it is a stand-in, or a library that we hold open for good.
    !unsafe { &(*last).next }.load(Relaxed).is_null() && (std::ptr::eq(last, &FOUND) || look())
}

#[derive(Default)]
struct Survey {
    has_driver: bool,
    last: CString,
}

#[cold]
fn look() -> bool {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the linker passes a library with its name, and our own argument.
        let (path, survey) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *to.cast::<Survey>()) };
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
        survey.has_driver |= file.is_some_and(|file| file.starts_with(b"libcuda.so"));
        survey.last = path.into();
        0
    }
    let survey = || {
        let mut survey = Survey::default();
        // SAFETY: `note` gets the type that it expects.
        unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut survey).cast()) };
        survey
    };
    let (before, mut last) = (survey(), null_mut::<Library>());
    // SAFETY: this loads nothing. The handle is never closed, so the entry stays valid.
    unsafe {
        let handle = libc::dlopen(before.last.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        if !handle.is_null() {
            libc::dlinfo(handle, libc::RTLD_DI_LINKMAP, (&raw mut last).cast());
        }
    }
    // Again, since that library may have been reloaded behind the driver meanwhile.
    // SAFETY: cudarc panics unless this has succeeded. It only takes a reference to the driver.
    let is_found = survey().has_driver && unsafe { cudarc::driver::sys::is_culib_present() };
    if is_found {
        LAST.store((&raw const FOUND).cast_mut(), Release);
    } else if !last.is_null() {
        LAST.store(last, Release);
    }
    is_found
}
