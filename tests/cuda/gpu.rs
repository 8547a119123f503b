//! The driver as a program uses it, with none of ringfold's code.

use std::ffi::{CString, c_void};
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{LazyLock, OnceLock};

use ringfold::Element;
use ringfold::cuda::{self, DeviceSlice};

/// Calls the driver, and returns its status. Every argument is an integer or a pointer.
macro_rules! status {
    ($function:ident($($argument:expr),*)) => {
        $crate::gpu::call(stringify!($function), &[$($argument as usize),*]) as i32
    };
}

/// The same, for a call that must succeed.
macro_rules! cu {
    ($function:ident($($argument:expr),*)) => {
        assert_eq!($crate::gpu::status!($function($($argument),*)), 0, stringify!($function))
    };
}
pub(crate) use {cu, status};

pub(crate) fn call(function: &str, arguments: &[usize]) -> usize {
    type W = usize;
    static LIBRARY: OnceLock<usize> = OnceLock::new();
    let (name, mut words) = (CString::new(function).unwrap(), [0; 11]);
    words[..arguments.len()].copy_from_slice(arguments);
    let [a, b, c, d, e, f, g, h, i, j, k] = words;
    // SAFETY: on Linux each such argument takes one word, and a function ignores the spare ones.
    // The tests answer for their meaning.
    unsafe {
        let open = || libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_NOW) as usize;
        let library = *LIBRARY.get_or_init(open);
        assert_ne!(library, 0, "libcuda.so.1 cannot be loaded");
        let symbol = libc::dlsym(library as *mut c_void, name.as_ptr());
        assert!(!symbol.is_null(), "the driver has no {function}");
        let function: extern "C" fn(W, W, W, W, W, W, W, W, W, W, W) -> W =
            std::mem::transmute(symbol);
        function(a, b, c, d, e, f, g, h, i, j, k)
    }
}

/// One of the double's counts.
pub(crate) fn count(name: &str) -> usize {
    let name = CString::new(name).unwrap();
    call("cuDoubleCount", &[name.as_ptr() as usize])
}

pub(crate) fn devices() -> usize {
    let mut count = 0i32;
    cu!(cuInit(0));
    cu!(cuDeviceGetCount(&raw mut count));
    count as usize
}

/// Makes a GPU this thread's, and returns its ordinal. Numbers beyond the last GPU wrap around.
pub(crate) fn select(number: usize) -> usize {
    let (ordinal, mut context) = (number % devices(), 0usize);
    cu!(cuDevicePrimaryCtxRetain(&raw mut context, ordinal));
    cu!(cuCtxSetCurrent(context));
    ordinal
}

/// An allocation on the thread's GPU.
pub(crate) struct Array<T> {
    pub(crate) data: *mut T,
    pub(crate) count: usize,
}

impl<T: Element + Default> Array<T> {
    /// The values have arrived by the time that this returns.
    pub(crate) fn of(values: &[T]) -> Self {
        let mut array = Self { data: std::ptr::null_mut(), count: values.len() };
        cu!(cuMemAlloc_v2(&raw mut array.data, size_of_val(values).max(1)));
        write(array.data, values);
        array
    }

    pub(crate) fn read(&self) -> Vec<T> {
        read(self.data, self.count)
    }

    /// For a call, which the test waits for before it drops the array.
    pub(crate) fn lend(&self) -> &'static mut DeviceSlice<T> {
        // SAFETY: it holds that many.
        unsafe { DeviceSlice::from_raw_parts_mut(self.data, self.count) }
    }
}

impl<T> Drop for Array<T> {
    fn drop(&mut self) {
        // It would wait for whatever work the failed test has left.
        if !std::thread::panicking() {
            cu!(cuMemFree_v2(self.data));
        }
    }
}

/// On the default stream, and then waits for that.
pub(crate) fn write<T>(to: *mut T, values: &[T]) {
    cu!(cuMemcpyHtoD_v2(to, values.as_ptr(), size_of_val(values)));
    Stream::LEGACY.synchronize();
}

/// After the work of the default stream, and no other.
pub(crate) fn read<T: Element + Default>(from: *const T, count: usize) -> Vec<T> {
    let mut values = vec![T::default(); count];
    cu!(cuMemcpyDtoH_v2(values.as_mut_ptr(), from, count * size_of::<T>()));
    values
}

/// It is never destroyed.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stream(pub(crate) usize);

impl Stream {
    pub(crate) const NULL: Self = Self(0);
    pub(crate) const LEGACY: Self = Self(1);
    pub(crate) const PER_THREAD: Self = Self(2);

    pub(crate) fn blocking() -> Self {
        Self::with_flags(0)
    }

    pub(crate) fn non_blocking() -> Self {
        Self::with_flags(1)
    }

    fn with_flags(flags: u32) -> Self {
        let mut stream = 0;
        cu!(cuStreamCreate(&raw mut stream, flags));
        Self(stream)
    }

    pub(crate) fn for_call(self) -> cuda::Stream {
        // SAFETY: it is a stream for good.
        unsafe { cuda::Stream::from_raw(self.0 as _) }
    }

    pub(crate) fn copy<T>(self, to: *mut T, from: *const T, count: usize) {
        cu!(cuMemcpyDtoDAsync_v2(to, from, count * size_of::<T>(), self.0));
    }

    pub(crate) fn synchronize(self) {
        cu!(cuStreamSynchronize(self.0));
    }

    pub(crate) fn is_idle(self) -> bool {
        const NOT_READY: i32 = 600;
        match status!(cuStreamQuery(self.0)) {
            0 => true,
            NOT_READY => false,
            other => panic!("cuStreamQuery gave {other}"),
        }
    }
}

/// Stands for a long kernel of the program's: later work on a stream waits until this is opened.
pub(crate) struct Hold(&'static AtomicU32);

impl Hold {
    pub(crate) fn on(stream: Stream) -> Self {
        const WORDS: usize = 1024;
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        // One page for all, since allocating another might wait for an earlier hold.
        static PAGE: LazyLock<usize> = LazyLock::new(|| {
            let (mut page, portable_and_mapped) = (0, 3);
            cu!(cuMemHostAlloc(&raw mut page, 4 * WORDS, portable_and_mapped));
            page
        });
        let word = (*PAGE + 4 * (TAKEN.fetch_add(1, Ordering::Relaxed) % WORDS)) as *mut u32;
        // SAFETY: the page is never freed.
        let hold = Self(unsafe { AtomicU32::from_ptr(word) });
        hold.0.store(0, Ordering::Release);
        cu!(cuStreamWaitValue32_v2(stream.0, word, 1, 0));
        hold
    }

    pub(crate) fn open(self) {
        self.0.store(1, Ordering::Release);
    }
}
