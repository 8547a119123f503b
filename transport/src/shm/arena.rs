//! Buffers that local peers can reach with no copy.
//!
//! All of a process's buffers are ranges of one sparse file. A peer gets that file once, so a new
//! buffer costs no descriptor and no message, and an offset is all it takes to name one.

#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::ptr::{NonNull, null_mut};
use std::sync::atomic::{
    AtomicU8, AtomicUsize,
    Ordering::{Relaxed, SeqCst},
};
use std::sync::{Arc, Mutex, PoisonError, Weak};

use rustix::fs::{FallocateFlags, fallocate};
use rustix::mm::{self, MapFlags, ProtFlags};
use rustix::param::page_size;

use super::segment;
use crate::fork::{self, Fd, ForkLock, Generation};
use crate::rdma::Pins;

const READ_WRITE: ProtFlags = ProtFlags::READ.union(ProtFlags::WRITE);

static ARENA: ForkLock<Weak<Arena>> = ForkLock::new(Weak::new());
/// By address.
static BUFFERS: ForkLock<BTreeMap<usize, Buffer>> = ForkLock::new(BTreeMap::new());
/// Spares programs that allocate nothing the lock.
static BUFFER_COUNT: AtomicUsize = AtomicUsize::new(0);

static REVOCATIONS: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Arena {
    pub(super) file: Fd,
    generation: Generation,
    space: Mutex<Space>,
}

/// Which ranges of the file are in use.
#[derive(Default)]
struct Space {
    end: u64,
    /// Lengths by offset. No two touch.
    holes: BTreeMap<u64, u64>,
}

struct Buffer {
    arena: Arc<Arena>,
    offset: u64,
    bytes: usize,
    /// If this count has moved, a child may still be using the range.
    forks: u64,
    /// Some of its pages have been swapped for private ones.
    revoked: bool,
    pins: Arc<Pins>,
}

impl Arena {
    /// This process's arena, which lasts while a group or a buffer needs it.
    pub(super) fn get() -> io::Result<Arc<Self>> {
        let file = segment::create("ringfold-buffers", 0)?;
        let fresh =
            Arc::new(Self { file, generation: Generation::current(), space: Mutex::default() });
        Ok(ARENA.write(|current| match current.upgrade() {
            Some(arena) if arena.generation.is_current() => arena,
            _ => {
                *current = Arc::downgrade(&fresh);
                Arc::clone(&fresh)
            }
        }))
    }

    pub(super) fn reserve(&self, bytes: u64) -> io::Result<u64> {
        let mut space = self.space.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some((&offset, &length)) = space.holes.iter().find(|(_, length)| **length >= bytes) {
            space.holes.remove(&offset);
            if length > bytes {
                space.holes.insert(offset + bytes, length - bytes);
            }
            return Ok(offset);
        }
        segment::grow(&self.file, space.end + bytes)?;
        space.end += bytes;
        Ok(space.end - bytes)
    }

    /// Gives a range's pages back, even though peers still map them. A forked child leaves them be.
    pub(super) fn zero(&self, offset: u64, bytes: u64) -> bool {
        let punch = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        self.generation.is_current() && fallocate(&self.file, punch, offset, bytes).is_ok()
    }

    pub(super) fn recycle(&self, mut offset: u64, mut bytes: u64) {
        let holes = &mut self.space.lock().unwrap_or_else(PoisonError::into_inner).holes;
        bytes += holes.remove(&(offset + bytes)).unwrap_or(0);
        if let Some((&before, &length)) = holes.range(..offset).next_back()
            && before + length == offset
        {
            (offset, bytes) = (before, bytes + length);
        }
        holes.insert(offset, bytes);
    }
}

/// A buffer of zeroes that starts on a page. It stays until [`free`].
pub fn allocate(bytes: usize) -> io::Result<NonNull<u8>> {
    // The kernel would accept any size now, and kill the process when it touched the pages.
    let host = rustix::system::sysinfo();
    let memory = (host.totalram + host.totalswap) as usize * host.mem_unit as usize;
    if bytes > memory {
        let reason = format!("this host has only {memory} bytes of memory");
        return Err(io::Error::new(io::ErrorKind::OutOfMemory, reason));
    }
    let bytes = bytes.max(1).next_multiple_of(page_size());
    let (arena, forks) = (Arena::get()?, fork::forks());
    let offset = arena.reserve(bytes as u64)?;
    // SAFETY: a new mapping, wherever the kernel puts it.
    let start =
        unsafe { mm::mmap(null_mut(), bytes, READ_WRITE, MapFlags::SHARED, &arena.file, offset) }
            .inspect_err(|_| arena.recycle(offset, bytes as u64))?;
    let buffer = Buffer { arena, offset, bytes, forks, revoked: false, pins: Arc::default() };
    BUFFERS.write(|buffers| buffers.insert(start as usize, buffer));
    BUFFER_COUNT.fetch_add(1, Relaxed);
    Ok(NonNull::new(start.cast()).expect("mmap does not choose address zero"))
}

