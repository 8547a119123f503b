//! Counts the bytes that a link sends.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;

/// Only the thread that drives the link adds to it, so that is a plain load and store. Any thread
/// can read a clone.
#[derive(Clone, Default)]
pub struct Odometer(Arc<CachePadded<AtomicU64>>);

impl Odometer {
    /// Counts so many bytes of payload.
    #[inline(always)]
    pub fn add(&self, bytes: usize) {
        self.0.store(self.0.load(Relaxed).wrapping_add(bytes as u64), Relaxed);
    }

    /// The count so far.
    pub fn bytes(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Whether no other clone is left, so that the count is final.
    pub fn is_final(&mut self) -> bool {
        Arc::get_mut(&mut self.0).is_some()
    }
}
