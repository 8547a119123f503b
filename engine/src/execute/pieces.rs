//! Many arrays, which a call treats as one.

use std::ops::Range;

/// The arrays, laid end to end.
#[derive(Default)]
pub(crate) struct Pieces {
    /// Each one's address, and the offset at which it ends. None is empty.
    ends: Vec<(*mut u8, usize)>,
}

// SAFETY: only addresses, as in `Buffers`.
unsafe impl Send for Pieces {}

/// Bytes that are next to each other in memory too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Piece {
    pub(crate) data: *mut u8,
    /// From the start of the range that was asked for.
    pub(crate) offset: usize,
    pub(crate) bytes: usize,
}

impl Pieces {
    /// An array that starts where the last one ends becomes part of it.
    pub(crate) fn push(&mut self, data: *mut u8, bytes: usize) {
        let end = self.bytes() + bytes;
        let start_of_last = self.ends.iter().nth_back(1).map_or(0, |&(_, end)| end);
        match self.ends.last_mut() {
            _ if bytes == 0 => {}
            Some(last) if last.0.wrapping_add(last.1 - start_of_last) == data => last.1 = end,
            _ => self.ends.push((data, end)),
        }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.ends.last().map_or(0, |&(_, end)| end)
    }

    pub(crate) fn all(&self) -> impl Iterator<Item = Piece> + Clone {
        self.within(0..self.bytes())
    }

    /// Where a range of the joined bytes lies.
    pub(crate) fn within(&self, range: Range<usize>) -> impl Iterator<Item = Piece> + Clone {
        let first = self.ends.partition_point(|&(_, end)| end <= range.start);
        let start = first.checked_sub(1).map_or(0, |before| self.ends[before].1);
        self.ends[first..].iter().scan(start, move |start, &(data, end)| {
            let (from, to) = (range.start.max(*start), range.end.min(end));
            let data = data.wrapping_add(from - std::mem::replace(start, end));
            (from < to).then(|| Piece { data, offset: from - range.start, bytes: to - from })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_range_maps_to_the_addresses_of_its_bytes() {
        let arrays = [(100, 3), (103, 2), (50, 0), (10, 1), (200, 4), (11, 2)];
        let mut pieces = Pieces::default();
        arrays.iter().for_each(|&(address, bytes)| pieces.push(address as *mut u8, bytes));
        assert_eq!(pieces.all().count(), 4);
        let addresses: Vec<usize> = arrays.iter().flat_map(|&(at, bytes)| at..at + bytes).collect();
        for start in 0..=addresses.len() {
            for end in start..=addresses.len() {
                let mut found = Vec::new();
                for piece in pieces.within(start..end) {
                    assert_eq!(piece.offset, found.len());
                    found.extend(piece.data.addr()..piece.data.addr() + piece.bytes);
                }
                assert_eq!(found, addresses[start..end]);
            }
        }
    }
}