/// Returns false, and does nothing, if `start` did not come from [`allocate`].
///
/// # Safety
/// Nothing uses the buffer any more.
pub unsafe fn free(start: *mut u8) -> bool {
    let Some(buffer) = BUFFERS.write(|buffers| buffers.remove(&(start as usize))) else {
        return false;
    };
    BUFFER_COUNT.fetch_sub(1, Relaxed);
    let Buffer { arena, offset, bytes, forks, revoked, pins } = buffer;
    drop(pins);
    // SAFETY: we mapped exactly this range, and the caller is done with it.
    let _ = unsafe { mm::munmap(start.cast(), bytes) };
    if arena.zero(offset, bytes as u64) && !revoked && forks == fork::forks() {
        arena.recycle(offset, bytes as u64);
    }
    true
}

/// Where in the arena these bytes are, if peers can reach all of them.
#[inline]
pub fn locate(start: *const u8, bytes: usize) -> Option<u64> {
    find(start as usize, bytes, |base, buffer| buffer.offset + (start as usize - base) as u64)
}

/// The whole buffer that holds these addresses, and its registrations with NICs.
pub(crate) fn pins(addresses: &Range<usize>) -> Option<(Range<usize>, Arc<Pins>)> {
    find(addresses.start, addresses.len(), |base, buffer| {
        (base..base + buffer.bytes, Arc::clone(&buffer.pins))
    })
}

#[inline]
fn find<R>(start: usize, bytes: usize, look: impl FnOnce(usize, &Buffer) -> R) -> Option<R> {
    if BUFFER_COUNT.load(Relaxed) == 0 {
        return None;
    }
    BUFFERS.read(|buffers| {
        let (&base, buffer) = buffers.range(..=start).next_back()?;
        let within = start - base;
        let shared = !buffer.revoked && buffer.arena.generation.is_current();
        (shared && within.checked_add(bytes)? <= buffer.bytes).then(|| look(base, buffer))
    })
}

/// While this count stays the same, what [`locate`] found is still shared.
#[inline]
pub fn revocations() -> usize {
    REVOCATIONS.load(SeqCst)
}

/// Puts these bytes out of the reach of a peer that will not let go of them.
///
/// Their pages become private copies at the same address. Copy-on-write does the copying, so what
/// another thread stores in the rest of the first and last page meanwhile is not lost.
///
/// # Safety
/// The bytes were found by [`locate`], and no other thread of this process is using them.
pub unsafe fn revoke(start: *mut u8, bytes: usize) -> io::Result<()> {
    let (start, page) = (start as usize, page_size());
    let pages = start / page * page..(start + bytes).next_multiple_of(page);
    BUFFERS.write(|buffers| {
        let found = buffers.range_mut(..=start).next_back();
        let (&base, buffer) = found.ok_or_else(|| io::Error::other("the buffer was freed"))?;
        buffer.revoked = true;
        REVOCATIONS.fetch_add(1, SeqCst);
        let offset = buffer.offset + (pages.start - base) as u64;
        let flags = MapFlags::PRIVATE | MapFlags::FIXED | MapFlags::NORESERVE;
        // SAFETY: replaces pages of our own mapping, atomically, by ones with the same contents.
        unsafe {
            mm::mmap(pages.start as _, pages.len(), READ_WRITE, flags, &buffer.arena.file, offset)
        }?;
        for address in pages.step_by(page) {
            // SAFETY: the byte is one of those that the caller has to itself.
            let byte = unsafe { AtomicU8::from_ptr(address.max(start) as *mut u8) };
            // A store, which makes the copy, of the value that is there.
            byte.store(std::hint::black_box(byte.load(Relaxed)), Relaxed);
        }
        Ok(())
    })
}
