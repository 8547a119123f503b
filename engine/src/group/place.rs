//! A rank's place in its group, for any of its threads.

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};

use ringfold_transport::fork::Generation;

use super::Group;
use crate::Rank;

/// A copy of what a [`Group`] says of itself, which can be read even while another thread is in a
/// call. Whoever makes a call that may change the membership refreshes it.
pub struct Place {
    generation: Generation,
    rank: AtomicUsize,
    size: AtomicUsize,
    local_rank: AtomicUsize,
    local_size: AtomicUsize,
    epoch: AtomicU64,
    is_detached: AtomicBool,
}

#[allow(missing_docs, reason = "each is that of the group")]
impl Place {
    pub fn of(group: &Group) -> Self {
        Self {
            generation: group.generation,
            rank: group.rank().into(),
            size: group.size().into(),
            local_rank: group.local_rank().into(),
            local_size: group.local_size().into(),
            epoch: group.epoch().into(),
            is_detached: group.is_detached().into(),
        }
    }

    #[inline]
    pub fn refresh(&self, group: &Group) {
        self.is_detached.store(group.is_detached(), Relaxed);
        if self.epoch() != group.epoch() {
            self.rank.store(group.rank(), Relaxed);
            self.size.store(group.size(), Relaxed);
            self.local_rank.store(group.local_rank(), Relaxed);
            self.local_size.store(group.local_size(), Relaxed);
            self.epoch.store(group.epoch(), Relaxed);
        }
    }

    pub fn rank(&self) -> Rank {
        self.rank.load(Relaxed)
    }

    pub fn size(&self) -> usize {
        self.size.load(Relaxed)
    }

    pub fn local_rank(&self) -> usize {
        self.local_rank.load(Relaxed)
    }

    pub fn local_size(&self) -> usize {
        self.local_size.load(Relaxed)
    }

    pub fn epoch(&self) -> u64 {
        self.epoch.load(Relaxed)
    }

    pub fn is_detached(&self) -> bool {
        self.is_detached.load(Relaxed)
    }

    /// Whether the group is that of the process that this one was forked from.
    #[inline]
    pub fn is_inherited(&self) -> bool {
        !self.generation.is_current()
    }
}
