//! Merges byte streams into labelled lines. No I/O.
//!
//! A line is held back until it ends, with `\n` or with the `\r` of a progress bar. One that has to
//! go out unfinished stays open for its writer to continue. If another writer comes first, the line
//! is broken there, and the rest gets a label of its own: no line ever mixes two writers.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The most that is held back for one writer.
const HELD_BYTES_MAX: usize = 1 << 20;

/// The stream that all writers share.
#[derive(Default)]
pub(super) struct Merged {
    bytes: Vec<u8>,
    /// The id of the writer whose line has had no `\n` yet.
    open: Option<i32>,
}

impl Merged {
    /// What is ready to go out.
    pub(super) fn take(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.bytes)
    }

    fn break_line(&mut self) {
        if self.open.take().is_some() {
            self.bytes.push(b'\n');
        }
    }
}

/// The rank that a worker has now. A newcomer has none yet.
#[derive(Clone, Default)]
pub(in crate::launch) struct Label(Arc<AtomicUsize>);

impl Label {
    pub(in crate::launch) fn new(rank: Option<usize>) -> Self {
        let label = Self::default();
        rank.into_iter().for_each(|rank| label.set(rank));
        label
    }

    pub(in crate::launch) fn rank(&self) -> Option<usize> {
        self.0.load(Relaxed).checked_sub(1)
    }

    pub(in crate::launch) fn set(&self, rank: usize) {
        self.0.store(rank + 1, Relaxed);
    }

    fn write(&self, to: &mut Vec<u8>) {
        let _ = match self.rank() {
            Some(rank) => write!(to, "[{rank}] "),
            None => write!(to, "[new] "),
        };
    }
}

pub(super) struct Writer {
    id: i32,
    label: Option<Label>,
    held: Vec<u8>,
    /// The last byte that went out.
    last: u8,
}

impl Writer {
    /// `id` tells this writer from every other, the same rank's other stream included.
    pub(super) fn new(label: Option<Label>, id: i32) -> Self {
        Self { id, label, held: Vec::new(), last: b'\n' }
    }

    pub(super) fn write(&mut self, bytes: &[u8], merged: &mut Merged) {
        for piece in bytes.split_inclusive(|byte| matches!(byte, b'\n' | b'\r')) {
            self.held.extend_from_slice(piece);
            if matches!(piece, [.., b'\n' | b'\r']) || self.held.len() > HELD_BYTES_MAX {
                self.flush(merged);
            }
        }
    }

    pub(super) fn holds_any(&self) -> bool {
        !self.held.is_empty()
    }

    /// Sends out what is held, finished or not.
    pub(super) fn flush(&mut self, merged: &mut Merged) {
        let Some(&last) = self.held.last() else { return };
        let continues = merged.open == Some(self.id);
        if self.held == b"\n" && self.last != b'\n' {
            // Only the end of a line, which is not needed if somebody has broken it already.
            if continues {
                merged.break_line();
            }
        } else {
            if !continues {
                merged.break_line();
            }
            if !continues || self.last == b'\r' {
                self.label.iter().for_each(|label| label.write(&mut merged.bytes));
            }
            merged.bytes.extend_from_slice(&self.held);
            merged.open = (last != b'\n').then_some(self.id);
        }
        self.held.clear();
        self.last = last;
    }

    /// Ends the last line, if the rank did not.
    pub(super) fn close(&mut self, merged: &mut Merged) {
        self.flush(merged);
        if merged.open == Some(self.id) {
            merged.break_line();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn writer(rank: usize) -> Writer {
        Writer::new(Some(Label::new(Some(rank))), rank as i32)
    }

    /// An empty write stands for the pause after which a prompt is shown.
    fn merge(writes: &[(usize, &str)]) -> String {
        let mut merged = Merged::default();
        let mut writers = [writer(0), writer(1)];
        for &(rank, text) in writes {
            match text {
                "" => writers[rank].flush(&mut merged),
                _ => writers[rank].write(text.as_bytes(), &mut merged),
            }
        }
        writers.iter_mut().for_each(|writer| writer.close(&mut merged));
        String::from_utf8(merged.take()).unwrap()
    }

    #[test]
    fn a_line_written_in_pieces_comes_out_whole() {
        assert_eq!(merge(&[(0, "a"), (1, "x\n\n"), (0, "b\nc")]), "[1] x\n[1] \n[0] ab\n[0] c\n");
    }

    #[test]
    fn a_progress_bar_keeps_its_label_and_is_not_overwritten() {
        assert_eq!(merge(&[(0, "1%\r2%\r"), (1, "x\n")]), "[0] 1%\r[0] 2%\r\n[1] x\n");
    }

    #[test]
    fn crlf_is_one_ending_even_when_split() {
        assert_eq!(merge(&[(0, "a\r\nb\r"), (1, "x\n"), (0, "\n")]), "[0] a\r\n[0] b\r\n[1] x\n");
    }

    #[test]
    fn a_prompt_continues_unless_another_rank_cuts_in() {
        assert_eq!(merge(&[(0, "> "), (0, ""), (0, "a\n")]), "[0] > a\n");
        assert_eq!(merge(&[(0, "> "), (0, ""), (1, "x\n"), (0, "a\n")]), "[0] > \n[1] x\n[0] a\n");
    }

    #[test]
    fn an_endless_line_is_not_held() {
        let (mut writer, mut merged) = (writer(0), Merged::default());
        for _ in 0..1000 {
            writer.write(&[b'a'; 5000], &mut merged);
            assert!(writer.held.len() <= HELD_BYTES_MAX);
        }
        writer.close(&mut merged);
        assert_eq!(merged.take().len(), "[0] \n".len() + 5_000_000);
    }
}
