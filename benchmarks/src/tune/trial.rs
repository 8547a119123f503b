//! One sample: fill the buffers, time the calls, check every result.

use std::time::Instant;

use ringfold::{Buffer, Call, Group, Op, Result};

use crate::pattern::Pattern;
use crate::workload::Reduction;

/// Shorter calls run in batches of about so much: singly, they would measure the barrier's skew.
const BATCH_BYTES: usize = 256 << 10;
const BATCH_CALLS_MAX: usize = 16;
const LINE: usize = 16;
const PAGE_BYTES: usize = 4096;
/// Data that is only moved comes from one pattern, which each rank takes up so much further on.
const RANK_PHASE: usize = 1009;

/// A collective of f32, and its buffers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Allreduce,
    AllreduceAllocated,
    AllreduceApart,
    Broadcast,
    AllGather,
    AllToAll,
    ReduceScatter,
    /// With this rank. One that names itself moves nothing.
    Exchange(usize),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Case {
    pub(super) kind: Kind,
    /// Of the longer buffer.
    pub(super) bytes: usize,
}

impl Case {
    /// The elements of the input, if it lies apart, and of the output.
    fn counts(self, ranks: usize) -> (Option<usize>, usize) {
        let count = self.bytes / size_of::<f32>();
        let part = count.div_ceil(ranks);
        match self.kind {
            Kind::Allreduce | Kind::AllreduceAllocated | Kind::Broadcast => (None, count),
            Kind::AllreduceApart | Kind::Exchange(_) => (Some(count), count),
            Kind::AllGather => (Some(part), part * ranks),
            Kind::AllToAll => (Some(part * ranks), part * ranks),
            Kind::ReduceScatter => (Some(part * ranks), part),
        }
    }
}

/// One rank's buffers in one group, and the values that go through them.
pub(super) struct Trial {
    /// On this rank, so far.
    pub(super) wrong: u64,
    addend: Pattern<f32>,
    sum: Pattern<f32>,
    cargo: Pattern<f32>,
    input: Vec<f32>,
    output: Vec<f32>,
    allocated: Option<Buffer<f32>>,
    /// Calls so far. It shifts the patterns, so that an old result is a wrong one.
    calls: usize,
}

impl Trial {
    pub(super) fn new(group: &Group) -> Self {
        Self {
            wrong: 0,
            addend: Pattern::input(Reduction::Sum, group.size(), group.rank()),
            sum: Pattern::reduced(Reduction::Sum, group.size()),
            cargo: Pattern::input(Reduction::Sum, 1, 0),
            input: Vec::new(),
            output: Vec::new(),
            allocated: None,
            calls: 0,
        }
    }

    /// The seconds that one call takes on this rank.
    pub(super) fn sample(&mut self, group: &mut Group, case: Case) -> Result<f64> {
        let (rank, ranks, kind) = (group.rank(), group.size(), case.kind);
        let (first, calls) = (self.calls, (BATCH_BYTES / case.bytes).clamp(1, BATCH_CALLS_MAX));
        self.calls += calls;
        let (read, written) = case.counts(ranks);
        // Each call of a batch has cache lines of its own, so that its result survives the rest.
        let stride = written.max(read.unwrap_or(0)).next_multiple_of(LINE);
        let batch = (0..calls).map(|at| (first + at, at * stride));
        let input = on_a_page(&mut self.input, read.map_or(0, |_| calls * stride));
        let output = match (kind, &mut self.allocated) {
            (Kind::AllreduceAllocated, Some(allocated)) => &mut allocated[..],
            (Kind::AllreduceAllocated, none) => {
                &mut none.insert(group.alloc(BATCH_BYTES / size_of::<f32>())?)[..]
            }
            _ => on_a_page(&mut self.output, calls * stride),
        };

        for (call, start) in batch.clone() {
            let ours = match read {
                Some(read) => &mut input[start..][..read],
                None => &mut output[start..][..written],
            };
            match kind.is_sum() {
                true => self.addend.fill(call, ours),
                false => self.cargo.fill(call + rank * RANK_PHASE, ours),
            }
        }
        group.barrier()?;
        if let Kind::Exchange(partner) = kind {
            // Ranks leave a barrier further apart than a fast pair needs for its whole batch.
            group.exchange(Some(partner), &[0f32], &mut [0.0])?;
        }
        let began = Instant::now();
        for (call, start) in batch.clone() {
            let input = read.map_or(&[][..], |read| &input[start..][..read]);
            kind.call(group, call % ranks, input, &mut output[start..][..written])?;
        }
        let seconds = began.elapsed().as_secs_f64() / calls as f64;
        // Checking would take memory bandwidth, or the core, from a rank that is still timing.
        group.barrier()?;

        for (call, start) in batch {
            let result = &output[start..][..written];
            let from = |rank, skipped, part| {
                self.cargo.count_wrong(call + rank * RANK_PHASE + skipped, part)
            };
            let from_each = |place: usize| {
                let parts = result.chunks(written / ranks).enumerate();
                parts.map(|(rank, part)| from(rank, place * part.len(), part)).sum()
            };
            self.wrong += match kind {
                Kind::Broadcast => from(call % ranks, 0, result),
                Kind::Exchange(partner) if partner == rank => 0,
                Kind::Exchange(partner) => from(partner, 0, result),
                Kind::AllGather => from_each(0),
                Kind::AllToAll => from_each(rank),
                Kind::ReduceScatter => self.sum.count_wrong(call + rank * written, result),
                _ => self.sum.count_wrong(call, result),
            };
        }
        Ok(seconds)
    }
}

impl Kind {
    fn is_sum(self) -> bool {
        matches!(
            self,
            Self::Allreduce | Self::AllreduceAllocated | Self::AllreduceApart | Self::ReduceScatter
        )
    }

    /// One that works in place has no use for the `input`.
    fn call(self, group: &mut Group, root: usize, input: &[f32], output: &mut [f32]) -> Result<()> {
        match self {
            Self::Allreduce | Self::AllreduceAllocated => group.allreduce(output, Op::Sum),
            Self::AllreduceApart => group.allreduce_into(input, output, Op::Sum),
            Self::Broadcast => group.broadcast(output, root),
            Self::AllGather => group.run(Call::all_gather(input, output)),
            Self::AllToAll => group.run(Call::all_to_all(input, output)),
            Self::ReduceScatter => group.run(Call::reduce_scatter(input, output, Op::Sum)),
            Self::Exchange(partner) => group.exchange(Some(partner), input, output),
        }
    }
}

/// So that alignment plays no part in a comparison.
fn on_a_page(memory: &mut Vec<f32>, count: usize) -> &mut [f32] {
    memory.resize(memory.len().max(count + PAGE_BYTES / size_of::<f32>()), 0.0);
    let start = memory.as_ptr().align_offset(PAGE_BYTES);
    &mut memory[start..][..count]
}
