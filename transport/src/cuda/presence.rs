//! Whether the program has loaded the driver. Until it has, no pointer can be a device's.
//!
//! It may do so at any moment, so every call asks, and the answer must cost nothing. The dynamic
//! linker adds each library at the end of a list: while the last one that we saw has no successor,
//! nothing is new.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use cudarc::driver::sys::CUpointer_attribute;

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

/// `cuPointerGetAttributes` of the very library that the program has loaded. A search by name could
/// find the toolkit's stub, to which every pointer is the host's.
pub(super) fn ask_about_pointers() -> Option<Ask> {
    *ASK.get()?
}

type Ask = unsafe extern "C" fn(u32, *mut CUpointer_attribute, *mut *mut c_void, u64) -> u32;

static ASK: OnceLock<Option<Ask>> = OnceLock::new();

#[derive(Default)]
struct Survey {
    driver: Option<CString>,
    last: CString,
}

#[cold]
fn look() -> bool {
    unsafe extern "C" fn note(info: *mut libc::dl_phdr_info, _: usize, to: *mut c_void) -> c_int {
        // SAFETY: the linker passes a library with its name, and our own argument.
        let (path, survey) =
            unsafe { (CStr::from_ptr((*info).dlpi_name), &mut *to.cast::<Survey>()) };
        let file = path.to_bytes().rsplit(|&byte| byte == b'/').next();
        if file.is_some_and(|file| file.starts_with(b"libcuda.so")) {
            survey.driver.get_or_insert_with(|| path.into());
        }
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
    // SAFETY: these load nothing. No handle is ever closed, so what they find stays valid.
    let is_found = unsafe {
        let hold = |path: CString| {
            NonNull::new(libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD))
        };
        hold(before.last)
            .map(|it| libc::dlinfo(it.as_ptr(), libc::RTLD_DI_LINKMAP, (&raw mut last).cast()));
        // Again, since that library may have been reloaded behind the driver meanwhile.
        let driver = survey().driver.and_then(hold);
        let ask = driver.map(|it| libc::dlsym(it.as_ptr(), c"cuPointerGetAttributes".as_ptr()));
        ask.map(|ask| ASK.get_or_init(|| std::mem::transmute::<*mut c_void, Option<Ask>>(ask)))
            .is_some()
    };
    if is_found {
        LAST.store((&raw const FOUND).cast_mut(), Release);
    } else if !last.is_null() {
        LAST.store(last, Release);
    }
    is_found
}
