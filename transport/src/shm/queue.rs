//! A bounded queue in each direction between two processes.
//!
//! A cell holds its item right behind its stamp, so a small message costs the reader one cache
//! miss. Each end writes only to its own [`Half`].

#![allow(unsafe_code)]

use std::sync::atomic::Ordering::{Acquire, Release};

use crossbeam_utils::CachePadded;

use super::sync::{AtomicU32, AtomicU64, UnsafeCell};

#[repr(C, align(128))]
pub(super) struct Cell<T> {
    /// The low bits of the item's position, counting from 1.
    pub(super) stamp: AtomicU32,
    pub(super) item: UnsafeCell<T>,
}

/// All that one end writes. It starts as zeroes.
#[repr(C)]
pub(super) struct Half<T, const N: usize> {
    /// How many of the other end's items this end has finished with.
    pub(super) popped: CachePadded<AtomicU64>,
    pub(super) cells: [Cell<T>; N],
}

impl<T, const N: usize> Half<T, N> {
    /// Acquires `Queue::pop`: the other end's reads of those items, and of any memory that they
    /// pointed to, are over.
    #[inline]
    pub(super) fn popped(&self) -> u64 {
        self.popped.load(Acquire)
    }
}

/// One end of a queue.
pub(super) struct Queue<T, const N: usize> {
    ours: *const Half<T, N>,
    theirs: *const Half<T, N>,
    pushed: u64,
    popped: u64,
    /// A lower bound on `theirs.popped`, which spares us that cache line until we seem full.
    their_popped: u64,
}

// SAFETY: the halves are shared between processes already; which thread holds an end is no matter.
unsafe impl<T: Send, const N: usize> Send for Queue<T, N> {}

impl<T: Copy, const N: usize> Queue<T, N> {
    /// # Safety
    /// The halves outlive the queue, and the only other queue on them has the two swapped.
    pub(super) unsafe fn new(ours: *const Half<T, N>, theirs: *const Half<T, N>) -> Self {
        Self { ours, theirs, pushed: 0, popped: 0, their_popped: 0 }
    }

    /// Takes up where the last queue on these halves left off.
    pub(super) fn resumed(mut self) -> Self {
        let (ours, theirs) = self.halves();
        // No honest count is near its end.
        let [popped, their_popped] = [ours, theirs].map(|half| half.popped().min(u64::MAX / 2));
        let is_stamped = |&position: &u64| {
            ours.cells[position as usize % N].stamp.load(Acquire) == (position + 1) as u32
        };
        let unread = (their_popped..).take(N).take_while(is_stamped).count();
        (self.pushed, self.popped) = (their_popped + unread as u64, popped);
        self.their_popped = their_popped;
        self
    }

    #[inline]
    fn halves(&self) -> (&Half<T, N>, &Half<T, N>) {
        // SAFETY: promised to `new`.
        unsafe { (&*self.ours, &*self.theirs) }
    }

    #[inline]
    pub(super) fn has_room(&mut self) -> bool {
        if self.pushed.wrapping_sub(self.their_popped) >= N as u64 {
            self.their_popped = self.halves().1.popped();
        }
        self.pushed.wrapping_sub(self.their_popped) < N as u64
    }

    /// Has `fill` write the next item in place, over an old one. Returns the count that the other
    /// end's `popped` reaches when it is done with it. Panics unless `has_room` said yes.
    #[inline(always)]
    pub(super) fn push(&mut self, fill: impl FnOnce(&mut T)) -> u64 {
        assert!(self.pushed.wrapping_sub(self.their_popped) < N as u64);
        let cell = &self.halves().0.cells[self.pushed as usize % N];
        // SAFETY: the reader popped this cell's last item, and looks again only after the stamp.
        cell.item.with_mut(
            #[inline(always)]
            |item| fill(unsafe { &mut *item }),
        );
        // Releases the item, and whatever it points to, to `front`.
        cell.stamp.store((self.pushed + 1) as u32, Release);
        self.pushed += 1;
        self.pushed
    }

    /// Where our next item will go, and where the other end's will arrive.
    #[inline]
    pub(super) fn next_cells(&self) -> (*const Cell<T>, *const Cell<T>) {
        let (ours, theirs) = self.halves();
        (&ours.cells[self.pushed as usize % N], &theirs.cells[self.popped as usize % N])
    }

    /// The oldest item that has not been popped.
    #[inline]
    pub(super) fn front(&self) -> Option<&T> {
        let cell = &self.halves().1.cells[self.popped as usize % N];
        let ready = cell.stamp.load(Acquire) == (self.popped + 1) as u32;
        // SAFETY: the writer leaves a stamped cell alone until `pop`, which ends this borrow.
        ready.then(|| cell.item.with(|item| unsafe { &*item }))
    }

    /// Hands the cell of the item that `front` returned back to the writer.
    #[inline]
    pub(super) fn pop(&mut self) {
        self.popped += 1;
        self.halves().0.popped.store(self.popped, Release);
    }
}
