//! Copying through the cache, or past it.

#![allow(unsafe_code)]

use std::arch::asm;

use super::cache::LINE_BYTES;

type Line = [u8; LINE_BYTES];

/// How a copy writes its target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stores {
    /// Each line is fetched, or taken from the core that has it, and stays in our cache.
    Cached,
    /// Each line goes straight to memory. Only x86-64 tells the two apart.
    Streamed,
}

impl Stores {
    /// Copies between slices of one length.
    #[inline]
    pub fn copy(self, target: &mut [u8], source: &[u8]) {
        match self {
            Self::Cached => target.copy_from_slice(source),
            Self::Streamed => stream(target, source),
        }
    }

    /// Copies `slot` to `target`, and `source` over `slot`. In one pass, the misses of all three
    /// overlap: an allreduce of 1 to 64 MiB took a tenth less than with two copies.
    pub(super) fn trade(self, target: &mut [u8], slot: &mut [u8], source: &[u8]) {
        self.drain(target, slot, Some(source));
    }

    /// Copies `slot` to `target`, and overwrites a byte in each of its lines, which makes them ours.
    pub(super) fn copy_and_mark(self, target: &mut [u8], slot: &mut [u8]) {
        self.drain(target, slot, None);
    }

    fn drain(self, target: &mut [u8], slot: &mut [u8], source: Option<&[u8]>) {
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") {
            #[target_feature(enable = "avx2")]
            fn wide(stores: Stores, target: &mut [u8], slot: &mut [u8], source: Option<&[u8]>) {
                drain(stores, target, slot, source);
            }
            // SAFETY: the processor has the feature.
            return unsafe { wide(self, target, slot, source) };
        }
        drain(self, target, slot, source);
    }

    /// # Safety
    /// If streamed, `target` starts a cache line, and nothing else touches it until [`Self::settle`].
    #[inline(always)]
    unsafe fn put(self, target: &mut Line, line: &Line) {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Streamed {
            use std::arch::x86_64::{__m128i, _mm_stream_si128};
            let (to, from) =
                (target.as_mut_ptr().cast::<__m128i>(), line.as_ptr().cast::<__m128i>());
            // SAFETY: a line is four vectors, and the caller answers for the rest.
            return (0..4).for_each(|at| unsafe {
                _mm_stream_si128(to.add(at), from.add(at).read_unaligned())
            });
        }
        *target = *line;
    }

    /// Orders streamed stores before whatever follows, as all others are.
    #[inline(always)]
    fn settle(self) {
        #[cfg(target_arch = "x86_64")]
        if self == Self::Streamed {
            // SAFETY: every x86-64 processor has this.
            unsafe { asm!("sfence", options(nostack, preserves_flags)) };
        }
    }
}

fn stream(target: &mut [u8], source: &[u8]) {
    assert_eq!(target.len(), source.len());
    let start = lead(target);
    let ((head, lines, tail), (from_head, from_lines, from_tail)) =
        (cut_mut(target, start), cut(source, start));
    head.copy_from_slice(from_head);
    tail.copy_from_slice(from_tail);
    for (line, from) in lines.iter_mut().zip(from_lines) {
        // SAFETY: `lead` has aligned it, and it is not touched again.
        unsafe { Stores::Streamed.put(line, from) };
    }
    Stores::Streamed.settle();
}

/// Copies the slot out, and writes either the source or marks over it.
#[inline(always)]
fn drain(stores: Stores, target: &mut [u8], slot: &mut [u8], source: Option<&[u8]>) {
    assert!(target.len() == slot.len() && source.is_none_or(|it| it.len() == slot.len()));
    // Cached stores need no alignment, and the slot has the most accesses.
    let start = if stores == Stores::Streamed { lead(target) } else { 0 };
    let ((head, lines, tail), (slot_head, slot_lines, slot_tail)) =
        (cut_mut(target, start), cut_mut(slot, start));
    head.copy_from_slice(slot_head);
    tail.copy_from_slice(slot_tail);
    let take = |line: &mut Line, slot: &Line| {
        // SAFETY: as in `stream`. The empty assembly stops the compiler from making two copies after all.
        unsafe {
            stores.put(line, slot);
            asm!("", options(nostack, preserves_flags));
        }
    };
    if let Some((from_head, from_lines, from_tail)) = source.map(|source| cut(source, start)) {
        slot_head.copy_from_slice(from_head);
        slot_tail.copy_from_slice(from_tail);
        for ((line, slot), from) in lines.iter_mut().zip(slot_lines).zip(from_lines) {
            take(line, slot);
            *slot = *from;
        }
    } else {
        for (line, slot) in lines.iter_mut().zip(slot_lines) {
            take(line, slot);
            slot[0] = 0;
        }
    }
    stores.settle();
}

/// The bytes before the first whole cache line.
#[inline(always)]
fn lead(bytes: &[u8]) -> usize {
    (bytes.as_ptr().addr().wrapping_neg() % LINE_BYTES).min(bytes.len())
}

#[inline(always)]
fn cut(bytes: &[u8], start: usize) -> (&[u8], &[Line], &[u8]) {
    let (head, (lines, tail)) = (&bytes[..start], bytes[start..].as_chunks());
    (head, lines, tail)
}

#[inline(always)]
fn cut_mut(bytes: &mut [u8], start: usize) -> (&mut [u8], &mut [Line], &mut [u8]) {
    let (head, rest) = bytes.split_at_mut(start);
    let (lines, tail) = rest.as_chunks_mut();
    (head, lines, tail)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_moves_and_no_other_at_any_alignment_and_length() {
        let numbered = |seed: usize| Vec::from_iter((0..400).map(|at| (at * 7 + seed) as u8));
        for stores in [Stores::Cached, Stores::Streamed] {
            for (start, bytes) in (0..=LINE_BYTES).flat_map(|at| (0..260).map(move |n| (at, n))) {
                let (mut copy, mut target, mut slot) = (numbered(1), numbered(1), numbered(2));
                let (source, span) = (numbered(3), start..start + bytes);
                stores.copy(&mut copy[span.clone()], &slot[5..][..bytes]);
                stores.trade(&mut target[span.clone()], &mut slot[5..][..bytes], &source[..bytes]);
                let mut taken = numbered(1);
                stores.copy_and_mark(&mut taken[span.clone()], &mut numbered(2)[5..][..bytes]);

                let (mut received, mut sent) = (numbered(1), numbered(2));
                received[span].copy_from_slice(&sent[5..][..bytes]);
                sent[5..][..bytes].copy_from_slice(&source[..bytes]);
                assert_eq!(
                    [&copy, &target, &taken, &slot],
                    [&received, &received, &received, &sent]
                );
            }
        }
    }
}
