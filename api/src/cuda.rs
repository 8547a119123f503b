//! Memory on an NVIDIA GPU, which a [`Call`](crate::Call) takes wherever it takes the host's.
//!
//! ```no_run
//! use ringfold::{Call, Op};
//!
//! let mut group = ringfold::init()?;
//! let mut gradients = group.alloc_device::<f32>(1000)?;
//! gradients.copy_from_host(&[group.rank() as f32; 1000])?;
//! group.run(Call::allreduce(&mut gradients, Op::Avg))?;
//! # Ok::<(), ringfold::Error>(())
//! ```
//!
//! A call comes after the work that is already on its [`Stream`], and later work there sees its
//! result. The driver is loaded only when a GPU is first used.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::{Bound, Deref, DerefMut, Index, IndexMut, RangeBounds};
use std::slice::SliceIndex;
use std::{fmt, ptr};

pub use ringfold_engine::device::Stream;
use ringfold_engine::device::{self, Memory};

use crate::element::Bytes;
use crate::{Element, Error, ErrorKind, Group, Result};

impl Group {
    /// `count` zeroes on this rank's GPU. No other rank takes part.
    ///
    /// A rank keeps to the first GPU that it uses. If this is that use, it takes the one that the
    /// thread has selected, or else that of `RINGFOLD_GPU`.
    pub fn alloc_device<T: Element>(&self, count: usize) -> Result<DeviceBuffer<T>> {
        let memory = self.engine.allocate(count.saturating_mul(size_of::<T>()), None)?;
        Ok(DeviceBuffer { memory, count, element: PhantomData })
    }

    /// Not part of the API. For `ringfold bench`: how collectives on device memory travel, once one
    /// has in this epoch.
    #[doc(hidden)]
    pub fn device_path(&self) -> Option<&'static str> {
        self.engine.device_path()
    }
}

/// Elements on a GPU. It is to a [`DeviceBuffer`] what `[T]` is to a `Vec`, and ranges index it.
// No byte of it is on the host, so a reference is only an address and a length.
#[repr(transparent)]
pub struct DeviceSlice<T: Element>(PhantomData<T>, [()]);

impl<T: Element> DeviceSlice<T> {
    /// Borrows device memory that came from elsewhere.
    ///
    /// # Safety
    /// `data` is not null, and holds `count` elements for as long as `'a`.
    pub unsafe fn from_raw_parts<'a>(data: *const T, count: usize) -> &'a Self {
        // SAFETY: it has no bytes, so any address but null will do.
        unsafe { &*(ptr::slice_from_raw_parts(data.cast::<()>(), count) as *const Self) }
    }

    /// The same, for memory that calls may write.
    ///
    /// # Safety
    /// That of [`from_raw_parts`](Self::from_raw_parts). While a call has the memory, the program
    /// uses it only in the order of that call's stream.
    pub unsafe fn from_raw_parts_mut<'a>(data: *mut T, count: usize) -> &'a mut Self {
        // SAFETY: as above.
        unsafe { &mut *(ptr::slice_from_raw_parts_mut(data.cast::<()>(), count) as *mut Self) }
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.1.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.1.is_empty()
    }

    /// The device pointer, for a kernel to read.
    pub fn as_ptr(&self) -> *const T {
        self.1.as_ptr().cast()
    }

    /// The device pointer, for a kernel to write.
    pub fn as_mut_ptr(&mut self) -> *mut T {
        self.1.as_mut_ptr().cast()
    }

    /// Copies as many elements from the host, after the work on the default stream, and waits.
    pub fn copy_from_host(&mut self, from: &[T]) -> Result<()> {
        self.check(from.len())?;
        // SAFETY: no element has padding, and we have borrowed that many.
        unsafe {
            let bytes = std::slice::from_raw_parts(from.as_ptr().cast(), size_of_val(from));
            device::write(bytes, self.as_mut_ptr().cast()).map_err(cannot_copy)
        }
    }

    /// Copies as many elements to the host, after the work on the default stream, and waits.
    pub fn copy_to_host(&self, into: &mut [T]) -> Result<()> {
        self.check(into.len())?;
        // SAFETY: we have borrowed that many.
        unsafe { device::read(self.as_ptr().cast(), Bytes::of(into).0) }.map_err(cannot_copy)
    }

    fn check(&self, on_host: usize) -> Result<()> {
        let complaint = match self.len() {
            count if count != on_host => {
                format!("there are {count} elements on the GPU, but {on_host} on the host")
            }
            1.. if device::locate(self.as_ptr().cast()).is_none() => {
                "this is not device memory of this process".into()
            }
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::InvalidArgument, complaint))
    }

    /// Panics as a slice does.
    fn locate(
        &self,
        range: impl RangeBounds<usize> + SliceIndex<[()], Output = [()]> + Clone,
    ) -> (*mut T, usize) {
        let count = self.1[range.clone()].len();
        let start = match range.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&before) => before + 1,
            Bound::Unbounded => 0,
        };
        (self.as_ptr().wrapping_add(start).cast_mut(), count)
    }
}

fn cannot_copy(why: String) -> Error {
    Error::new(ErrorKind::System, format!("cannot copy between the host and a GPU: {why}"))
}

impl<T: Element, R> Index<R> for DeviceSlice<T>
where
    R: RangeBounds<usize> + SliceIndex<[()], Output = [()]> + Clone,
{
    type Output = Self;

    fn index(&self, range: R) -> &Self {
        let (data, count) = self.locate(range);
        // SAFETY: a part of what we borrow.
        unsafe { Self::from_raw_parts(data, count) }
    }
}

impl<T: Element, R> IndexMut<R> for DeviceSlice<T>
where
    R: RangeBounds<usize> + SliceIndex<[()], Output = [()]> + Clone,
{
    fn index_mut(&mut self, range: R) -> &mut Self {
        let (data, count) = self.locate(range);
        // SAFETY: a part of what we borrow.
        unsafe { Self::from_raw_parts_mut(data, count) }
    }
}

impl<T: Element> fmt::Debug for DeviceSlice<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("DeviceSlice")
            .field("data", &self.as_ptr())
            .field("len", &self.len())
            .finish()
    }
}

/// Elements from [`Group::alloc_device`]. It may outlive the group.
///
/// Like `cudaFree`, dropping it waits for all the work on its GPU.
pub struct DeviceBuffer<T: Element> {
    memory: Memory,
    count: usize,
    element: PhantomData<T>,
}

impl<T: Element> Deref for DeviceBuffer<T> {
    type Target = DeviceSlice<T>;

    fn deref(&self) -> &DeviceSlice<T> {
        // SAFETY: the memory is ours.
        unsafe { DeviceSlice::from_raw_parts(self.memory.address() as _, self.count) }
    }
}

impl<T: Element> DerefMut for DeviceBuffer<T> {
    fn deref_mut(&mut self) -> &mut DeviceSlice<T> {
        // SAFETY: the memory is ours.
        unsafe { DeviceSlice::from_raw_parts_mut(self.memory.address() as _, self.count) }
    }
}

impl<T: Element> fmt::Debug for DeviceBuffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.deref().fmt(f)
    }
}
