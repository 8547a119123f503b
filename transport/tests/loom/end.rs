//! One end of a link: the queue and the bells, used as `shm/link` and the engine use them.

use std::sync::Arc;
use std::time::Duration;

use crate::doorbell::Doorbell;
use crate::queue::{Cell, Half, Queue};
use crate::sync::{Futex, UnsafeCell};

pub(crate) struct Memory<const N: usize> {
    halves: [Half<u32, N>; 2],
    pub(crate) bells: [Doorbell; 2],
    /// A ring of one slot.
    slot: UnsafeCell<u32>,
}

// SAFETY: this is what the models check.
unsafe impl<const N: usize> Sync for Memory<N> {}

pub(crate) struct End<const N: usize> {
    queue: Queue<u32, N>,
    pub(crate) memory: Arc<Memory<N>>,
    side: usize,
    owes_ring: bool,
}

/// Runs the two ends of a link with `N` cells each way, on two threads.
pub(crate) fn link<const N: usize>(first: fn(&mut End<N>), second: fn(&mut End<N>)) {
    let [mut a, mut b] = ends();
    let other = loom::thread::spawn(move || {
        second(&mut b);
        b.flush();
    });
    first(&mut a);
    a.flush();
    other.join().unwrap();
}

pub(crate) fn ends<const N: usize>() -> [End<N>; 2] {
    let cell = |_| Cell { stamp: Default::default(), item: UnsafeCell::new(0) };
    let half = |_| Half { popped: Default::default(), cells: std::array::from_fn(cell) };
    let memory = Arc::new(Memory {
        halves: std::array::from_fn(half),
        bells: std::array::from_fn(|_| Doorbell(Futex::default())),
        slot: UnsafeCell::new(0),
    });
    [0, 1].map(|side| End {
        // SAFETY: each end keeps the memory, and the two have the halves swapped.
        queue: unsafe { Queue::new(&memory.halves[side], &memory.halves[1 - side]) },
        memory: Arc::clone(&memory),
        side,
        owes_ring: false,
    })
}

impl<const N: usize> End<N> {
    /// The engine's loop, less its spinning: try, ring for what was put off, arm, try, sleep.
    pub(crate) fn wait<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Option<T>) -> T {
        let mut armed = false;
        loop {
            if let Some(value) = attempt(self) {
                if armed {
                    self.memory.bells[self.side].disarm();
                }
                return value;
            }
            self.flush();
            if std::mem::replace(&mut armed, true) {
                self.memory.bells[self.side].sleep(Duration::MAX);
            }
            self.memory.bells[self.side].arm();
        }
    }

    fn flush(&mut self) {
        if std::mem::take(&mut self.owes_ring) {
            self.memory.bells[1 - self.side].ring(|| {});
        }
    }

    /// Returns the count to pass to `wait_until_popped`.
    pub(crate) fn push(&mut self, item: u32) -> u64 {
        self.wait(|end| end.queue.has_room().then_some(()));
        self.owes_ring = true;
        self.queue.push(|cell| *cell = item)
    }

    pub(crate) fn front(&mut self) -> u32 {
        self.wait(|end| end.queue.front().copied())
    }

    pub(crate) fn pop(&mut self) {
        self.queue.pop();
        self.owes_ring = true;
    }

    pub(crate) fn take(&mut self) -> u32 {
        let item = self.front();
        self.pop();
        item
    }

    /// How a ring gets a slot back.
    pub(crate) fn wait_until_popped(&mut self, until: u64) {
        self.wait(|end| (end.memory.halves[1 - end.side].popped() >= until).then_some(()));
    }

    pub(crate) fn read_slot(&self) -> u32 {
        // SAFETY: loom panics on a race.
        self.memory.slot.with(|slot| unsafe { *slot })
    }

    pub(crate) fn write_slot(&self, value: u32) {
        // SAFETY: loom panics on a race.
        self.memory.slot.with_mut(|slot| unsafe { *slot = value });
    }
}
