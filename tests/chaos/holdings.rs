//! What a worker holds, which must not grow with the number of faults that it has lived through.

#![allow(unsafe_code)]

use std::alloc::{GlobalAlloc, Layout, System};
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static HEAP_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: the system allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        HEAP_BYTES.fetch_add(layout.size(), Relaxed);
        // SAFETY: the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        HEAP_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: the same contract.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// What this process has allocated and not freed.
pub(crate) fn heap_bytes() -> usize {
    HEAP_BYTES.load(Relaxed)
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Holdings {
    descriptors: usize,
    threads: usize,
    children: usize,
    mappings: usize,
    /// Not a count, since the kernel merges the mappings of buffers that happen to be neighbours.
    shared_mapped_kib: u64,
    heap_kib: usize,
    private_kib: usize,
    /// The pages of its memfds, whether or not they are mapped. The pool of rings is left out: its
    /// size is fixed, and a rare fault may be the first to touch any part of it.
    shared_kib: usize,
}

impl Holdings {
    pub(crate) fn of(pid: u32, heap_bytes: usize) -> Self {
        let entries = |folder| fs::read_dir(format!("/proc/{pid}/{folder}")).unwrap().flatten();
        let read = |file| fs::read_to_string(format!("/proc/{pid}/{file}")).unwrap();
        let (maps, status) = (read("maps"), read("status"));
        let private = status.split_once("RssAnon:").unwrap().1.split_whitespace().next();
        let memfds = entries("fd").map(|entry| entry.path()).filter(|path| {
            let target = fs::read_link(path).unwrap_or_default().display().to_string();
            target.contains("memfd:") && !target.contains("-pool")
        });
        let blocks: u64 = memfds.flat_map(fs::metadata).map(|file| file.blocks()).sum();
        let children =
            entries("task").flat_map(|task| fs::read_to_string(task.path().join("children")));
        Self {
            descriptors: entries("fd").count(),
            threads: entries("task").count(),
            children: children.map(|pids| pids.split_whitespace().count()).sum(),
            mappings: maps.lines().count(),
            shared_mapped_kib: maps.lines().filter(|it| it.contains("memfd:")).map(span_kib).sum(),
            heap_kib: heap_bytes / 1024,
            private_kib: private.unwrap().parse().unwrap(),
            shared_kib: blocks as usize / 2,
        }
    }

    /// The allowances are for what is bounded but may first be needed late: a table's capacity,
    /// the pages of a buffer, and the stacks and free memory that the C library keeps.
    pub(crate) fn is_within(&self, first: &Self) -> bool {
        self.has_no_more_open_than(first)
            && self.shared_mapped_kib <= first.shared_mapped_kib
            && self.mappings <= first.mappings + 16
            && self.heap_kib <= first.heap_kib + 32
            && self.private_kib <= first.private_kib + 8192
            && self.shared_kib <= first.shared_kib + 4096
    }

    /// For a worker in the midst of its drills, which may yet open a wire or touch a ring for the
    /// first time. What each drill leaked would still pass these allowances soon.
    pub(crate) fn is_near(&self, first: &Self) -> bool {
        self.descriptors <= first.descriptors + 128
            && self.threads <= first.threads + 1
            && self.children == 0
            && self.mappings <= first.mappings + 128
            && self.heap_kib <= first.heap_kib + (48 << 10)
    }

    pub(crate) fn has_no_more_open_than(&self, first: &Self) -> bool {
        self.descriptors <= first.descriptors && self.threads <= first.threads && self.children == 0
    }
}

/// The length of a mapping, from its line in `/proc`.
fn span_kib(line: &str) -> u64 {
    let mut bounds = line.split(['-', ' ']).map(|bound| u64::from_str_radix(bound, 16).unwrap());
    let start = bounds.next().unwrap();
    (bounds.next().unwrap() - start) / 1024
}
