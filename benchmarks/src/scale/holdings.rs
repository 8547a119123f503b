//! What a rank holds of the system's resources.

use std::fs;
use std::ops::{Add, Sub};

use ringfold::{Error, ErrorKind, Group, Op, Result};
use serde::{Deserialize, Serialize};

use crate::memory::field_bytes;

/// An amount of each resource, or a change in it.
#[derive(Clone, Copy, Deserialize, Serialize)]
pub(super) struct Holdings {
    pub(super) private_bytes: i64,
    /// Each page is divided among those that map it, so only the mean over the ranks is telling.
    pub(super) shared_bytes: i64,
    pub(super) page_table_bytes: i64,
    pub(super) descriptors: i64,
    pub(super) threads: i64,
}

impl Holdings {
    pub(super) fn now() -> Result<Self> {
        let unknown = || Error::new(ErrorKind::System, "/proc/self does not say what a rank holds");
        Self::read().ok_or_else(unknown)
    }

    /// While no rank is mapping pages, or has left.
    pub(super) fn at_rest(group: &mut Group) -> Result<Self> {
        group.barrier()?;
        let holdings = Self::now()?;
        group.barrier().map(|()| holdings)
    }

    fn read() -> Option<Self> {
        let rollup = fs::read_to_string("/proc/self/smaps_rollup").ok()?;
        let status = fs::read_to_string("/proc/self/status").ok()?;
        let entries = |folder| Some(fs::read_dir(folder).ok()?.count() as i64);
        Some(Self {
            private_bytes: field_bytes(&rollup, "Pss_Anon:")? as i64,
            shared_bytes: field_bytes(&rollup, "Pss_Shmem:")? as i64,
            page_table_bytes: field_bytes(&status, "VmPTE:")? as i64,
            descriptors: entries("/proc/self/fd")?,
            threads: entries("/proc/self/task")?,
        })
    }

    /// The mean of the ranks' memory, and the most descriptors and threads that any has.
    pub(super) fn pooled(self, group: &mut Group) -> Result<Self> {
        let mut sums = [self.private_bytes, self.shared_bytes, self.page_table_bytes];
        let mut most = [self.descriptors, self.threads];
        group.allreduce(&mut sums, Op::Sum)?;
        group.allreduce(&mut most, Op::Max)?;
        let [private_bytes, shared_bytes, page_table_bytes] =
            sums.map(|it| it / group.size() as i64);
        let [descriptors, threads] = most;
        Ok(Self { private_bytes, shared_bytes, page_table_bytes, descriptors, threads })
    }

    fn combined(self, other: Self, by: fn(i64, i64) -> i64) -> Self {
        Self {
            private_bytes: by(self.private_bytes, other.private_bytes),
            shared_bytes: by(self.shared_bytes, other.shared_bytes),
            page_table_bytes: by(self.page_table_bytes, other.page_table_bytes),
            descriptors: by(self.descriptors, other.descriptors),
            threads: by(self.threads, other.threads),
        }
    }
}

impl Add for Holdings {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combined(other, i64::add)
    }
}

impl Sub for Holdings {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combined(other, i64::sub)
    }
}
