//! One sample of a pair: two ranks swap buffers, and check what they got.

use std::time::Instant;

use ringfold::{Group, Result};

use super::Pair;
use crate::memory::Buffer;
use crate::pattern::Pattern;
use crate::trial::Sample;
use crate::workload::{Reduction, Workload};

pub(super) const LATENCY_BYTES: usize = 8;
/// Far beyond the latency of any link, and still quick on a slow one.
const BYTES_MAX: usize = 4 << 20;
/// Every 128th call begins with a barrier. So few samples hold one that the median does not.
const BATCH_CALLS: usize = 16;

/// One rank's buffers, and the values that go through them.
pub(super) struct Swapper {
    /// The most that one swap may move.
    pub(super) bytes_max: usize,
    send: Buffer<u8>,
    receive: Buffer<u8>,
    ours: Pattern<u8>,
    partner: Option<(usize, Pattern<u8>)>,
    /// It shifts the patterns, so that old data is wrong data.
    samples: usize,
}

impl Swapper {
    pub(super) fn new(group: &Group, workload: &Workload) -> Result<Self> {
        let bytes_max = workload.max_bytes.clamp(LATENCY_BYTES, BYTES_MAX);
        let capacity = bytes_max.max(BATCH_CALLS * LATENCY_BYTES);
        Ok(Self {
            bytes_max,
            send: Buffer::new(group, workload.buffers, capacity)?,
            receive: Buffer::new(group, workload.buffers, capacity)?,
            ours: pattern(group, group.rank()),
            partner: None,
            samples: 0,
        })
    }

    /// Chooses the pairs of the next samples, and says which of them this rank is in.
    pub(super) fn pair_up(&mut self, group: &Group, pairs: &[Pair]) -> Option<usize> {
        let ours = pairs.iter().position(|pair| pair.contains(&group.rank()));
        let partner = ours.map(|at| pairs[at][usize::from(pairs[at][0] == group.rank())]);
        self.partner = partner.map(|rank| (rank, pattern(group, rank)));
        ours
    }

    /// Every rank calls this. One that is in no pair takes no time.
    pub(super) fn sample(&mut self, group: &mut Group, bytes: usize) -> Result<Sample> {
        self.samples += 1;
        let calls = if bytes == LATENCY_BYTES { BATCH_CALLS } else { 1 };
        let (send, receive) = (&mut self.send[..calls * bytes], &mut self.receive[..calls * bytes]);
        let partner = self.partner.as_ref().map(|(rank, _)| *rank);
        if partner.is_some() {
            self.ours.fill(self.samples, send);
        }

        group.barrier()?;
        // Ranks leave a barrier further apart than a fast pair needs for its whole batch.
        group.exchange(partner, &[0u8], &mut [0])?;
        let start = Instant::now();
        for (send, receive) in send.chunks(bytes).zip(receive.chunks_mut(bytes)) {
            group.exchange(partner, send, receive)?;
        }
        let seconds = start.elapsed().as_secs_f64() / calls as f64;
        group.barrier()?;

        Ok(match &self.partner {
            Some((_, theirs)) => {
                Sample { seconds, wrong: theirs.count_wrong(self.samples, receive) }
            }
            None => Sample { seconds: 0.0, wrong: 0 },
        })
    }
}

fn pattern(group: &Group, rank: usize) -> Pattern<u8> {
    Pattern::input(Reduction::Xor, group.size(), rank)
}

#[cfg(test)]
mod tests {
    use std::{process, thread};

    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn a_partner_that_sends_stale_data_is_caught() {
        let rank = |rank| {
            let options =
                ringfold::Options::new().rank(rank).size(2).set("secret", "for the tests");
            let options = options.coordinator(format!("unix:bench-swap-{}", process::id()));
            let mut group = ringfold::init_with(&options).unwrap();
            let matches = Workload::augment_args(Command::new("")).get_matches_from([""]);
            let workload = Workload::from_arg_matches(&matches).unwrap();
            let mut swapper = Swapper::new(&group, &workload).unwrap();
            swapper.pair_up(&group, &[[0, 1]]);
            for bytes in [LATENCY_BYTES, 1000] {
                assert_eq!(swapper.sample(&mut group, bytes).unwrap().wrong, 0);
            }
            swapper.samples -= rank;
            assert!(swapper.sample(&mut group, 1000).unwrap().wrong > 900);
        };
        thread::scope(|scope| {
            scope.spawn(|| rank(1));
            rank(0);
        });
    }
}
