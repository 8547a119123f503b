//! The time a byte, and what a rank holds, by the size of an allreduce.

use std::time::Instant;

use ringfold::{Group, Op, Result};
use serde::{Deserialize, Serialize};

use super::holdings::Holdings;
use super::{Workload, turns};
use crate::measure::{self, percentile};
use crate::memory::Buffer;
use crate::pattern::Pattern;
use crate::size;
use crate::workload::{Buffers, Reduction};

pub(super) const KINDS: [Buffers; 2] = [Buffers::Private, Buffers::Allocated];

/// The figures of one group.
#[derive(Deserialize, Serialize)]
pub struct Sweep {
    pub(super) transport: String,
    pub(super) rows: Vec<Row>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Row {
    pub(super) buffers: Buffers,
    pub(super) bytes: usize,
    pub(super) p50_ms: f64,
    pub(super) ps_per_byte: f64,
    /// The time a byte, over that of the smallest size in such buffers.
    pub(super) growth: f64,
    #[serde(flatten)]
    pub(super) held: Holdings,
    pub(super) wrong: u64,
}

/// One size in one kind of buffer.
struct Case {
    kind: usize,
    count: usize,
    held: Holdings,
    seconds: Vec<f64>,
    wrong: u64,
}

/// Joins the job, times every size, and leaves. Every rank gets the same figures.
pub fn sweep(workload: &Workload) -> Result<Sweep> {
    let sizes = size::sweep(workload.min_bytes, workload.max_bytes, 2);
    let mut counts = Vec::from_iter(sizes.map(|bytes| (bytes / size_of::<f32>()).max(1)));
    counts.dedup();

    let before = Holdings::now()?;
    let group = &mut ringfold::init()?;
    let joined = Holdings::at_rest(group)? - before;
    let mut caller = Caller::new(group, counts[counts.len() - 1])?;
    let furnished = Holdings::at_rest(group)?;

    // The warm-up goes from small to large, so that any growth shows at the size that caused it.
    let mut cases = Vec::new();
    for kind in 0..KINDS.len() {
        for &count in &counts {
            let (_, wrong) = caller.call(group, kind, count)?;
            let held = (joined + (Holdings::at_rest(group)? - furnished)).pooled(group)?;
            cases.push(Case { kind, count, held, seconds: Vec::new(), wrong });
        }
    }
    let transport = measure::transports(group)?;
    let progress =
        measure::progress(group, transport.clone(), cases.len() * workload.rounds as usize);
    for at in turns(cases.len(), workload.rounds) {
        let case = &mut cases[at];
        let (seconds, wrong) = caller.call(group, case.kind, case.count)?;
        case.seconds.push(seconds);
        case.wrong += wrong;
        progress.inc(1);
    }
    let mut rows = cases.into_iter().map(|case| case.row(group)).collect::<Result<Vec<_>>>()?;
    for rows in rows.chunks_mut(counts.len()) {
        let smallest = rows[0].ps_per_byte;
        rows.iter_mut().for_each(|row| row.growth = row.ps_per_byte / smallest);
    }
    Ok(Sweep { transport, rows })
}

impl Case {
    fn row(mut self, group: &mut Group) -> Result<Row> {
        let mut wrong = [self.wrong];
        group.allreduce(&mut self.seconds, Op::Max)?;
        group.allreduce(&mut wrong, Op::Sum)?;
        let (bytes, seconds) = (self.count * size_of::<f32>(), percentile(&mut self.seconds, 50));
        Ok(Row {
            buffers: KINDS[self.kind],
            bytes,
            p50_ms: seconds * 1e3,
            ps_per_byte: seconds * 1e12 / bytes as f64,
            growth: 1.0,
            held: self.held,
            wrong: wrong[0],
        })
    }
}

/// A buffer of each kind, and the values that go through them.
struct Caller {
    buffers: Vec<Buffer<f32>>,
    input: Pattern<f32>,
    expected: Pattern<f32>,
    /// It shifts the patterns, so that an old result is a wrong one.
    calls: usize,
}

impl Caller {
    /// Touches every page, so that none counts as the library's.
    fn new(group: &Group, count_max: usize) -> Result<Self> {
        let input = Pattern::input(Reduction::Sum, group.size(), group.rank());
        let buffers = KINDS.iter().map(|&kind| Buffer::new(group, kind, count_max));
        let mut buffers = buffers.collect::<Result<Vec<_>>>()?;
        buffers.iter_mut().for_each(|buffer| input.fill(0, buffer));
        Ok(Self {
            buffers,
            input,
            expected: Pattern::reduced(Reduction::Sum, group.size()),
            calls: 0,
        })
    }

    /// Returns this rank's seconds, and its wrong elements.
    fn call(&mut self, group: &mut Group, kind: usize, count: usize) -> Result<(f64, u64)> {
        self.calls += 1;
        let buffer = &mut self.buffers[kind][..count];
        self.input.fill(self.calls, buffer);
        group.barrier()?;
        let start = Instant::now();
        group.allreduce(buffer, Op::Sum)?;
        let seconds = start.elapsed().as_secs_f64();
        // Checking would take memory bandwidth from a rank that is still timing.
        group.barrier()?;
        Ok((seconds, self.expected.count_wrong(self.calls, buffer)))
    }
}
