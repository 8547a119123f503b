//! A worker's private and allocated memory, cut afresh into buffers for each drill.

#![allow(unsafe_code)]

use std::ptr::NonNull;

use ringfold::{Buffer, Group, Result};
use ringfold_tests::oracle::Sample;

const CANARY: u8 = 0x5a;
/// So much on each side of a buffer must stay as it is.
const GUARD_BYTES: usize = 64;
/// The most that a buffer takes beyond its elements.
pub(crate) const OVERHEAD_BYTES: usize = 4 * GUARD_BYTES;

pub(crate) struct Memory {
    private: Vec<u8>,
    allocated: Buffer<u8>,
    /// The most that has been taken from `allocated` in the last drill.
    used_bytes: usize,
    /// Was `allocated` in a call that failed. A peer that wakes late must not write to it.
    retired: Option<(Buffer<u8>, usize)>,
}

impl Memory {
    /// Touches none of it.
    pub(crate) fn new(group: &Group, bytes: usize) -> Result<Self> {
        let (private, allocated) = (vec![0; bytes], group.alloc(bytes)?);
        Ok(Self { private, allocated, used_bytes: 0, retired: None })
    }

    pub(crate) fn retire(&mut self, group: &Group) -> Result<()> {
        self.check_retired();
        let mut old = std::mem::replace(&mut self.allocated, group.alloc(self.private.len())?);
        old[..self.used_bytes].fill(CANARY);
        self.retired = Some((old, self.used_bytes));
        Ok(())
    }

    pub(crate) fn check_retired(&self) {
        let is_whole = self.retired.iter().all(|(buffer, used)| is_canary(&buffer[..*used]));
        assert!(is_whole, "a peer wrote to a buffer after its call had failed");
    }

    pub(crate) fn supply(&mut self) -> Supply<'_> {
        self.used_bytes = 0;
        let (private, allocated) = (&mut self.private[..], &mut self.allocated[..]);
        Supply { private, allocated, used_bytes: &mut self.used_bytes }
    }
}

/// What is left of the memory.
pub(crate) struct Supply<'a> {
    private: &'a mut [u8],
    allocated: &'a mut [u8],
    used_bytes: &'a mut usize,
}

impl<'a> Supply<'a> {
    /// A buffer that starts `skew` elements, fewer than 8, after a cache line does.
    pub(crate) fn take<T: Sample>(
        &mut self,
        count: usize,
        skew: usize,
        is_allocated: bool,
    ) -> Guarded<'a, T> {
        let rest = if is_allocated { &mut self.allocated } else { &mut self.private };
        let lead = rest.as_ptr().align_offset(64) + GUARD_BYTES + skew * size_of::<T>();
        let bytes = count * size_of::<T>();
        let [before, body, after] =
            [lead, bytes, GUARD_BYTES].map(|length| rest.split_off_mut(..length).unwrap());
        *self.used_bytes += if is_allocated { lead + bytes + GUARD_BYTES } else { 0 };
        before.fill(CANARY);
        after.fill(CANARY);
        body.fill(0);
        let elements = NonNull::slice_from_raw_parts(NonNull::from(body).cast(), count);
        Guarded { elements, guards: [before, after] }
    }
}

/// Elements that are borrowed for `'a`.
pub(crate) struct Guarded<'a, T> {
    elements: NonNull<[T]>,
    guards: [&'a [u8]; 2],
}

impl<T: Sample> Guarded<'_, T> {
    pub(crate) fn elements(&mut self) -> &mut [T] {
        // SAFETY: the borrow of `self` covers them.
        unsafe { self.lend() }
    }

    /// For a call that must own its memory.
    ///
    /// # Safety
    /// The slice is gone before `self` is used again or dropped.
    pub(crate) unsafe fn lend(&mut self) -> &'static mut [T] {
        // SAFETY: they are ours, aligned, and began as zeroes, which are a value of each type.
        unsafe { self.elements.as_mut() }
    }

    pub(crate) fn check_guards(&self) {
        assert!(self.guards.into_iter().all(is_canary), "a call wrote outside its buffer");
    }
}

fn is_canary(bytes: &[u8]) -> bool {
    bytes.chunks(4096).all(|page| page == &[CANARY; 4096][..page.len()])
}
