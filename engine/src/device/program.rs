//! A call on device memory, as data.
//!
//! Its buffers are cut into *rounds*, and each round goes through the same *phases*. In a *turn*, the
//! GPU does its work for one phase of one round, and then the host makes a call. Rounds follow each
//! other through the phases, so that each side has work while it waits for the other.

use std::ops::Range;

use ringfold_transport::cuda::{self, Address, Queue, Reduction, SOURCES_MAX, Segment};

use super::Gpu;
use super::pairwise::Pairwise;
use crate::execute::{Among, Buffers, Role, Work};
use crate::reduce::{DType, Form, Reducer};
use crate::{Call, Collective, Errand, Rank, Span};

/// Phases take these in turn, so that copies in both directions and kernels all overlap.
pub(super) const STREAMS: usize = 3;

/// What the GPU does in one turn. Turns are queued in order, and that order could run on one stream.
pub(super) struct Shift {
    pub(super) turn: usize,
    pub(super) phase: usize,
    /// How many turns the host must have done.
    pub(super) after: usize,
    pub(super) job: Job,
}

impl Shift {
    pub(super) fn stream(&self) -> usize {
        self.phase % STREAMS
    }
}

pub(super) enum Job {
    /// By a kernel.
    Copy(Vec<Segment>),
    /// To the ring, by a copy engine.
    Download(Vec<Segment>),
    /// From it.
    Upload(Vec<Segment>),
    Reduce(Vec<Kernel>),
}

/// One run of a reducing kernel. Its bits are those of the reducer on a CPU.
pub(crate) struct Kernel {
    pub(crate) reducer: Reducer,
    pub(crate) sources: (Vec<Address>, Form),
    pub(crate) target: (Address, Form),
    pub(crate) count: usize,
}

/// What the host does in one turn.
pub(super) struct Turn {
    /// The stream that it first waits for.
    pub(super) awaits: Option<usize>,
    pub(super) call: Option<Work>,
}

pub(super) struct Program {
    pub(super) shifts: Vec<Shift>,
    pub(super) script: Script,
}

/// The host's side.
#[derive(Default)]
pub(super) struct Script {
    /// If the ranks have yet to agree on the parts, and on the number of rounds.
    pub(super) pairwise: Option<Pairwise>,
    pub(super) turns: Vec<Turn>,
    pub(super) last_call: Option<Work>,
}

impl Program {
    /// What one phase leaves for the next has `depth` slots, which the rounds take in turn. So a turn
    /// waits for the phase before it, and for the phase after it to be done with the slot.
    pub(super) fn pipeline(
        (rounds, phases, depth): (usize, usize, usize),
        mut turn: impl FnMut(usize, usize) -> (Option<Job>, Option<Work>),
    ) -> Self {
        let (mut shifts, mut turns) = (Vec::new(), Vec::with_capacity(rounds * phases));
        // By phase and round: how many turns are done once that one is.
        let mut done = vec![Vec::<usize>::new(); phases + 1];
        for tick in 0..rounds + phases - 1 {
            for phase in (0..phases).filter(|&phase| tick.wrapping_sub(phase) < rounds) {
                let round = tick - phase;
                let filled = phase.checked_sub(1).map(|before| done[before][round]);
                let emptied = round.checked_sub(depth).and_then(|old| done[phase + 1].get(old));
                let after = filled.max(emptied.copied()).unwrap_or(0);
                let (job, call) = turn(phase, round);
                let awaits = job.is_some().then_some(phase % STREAMS);
                shifts.extend(job.map(|job| Shift { turn: turns.len(), phase, after, job }));
                turns.push(Turn { awaits, call });
                done[phase].push(turns.len());
            }
        }
        Self { shifts, script: Script { turns, ..Script::default() } }
    }

    /// That of a group of one.
    pub(super) fn alone(work: &Work) -> Self {
        let (mut copies, width) = (Copies::new(work), work.call.dtype.bytes(Form::Element));
        let count = work.parts.as_ref().map_or(work.call.count, |parts| parts.longest());
        copies.read(0..count, work.buffers.output as Address);
        let kernel = |reducer, &Segment { to, from, bytes }: &Segment| Kernel {
            reducer,
            sources: (vec![from], Form::Element),
            target: (if work.pieces.is_some() { from } else { to }, Form::Element),
            count: bytes as usize / width,
        };
        let mut job = match work.reducer {
            Some(it) => Some(Job::Reduce(copies.segments.iter().map(|s| kernel(it, s)).collect())),
            None if work.buffers.input == work.buffers.output => None,
            None => copies.into(Job::Copy),
        };
        Self::pipeline((1, 1, 1), |_, _| (job.take(), None))
    }
}

