//! The memory that buffers live in.

use std::fs;
use std::ops::{Deref, DerefMut};
use std::path::Path;

use ringfold::{Element, Group, Result};

use crate::workload::Buffers;

const PAGE_BYTES: usize = 4096;

/// Starts on a page whichever kind it is, so that alignment plays no part in a comparison.
pub(crate) enum Buffer<T: Element> {
    Private { padded: Vec<T>, start: usize },
    Allocated(ringfold::Buffer<T>),
}

impl<T: Element + Default> Buffer<T> {
    pub(crate) fn new(group: &Group, kind: Buffers, count: usize) -> Result<Self> {
        if kind == Buffers::Allocated {
            return group.alloc(count).map(Self::Allocated);
        }
        let padded = vec![T::default(); count + PAGE_BYTES / size_of::<T>()];
        Ok(Self::Private { start: padded.as_ptr().align_offset(PAGE_BYTES), padded })
    }
}

impl<T: Element> Deref for Buffer<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Private { padded, start } => &padded[*start..],
            Self::Allocated(buffer) => buffer,
        }
    }
}

impl<T: Element> DerefMut for Buffer<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Private { padded, start } => &mut padded[*start..],
            Self::Allocated(buffer) => buffer,
        }
    }
}

/// Our anonymous and shared memory, with each shared page divided among those who map it.
pub(crate) fn held_bytes() -> Option<usize> {
    let rollup = fs::read_to_string("/proc/self/smaps_rollup").ok()?;
    Some(field_bytes(&rollup, "Pss_Anon:")? + field_bytes(&rollup, "Pss_Shmem:")?)
}

/// What the host has free, or the limit of our cgroup if that is less.
pub(crate) fn available_bytes() -> Option<usize> {
    let meminfo = fs::read_to_string("/proc/meminfo").ok()?;
    Some(cgroup_limit().unwrap_or(usize::MAX).min(field_bytes(&meminfo, "MemAvailable:")?))
}

pub(crate) fn field_bytes(table: &str, label: &str) -> Option<usize> {
    let rest = table.lines().find_map(|line| line.strip_prefix(label))?;
    rest.split_whitespace().next()?.parse().ok().map(|kibibytes: usize| kibibytes << 10)
}

fn cgroup_limit() -> Option<usize> {
    let cgroups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let ours = cgroups.lines().find_map(|line| line.strip_prefix("0::/"))?;
    let limits = Path::new(ours).ancestors().filter_map(|cgroup| {
        let limit = Path::new("/sys/fs/cgroup").join(cgroup).join("memory.max");
        fs::read_to_string(limit).ok()?.trim().parse().ok()
    });
    limits.min()
}
