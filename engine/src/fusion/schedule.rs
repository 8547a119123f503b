//! Which tensors go in which chunk, and the order of the chunks. All ranks derive the same.
//!
//! The order comes from timing, and a result's bits must not. So a large tensor has chunks of its
//! own, which the order cannot change. Small ones are packed as they come, into *steady* chunks,
//! whose algorithms treat every element alike wherever it lies.

use std::cmp::Reverse;
use std::ops::Range;

use super::TensorSpec;
use crate::reduce::{DType, Form};

/// In shared memory a chunk costs a few microseconds more than its bytes, and this takes 400.
const LOCAL_CHUNK_BYTES: usize = 4 << 20;
/// Between hosts the pipeline drains after each chunk, and a longer ring takes longer to.
const REMOTE_CHUNK_BYTES: usize = 8 << 20;
const HOSTS_PER_REMOTE_CHUNK: usize = 4;
const CHUNK_BYTES_MAX: usize = 64 << 20;
/// The last chunk overlaps nothing. So even a small set is cut into so many, and a packed chunk takes
/// at most half of what is left.
const CHUNKS_MIN: usize = 8;
/// Neither of those rules makes a chunk smaller than this.
const TAIL_BYTES: usize = 1 << 20;
/// A tensor is large if it fills this part of a chunk.
const LARGE_FRACTION: usize = 4;

pub(super) struct Schedule {
    pub(super) chunks: Vec<Chunk>,
    /// By tensor, the last chunk that holds any of it.
    pub(super) last_chunk: Vec<usize>,
}

#[derive(Debug, PartialEq)]
pub(super) struct Chunk {
    pub(super) dtype: DType,
    pub(super) is_steady: bool,
    /// Tensors and their elements, in the order of the fused buffer.
    pub(super) slices: Vec<(usize, Range<usize>)>,
    /// The same tensors, with the one that is expected last in front.
    pub(super) stragglers: Vec<usize>,
}

pub(super) fn default_chunk_bytes(hosts: usize, set_bytes: usize, is_on_device: bool) -> usize {
    let for_path = match hosts {
        _ if is_on_device => CHUNK_BYTES_MAX,
        1 => LOCAL_CHUNK_BYTES,
        _ => CHUNK_BYTES_MAX.min(REMOTE_CHUNK_BYTES * hosts.div_ceil(HOSTS_PER_REMOTE_CHUNK)),
    };
    for_path.min((set_bytes / CHUNKS_MIN).max(TAIL_BYTES))
}

impl Schedule {
    /// Tensors are expected in the order of their `lateness`, and of equals the last one first, as in
    /// a backward pass. Unless `may_repack`, that orders the chunks but does not decide what they hold.
    pub(super) fn new(
        tensors: &[TensorSpec],
        lateness: &[u64],
        chunk_bytes: usize,
        may_repack: bool,
    ) -> Self {
        let expected = |&tensor: &usize| (lateness[tensor], Reverse(tensor));
        let mut order: Vec<_> = (0..tensors.len()).rev().collect();
        if may_repack {
            order.sort_by_key(expected);
        }
        // For each type, the chunk that is being packed and the room in it.
        let (mut chunks, mut open) =
            (Vec::<Chunk>::new(), [None::<(usize, usize)>; DType::ALL.len() + 1]);
        let mut left: usize = tensors.iter().map(TensorSpec::bytes).sum();
        for tensor in order {
            let (TensorSpec { dtype, count, .. }, bytes) =
                (&tensors[tensor], tensors[tensor].bytes());
            let chunk = |is_steady, elements| Chunk {
                dtype: *dtype,
                is_steady,
                slices: vec![(tensor, elements)],
                stragglers: Vec::new(),
            };
            match &mut open[*dtype as usize] {
                _ if bytes >= chunk_bytes / LARGE_FRACTION => {
                    let line = 64 / dtype.bytes(Form::Element);
                    let stride = count.div_ceil(bytes.div_ceil(chunk_bytes)).next_multiple_of(line);
                    let starts = (0..*count).step_by(stride);
                    chunks.extend(
                        starts.map(|start| chunk(false, start..(start + stride).min(*count))),
                    );
                }
                Some((index, room)) if bytes <= *room => {
                    chunks[*index].slices.push((tensor, 0..*count));
                    *room -= bytes;
                }
                open => {
                    let room = chunk_bytes.min(TAIL_BYTES.max(left / 2));
                    *open = Some((chunks.len(), room.saturating_sub(bytes)));
                    chunks.push(chunk(may_repack, 0..*count));
                }
            }
            left -= bytes;
        }
        for Chunk { slices, stragglers, .. } in &mut chunks {
            slices.sort_unstable_by_key(|&(tensor, _)| tensor);
            stragglers.extend(slices.iter().map(|&(tensor, _)| tensor));
            stragglers.sort_unstable_by_key(|tensor| Reverse(expected(tensor)));
        }
        chunks.sort_by_key(|chunk| expected(&chunk.stragglers[0]));
        let mut last_chunk = vec![0; tensors.len()];
        for (index, chunk) in chunks.iter().enumerate() {
            chunk.stragglers.iter().for_each(|&tensor| last_chunk[tensor] = index);
        }
        Self { chunks, last_chunk }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_set(random: &mut fastrand::Rng) -> (Vec<TensorSpec>, Vec<u64>) {
        let tensor = |index: usize| {
            let (dtype, bits) =
                ([DType::F32, DType::Bf16, DType::U64][random.usize(..3)], random.u32(..14));
            (
                TensorSpec { name: index.to_string(), dtype, count: random.usize(..1 << bits) },
                random.u64(..50),
            )
        };
        (0..200).map(tensor).unzip()
    }

    #[test]
    fn chunks_hold_every_element_once_and_start_in_the_order_in_which_they_fill() {
        for seed in 0..100 {
            let (tensors, lateness) = random_set(&mut fastrand::Rng::with_seed(seed));
            let schedule = Schedule::new(&tensors, &lateness, 4096, seed % 2 == 0);
            let (mut covered, mut filled) = (vec![0; tensors.len()], 0);
            for (index, chunk) in schedule.chunks.iter().enumerate() {
                for (tensor, elements) in &chunk.slices {
                    assert_eq!(
                        (elements.start, chunk.dtype),
                        (covered[*tensor], tensors[*tensor].dtype)
                    );
                    assert!(index <= schedule.last_chunk[*tensor]);
                    covered[*tensor] = elements.end;
                }
                let count: usize = chunk.slices.iter().map(|(_, elements)| elements.len()).sum();
                assert!(count * chunk.dtype.bytes(Form::Element) <= 4096);
                let latest =
                    chunk.slices.iter().map(|&(tensor, _)| lateness[tensor]).max().unwrap();
                assert!(std::mem::replace(&mut filled, latest) <= latest);
            }
            assert!(covered.iter().eq(tensors.iter().map(|tensor| &tensor.count)));
        }
    }

    #[test]
    fn the_order_changes_what_is_in_a_chunk_only_if_that_is_steady() {
        for (seed, may_repack) in (0..20).zip([true, false].into_iter().cycle()) {
            let (tensors, lateness) = random_set(&mut fastrand::Rng::with_seed(seed));
            let [one, other] = [lateness, vec![0; tensors.len()]].map(|lateness| {
                let chunks = Schedule::new(&tensors, &lateness, 4096, may_repack).chunks;
                let unsteady = chunks.into_iter().filter(|chunk| !chunk.is_steady);
                unsteady.map(|chunk| chunk.slices).collect::<std::collections::HashSet<_>>()
            });
            assert!(!one.is_empty() && one == other);
        }
    }
}