impl Kernel {
    /// # Safety
    /// Its memory lasts until the work is done.
    pub(crate) unsafe fn launch(&self, gpu: &Gpu, queue: &Queue) -> cuda::Result<()> {
        let Self { reducer, sources: (ref from, reads), target: (target, writes), count } = *self;
        let mut sources = [0; SOURCES_MAX];
        sources[..from.len()].copy_from_slice(from);
        let reduction = Reduction {
            sources,
            target,
            count: count as u64,
            factor: reducer.factor,
            source_count: from.len() as u32,
            op: reducer.op as u32,
            ranks: reducer.ranks,
            reads_partials: (reads == Form::Partial).into(),
            writes_partials: (writes == Form::Partial).into(),
            unused: 0,
        };
        let kind = (reducer.dtype as usize - 1, reducer.dtype.bytes(Form::Element));
        // SAFETY: the caller's promise.
        unsafe { gpu.kernels.reduce(queue, kind, reduction) }
    }
}

/// Collects copies from and to a call's buffers.
pub(super) struct Copies<'a> {
    work: &'a Work,
    segments: Vec<Segment>,
}

impl<'a> Copies<'a> {
    pub(super) fn new(work: &'a Work) -> Self {
        Self { work, segments: Vec::new() }
    }

    /// From these elements of the input.
    pub(super) fn read(&mut self, elements: Range<usize>, to: Address) {
        for (from, offset, bytes) in locate(self.work, self.work.buffers.input, elements) {
            self.push(Segment { to: to + offset, from, bytes });
        }
    }

    /// To these elements of the output.
    pub(super) fn write(&mut self, elements: Range<usize>, from: Address) {
        for (to, offset, bytes) in locate(self.work, self.work.buffers.output, elements) {
            self.push(Segment { to, from: from + offset, bytes });
        }
    }

    pub(super) fn push(&mut self, next: Segment) {
        match self.segments.last_mut() {
            _ if next.bytes == 0 => {}
            Some(last)
                if (last.to + last.bytes, last.from + last.bytes) == (next.to, next.from) =>
            {
                last.bytes += next.bytes;
            }
            _ => self.segments.push(next),
        }
    }

    /// `None` if there is nothing to copy.
    pub(super) fn into(self, job: fn(Vec<Segment>) -> Job) -> Option<Job> {
        (!self.segments.is_empty()).then(|| job(self.segments))
    }
}

/// The runs of memory that hold some elements of a buffer: address, offset and length.
fn locate(
    work: &Work,
    buffer: *const u8,
    elements: Range<usize>,
) -> impl Iterator<Item = (Address, u64, u64)> {
    let width = work.call.dtype.bytes(Form::Element);
    let bytes = elements.start * width..elements.end * width;
    let whole = ((buffer.addr() + bytes.start) as Address, 0, bytes.len() as u64);
    let pieces = work.pieces.iter().flat_map(move |pieces| pieces.within(bytes.clone()));
    let pieces = pieces.map(|it| (it.data as Address, it.offset as u64, it.bytes as u64));
    pieces.chain(work.pieces.is_none().then_some(whole))
}

/// Makes the host's calls into steps of one on device memory.
#[derive(Clone, Copy)]
pub(super) struct Steps {
    whole: Call,
    timeout: Option<std::time::Duration>,
}

impl Steps {
    pub(super) fn of(work: &Work) -> Self {
        let whole = work.role.as_ref().map_or(work.call, |role| role.whole);
        Self { whole: Call { is_on_device: true, ..whole }, timeout: work.timeout }
    }

    pub(super) fn adopt(&self, among: Among, mut work: Work) -> Work {
        work.role = Some(Box::new(Role { whole: self.whole, among, is_gpudirect: false }));
        (work.call.is_on_device, work.timeout) = (true, self.timeout);
        work
    }

    pub(super) fn barrier(&self, among: Among) -> Work {
        self.adopt(among, Work::new(Call::BARRIER, Buffers::NONE, None))
    }

    /// A call on words of the host, by this rank of so many. With no input, it is in place.
    pub(super) fn on_words(
        &self,
        (collective, among): (Collective, Among),
        input: Option<&[u64]>,
        output: &mut [u64],
        (rank, size): (Rank, usize),
    ) -> Work {
        let output = Span { count: output.len(), data: output.as_mut_ptr().cast() };
        let span =
            |words: &[u64]| Span { data: words.as_ptr().cast_mut().cast(), count: words.len() };
        let errand = Errand::new(collective, DType::U64, input.map_or(output, span), output);
        self.adopt(among, errand.prepare(rank, size).expect("our own call is valid"))
    }
}
