//! The words of page-locked memory at which a lane's host and GPU wait for each other.
//!
//! The turns of all its programs are numbered in one series. Each stream writes to its *mark* when
//! it has done its work of a turn, and waits at the *gate*, which counts the turns that the host has
//! done. A program's last number stands for its end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Mutex};

use ringfold_transport::cuda::{Address, PageLocked};

use super::program::STREAMS;
use crate::thread::lock;

/// No two words share a cache line.
const SPACING: u64 = 128;

pub(super) struct Board {
    memory: Arc<PageLocked>,
    series: Mutex<Series>,
}

#[derive(Default)]
struct Series {
    issued: u64,
    ended: u64,
    /// Programs that have ended before an earlier one: their ends, by their starts.
    early: BTreeMap<u64, u64>,
}

/// A program's numbers. Dropping this opens the gate to all of them, whatever became of the program,
/// and so no stream is ever left waiting.
pub(super) struct Passage {
    board: Arc<Board>,
    numbers: Range<u64>,
}

impl Board {
    /// On the start of memory that no stream is using.
    pub(super) fn new(memory: Arc<PageLocked>) -> Arc<Self> {
        let board = Self { memory, series: Mutex::default() };
        board.word(board.gate()).store(0, Release);
        board.set_marks(0);
        Arc::new(board)
    }

    pub(super) fn gate(&self) -> Address {
        self.memory.address()
    }

    pub(super) fn mark(&self, stream: usize) -> Address {
        self.gate() + SPACING * (1 + stream as u64)
    }

    pub(super) fn admit(self: &Arc<Self>, turns: usize) -> Passage {
        let mut series = lock(&self.series);
        let numbers = series.issued..series.issued + turns as u64 + 1;
        series.issued = numbers.end;
        Passage { board: Arc::clone(self), numbers }
    }

    /// Whether every program has ended.
    pub(super) fn is_open(&self) -> bool {
        let series = lock(&self.series);
        series.ended == series.issued
    }

    fn set_marks(&self, value: u32) {
        (0..STREAMS).for_each(|stream| self.word(self.mark(stream)).store(value, Release));
    }

    fn word(&self, address: Address) -> &AtomicU32 {
        // SAFETY: the word is aligned and never unmapped, and a GPU reads and writes it whole.
        unsafe { AtomicU32::from_ptr(self.memory.on_host(address).cast()) }
    }
}

impl Passage {
    /// What a word holds once so many of the program's turns are done.
    pub(super) fn count(&self, turns: usize) -> u32 {
        (self.numbers.start + turns as u64) as u32
    }

    pub(super) fn has_done(&self, stream: usize, turn: usize) -> bool {
        let mark = self.board.word(self.board.mark(stream)).load(Acquire);
        mark.wrapping_sub(self.count(turn + 1)).cast_signed() >= 0
    }

    /// The host has done this turn.
    pub(super) fn open(&self, turn: usize) {
        self.board.word(self.board.gate()).store(self.count(turn + 1), Release);
    }

    /// For a program whose streams are done. Keeps an unused mark from falling half a cycle behind.
    pub(super) fn finish(self) {
        self.board.set_marks(self.numbers.end as u32);
    }
}

impl Drop for Passage {
    fn drop(&mut self) {
        let Series { ended, early, .. } = &mut *lock(&self.board.series);
        early.insert(self.numbers.start, self.numbers.end);
        while let Some(end) = early.remove(ended) {
            *ended = end;
            self.board.word(self.board.gate()).store(end as u32, Release);
        }
    }
}
