//! The thresholds of one host: which values to try, and which calls would tell them apart.

use ringfold_engine::plan::Tuning;

use super::trial::Case;
use super::trial::Kind::*;
use crate::size;

pub(super) struct Threshold {
    pub(super) name: &'static str,
    pub(super) field: fn(&mut Tuning) -> &mut usize,
    /// Given the derived value.
    pub(super) candidates: fn(usize) -> Vec<usize>,
    /// Calls of up to so many bytes that go differently under two values, the lower first.
    pub(super) cases: fn([usize; 2], usize) -> Vec<Case>,
}

/// Blocks come first, since they bear on where one round should end.
pub(super) const RACED: [Threshold; 3] = [
    Threshold {
        name: "block_bytes",
        field: |it| &mut it.block_bytes,
        candidates: |_| size::sweep(8 << 10, 64 << 10, 2).collect(),
        cases: pipelined,
    },
    Threshold {
        name: "one_round_bytes",
        field: |it| &mut it.one_round_bytes,
        candidates: |_| size::sweep(512, 64 << 10, 2).collect(),
        cases: short,
    },
    Threshold {
        name: "stream_bytes",
        field: |it| &mut it.stream_bytes,
        candidates: |derived| vec![derived / 4, derived / 2, derived * 2, derived * 4],
        cases: long,
    },
];

fn pipelined(_: [usize; 2], max_bytes: usize) -> Vec<Case> {
    let mut sizes = Vec::from([256 << 10, 2 << 20].map(|bytes| max_bytes.min(bytes)));
    sizes.dedup();
    let kinds = [Allreduce, Broadcast, AllGather, AllToAll, ReduceScatter];
    sizes.into_iter().flat_map(|bytes| kinds.map(|kind| Case { kind, bytes })).collect()
}

fn short([low, high]: [usize; 2], max_bytes: usize) -> Vec<Case> {
    let kinds = [Allreduce, AllreduceAllocated];
    let sizes = size::sweep(low, high, 2).skip(1);
    within(max_bytes, sizes.flat_map(|bytes| kinds.map(|kind| Case { kind, bytes })))
}

/// What counts is the sum of a call's buffers. This takes one such sum in each octave.
fn long([low, high]: [usize; 2], max_bytes: usize) -> Vec<Case> {
    let sums = [low / 2 * 3, low * 3].into_iter().filter(|&sum| sum >= 64 << 10 && sum < high);
    let kinds = [(Broadcast, 1), (AllreduceApart, 2), (AllToAll, 2)];
    let cases =
        sums.flat_map(|sum| kinds.map(|(kind, buffers)| Case { kind, bytes: sum / buffers }));
    within(max_bytes, cases)
}

/// All or none: a value must not be judged by only some of what it changes.
fn within(max_bytes: usize, cases: impl Iterator<Item = Case>) -> Vec<Case> {
    let cases = cases.map(|case| (case.bytes <= max_bytes).then_some(case));
    cases.collect::<Option<_>>().unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_values_meet_only_on_calls_that_lie_between_them() {
        let bytes = |cases: Vec<Case>| Vec::from_iter(cases.iter().map(|case| case.bytes >> 10));
        assert_eq!(bytes(short([6 << 10, 16 << 10], 1 << 20)), [8, 8, 16, 16]);
        assert_eq!(bytes(long([1 << 20, 2 << 20], 2 << 20)), [1536, 768, 768]);
        assert_eq!(long([1 << 20, 4 << 20], 2 << 20), []);
        assert_eq!(long([0, 0], 1 << 20), []);
    }
}
