//! Sealed memfds and their mappings.

#![allow(unsafe_code)]

use std::io;
use std::mem::ManuallyDrop;
use std::os::fd::AsFd;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};

use crate::fork::{Fd, Generation};

/// A new file of zeroes. It can never shrink, so touching a mapping of it never raises SIGBUS.
pub(super) fn create(name: &str, bytes: u64) -> io::Result<Fd> {
    let file =
        Fd::open(|| fs::memfd_create(name, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING))?;
    grow(&file, bytes)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

pub(super) fn grow(file: &Fd, bytes: u64) -> io::Result<()> {
    // Past this limit the kernel would kill us with SIGXFSZ.
    match getrlimit(Resource::Fsize).current {
        Some(limit) if bytes > limit => Err(io::Error::other(format!(
            "{bytes} bytes of shared memory exceed the file size limit (ulimit -f) of {limit} bytes"
        ))),
        _ => Ok(fs::ftruncate(file, bytes)?),
    }
}

/// The size of a file that cannot shrink.
pub(super) fn sealed_bytes(file: &Fd) -> io::Result<u64> {
    if !fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK) {
        return Err(io::Error::other("the segment is not sealed"));
    }
    Ok(fs::fstat(file)?.st_size as u64)
}

/// Part of a segment, mapped for reading and writing. A forked child does not inherit it.
pub(super) struct Mapping {
    map: ManuallyDrop<MmapRaw>,
    generation: Generation,
}

impl Mapping {
    pub(super) fn new(file: &Fd, bytes: usize) -> io::Result<Self> {
        Self::at(file, 0, bytes)
    }

    pub(super) fn at(file: &Fd, offset: u64, bytes: usize) -> io::Result<Self> {
        if sealed_bytes(file)? < offset.saturating_add(bytes as u64) {
            return Err(io::Error::other("the segment is too short"));
        }
        let map = MmapOptions::new().offset(offset).len(bytes).map_raw(&file.as_fd())?;
        map.advise(Advice::DontFork)?;
        // A core dump would fill in every hole.
        map.advise(Advice::DontDump)?;
        Ok(Self { map: ManuallyDrop::new(map), generation: Generation::current() })
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.map.len()
    }

    /// The address of `bytes` bytes at `offset`, if they lie inside.
    #[inline]
    pub(super) fn span(&self, offset: usize, bytes: usize) -> Option<*mut u8> {
        let inside = offset.checked_add(bytes)? <= self.map.len();
        inside.then(|| self.map.as_mut_ptr().wrapping_add(offset))
    }

    /// # Safety
    /// Any bytes are a valid `T`, all of it is interior-mutable, and a page is aligned for it.
    #[inline]
    pub(super) unsafe fn header<T>(&self) -> &T {
        assert!(size_of::<T>() <= self.map.len());
        // SAFETY: in bounds, and the caller vouches for the type.
        unsafe { &*self.map.as_ptr().cast() }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // In a child these addresses may belong to something else by now.
        if self.generation.is_current() {
            // SAFETY: not used again.
            unsafe { ManuallyDrop::drop(&mut self.map) }
        }
    }
}
