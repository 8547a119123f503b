//! A copy in C order of an array that is strided, transposed or misaligned.

use std::mem::MaybeUninit;

use ringfold_engine::reduce::Form;

use super::{Access, Layout};

pub(super) struct Stage {
    origin: *mut u8,
    /// The outermost first. There is at least one.
    axes: Vec<Axis>,
    width: usize,
    access: Access,
    start: *mut u8,
    _words: Vec<MaybeUninit<u64>>,
}

#[derive(Clone, Copy)]
struct Axis {
    length: usize,
    stride_bytes: isize,
}

impl Stage {
    #[cold]
    pub(super) fn new(layout: &Layout, count: usize, access: Access) -> Result<Self, String> {
        let width = layout.dtype.bytes(Form::Element);
        let axis = |(&length, &stride): (&isize, &isize)| Axis {
            length: length as usize,
            stride_bytes: stride.wrapping_mul(layout.stride_bytes),
        };
        let strides = layout.strides.unwrap_or_default();
        let mut axes: Vec<_> =
            layout.shape.iter().zip(strides).map(axis).filter(|axis| axis.length > 1).collect();
        if axes.is_empty() {
            axes.push(Axis { length: count, stride_bytes: width as isize });
        }
        if access != Access::Read && axes.iter().any(|axis| axis.stride_bytes == 0) {
            return Err("has elements that share memory, and this call writes to it".into());
        }
        let mut words = Vec::<MaybeUninit<u64>>::new();
        words
            .try_reserve_exact(count.saturating_mul(width).div_ceil(size_of::<u64>()))
            .map_err(|_| "is not contiguous, and there is no memory for a copy")?;
        let start = words.as_mut_ptr().cast();
        Ok(Self { origin: layout.data, axes, width, access, start, _words: words })
    }

    pub(super) fn start(&self) -> *mut u8 {
        self.start
    }

    /// # Safety
    /// The array can be read.
    pub(super) unsafe fn load(&self) {
        if self.access != Access::Write {
            // SAFETY: both hold so many bytes, and the stage is memory of our own.
            self.pair(|there, here, bytes| unsafe { here.copy_from_nonoverlapping(there, bytes) });
        }
    }

    /// # Safety
    /// Unless the access is to read, the array can be written, and the stage has been filled.
    pub(super) unsafe fn store(&self) {
        if self.access != Access::Read {
            // SAFETY: as in `load`.
            self.pair(|there, here, bytes| unsafe { there.copy_from_nonoverlapping(here, bytes) });
        }
    }

    /// Calls `copy` for each run of bytes, with its place in the array and in the stage.
    fn pair(&self, copy: impl Fn(*mut u8, *mut u8, usize) + Copy) {
        match self.width {
            1 => walk::<1>(&self.axes, self.origin, self.start, copy),
            2 => walk::<2>(&self.axes, self.origin, self.start, copy),
            4 => walk::<4>(&self.axes, self.origin, self.start, copy),
            _ => walk::<8>(&self.axes, self.origin, self.start, copy),
        };
    }
}

/// Returns where the stage goes on.
fn walk<const WIDTH: usize>(
    axes: &[Axis],
    there: *mut u8,
    mut here: *mut u8,
    copy: impl Fn(*mut u8, *mut u8, usize) + Copy,
) -> *mut u8 {
    let (Axis { length, stride_bytes }, inner) = (axes[0], &axes[1..]);
    let at = |index: usize| there.wrapping_offset(index as isize * stride_bytes);
    if !inner.is_empty() {
        (0..length).for_each(|index| here = walk::<WIDTH>(inner, at(index), here, copy));
        return here;
    } else if stride_bytes == WIDTH as isize {
        copy(there, here, length * WIDTH);
    } else {
        (0..length).for_each(|index| copy(at(index), here.wrapping_add(index * WIDTH), WIDTH));
    }
    here.wrapping_add(length * WIDTH)
}
