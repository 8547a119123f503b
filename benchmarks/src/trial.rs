//! One sample: fill the buffers, time the calls, check every result.

use std::ops::Range;
use std::time::Instant;

use ringfold::{Call, Group, Op, Result};
use ringfold_transport::cuda::Device;

use crate::cuda::Mirror;
use crate::memory::Buffer;
use crate::pattern::Pattern;
use crate::values::Value;
use crate::workload::{Operation, Reduction, Workload};

/// Shorter calls run in batches: singly, they would measure the clock and the barrier's skew.
pub(crate) const SINGLY_FROM_BYTES: usize = 4096;
pub(crate) const BATCH_CALLS: usize = 64;
const LINE_BYTES: usize = 64;

pub(crate) struct Sample {
    /// For one call, on this rank.
    pub(crate) seconds: f64,
    pub(crate) wrong: u64,
}

/// One rank's buffers, and the values that go through them.
pub(crate) struct Trial<T: Value> {
    operation: Operation,
    op: Op,
    input: Pattern<T>,
    expected: Pattern<T>,
    /// The input of an out-of-place call.
    source: Option<Buffer<T>>,
    data: Buffer<T>,
    /// On a GPU, calls use these in place of those two.
    mirrors: Option<(Option<Mirror<T>>, Mirror<T>)>,
    /// Calls so far. It shifts the patterns, so that an old result is a wrong one. It also rotates
    /// the root, since a fixed one could run ahead and show its throughput as latency.
    calls: usize,
}

impl<T: Value> Trial<T> {
    pub(crate) fn new(
        group: &Group,
        workload: &Workload,
        count_max: usize,
        device: Option<Device>,
    ) -> Result<Self> {
        let ranks = group.size();
        let reduction = workload.reduction().unwrap_or(Reduction::Sum);
        let expected = match workload.operation {
            Operation::Allreduce => Pattern::reduced(reduction, ranks),
            // Values that no rank holds unless it is the root.
            _ => Pattern::input(reduction, ranks, ranks),
        };
        let capacity = count_max.max(BATCH_CALLS * SINGLY_FROM_BYTES / size_of::<T>());
        let buffer = || Buffer::new(group, workload.buffers, capacity);
        let mirrors = |device| -> Result<_> {
            let mirror = || Mirror::new(device, capacity);
            Ok((workload.out_of_place.then(mirror).transpose()?, mirror()?))
        };
        Ok(Self {
            operation: workload.operation,
            op: reduction.into(),
            input: Pattern::input(reduction, ranks, group.rank()),
            expected,
            source: workload.out_of_place.then(buffer).transpose()?,
            data: buffer()?,
            mirrors: device.map(mirrors).transpose()?,
            calls: 0,
        })
    }

    pub(crate) fn calls_per_sample(count: usize) -> usize {
        if count * size_of::<T>() < SINGLY_FROM_BYTES { BATCH_CALLS } else { 1 }
    }

    pub(crate) fn sample(&mut self, group: &mut Group, count: usize) -> Result<Sample> {
        let (first, calls) = (self.calls, Self::calls_per_sample(count));
        self.calls += calls;
        // Each call of a batch has cache lines of its own, so that its result survives the rest.
        let stride = count.next_multiple_of(LINE_BYTES / size_of::<T>());
        let batch = (0..calls).map(|at| (first + at, at * stride..at * stride + count));

        batch.clone().for_each(|(call, part)| self.fill(group, call, part));
        let used = 0..(calls - 1) * stride + count;
        self.upload(used.clone())?;
        group.barrier()?;
        let start = Instant::now();
        batch.clone().try_for_each(|(call, part)| self.call(group, call, part))?;
        self.mirrors.iter().try_for_each(|(_, data)| data.settle())?;
        let seconds = start.elapsed().as_secs_f64() / calls as f64;
        // Checking would take memory bandwidth, or the core, from a rank that is still timing.
        group.barrier()?;
        if let Some((_, data)) = &mut self.mirrors {
            data.elements()[used.clone()].copy_to_host(&mut self.data[used])?;
        }
        let wrong = batch.map(|(call, part)| self.expected.count_wrong(call, &self.data[part]));
        Ok(Sample { seconds, wrong: wrong.sum() })
    }

    /// As in a training step, this also takes every line back from the core that read it last.
    fn fill(&mut self, group: &Group, call: usize, part: Range<usize>) {
        let is_root = self.operation == Operation::Broadcast && call % group.size() == group.rank();
        let pattern = if is_root { &self.expected } else { &self.input };
        match &mut self.source {
            None => pattern.fill(call, &mut self.data[part]),
            Some(source) => {
                pattern.fill(call + 1, &mut self.data[part.clone()]);
                pattern.fill(call, &mut source[part]);
            }
        }
    }

    fn upload(&mut self, part: Range<usize>) -> Result<()> {
        let Some((source, data)) = &mut self.mirrors else { return Ok(()) };
        let mut pairs = source.iter_mut().zip(&self.source).chain([(data, &self.data)]);
        pairs.try_for_each(|(to, from)| {
            to.elements()[part.clone()].copy_from_host(&from[part.clone()])
        })
    }

    fn call(&mut self, group: &mut Group, call: usize, part: Range<usize>) -> Result<()> {
        if let Some((source, data)) = &mut self.mirrors {
            let data = &mut data.elements()[part.clone()];
            return match (self.operation, source) {
                (Operation::Allreduce, None) => group.run(Call::allreduce(data, self.op)),
                (Operation::Allreduce, Some(source)) => {
                    group.run(Call::allreduce_into(&source.elements()[part], data, self.op))
                }
                (Operation::Broadcast, _) => group.run(Call::broadcast(data, call % group.size())),
                (Operation::Barrier, _) => group.barrier(),
            };
        }
        let data = &mut self.data[part.clone()];
        match (self.operation, &self.source) {
            (Operation::Allreduce, None) => group.allreduce(data, self.op),
            (Operation::Allreduce, Some(source)) => {
                group.allreduce_into(&source[part], data, self.op)
            }
            (Operation::Broadcast, _) => group.broadcast(data, call % group.size()),
            (Operation::Barrier, _) => group.barrier(),
        }
    }
}
