//! Makes one call on host memory and again on a copy of it on the GPU, and compares every byte.

use std::ops::Range;

use ringfold::Op;
use ringfold_engine::Collective::{self, *};
use ringfold_engine::reduce::{DType, Form};
use ringfold_engine::settings::Settings;
use ringfold_engine::{Errand, Group, Rank, Span};

use crate::gpu::{self, Array};
use crate::values::{Values, assert_same};

/// So many elements lie around each buffer.
const GUARD: usize = 16;

/// The engine's group, since Rust's borrows cannot describe an output that lies in its input.
pub(crate) fn join(rank: Rank) -> Group {
    gpu::select(rank);
    Group::join(&Settings::load(&[]).unwrap()).unwrap()
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Case {
    pub(crate) collective: Collective,
    pub(crate) dtype: DType,
    pub(crate) values: Values,
    /// Of the buffer, or of the longest part or array.
    pub(crate) count: usize,
    /// Whether parts differ in length. Some are then empty.
    pub(crate) is_uneven: bool,
    pub(crate) is_in_place: bool,
    /// Whether buffers start at odd places, which differ by rank.
    pub(crate) is_skewed: bool,
    pub(crate) scale: f64,
}

/// Every collective but the barrier and the list.
pub(crate) fn collectives(op: Op, root: Rank) -> [Collective; 8] {
    let [allreduce, reduce_scatter] = [Allreduce(op), ReduceScatter(op)];
    [
        allreduce,
        reduce_scatter,
        Reduce(op, root),
        Broadcast(root),
        AllGather,
        AllToAll,
        Gather(root),
        Scatter(root),
    ]
}

impl Case {
    pub(crate) fn new(collective: Collective, dtype: DType, values: Values, count: usize) -> Self {
        let (is_uneven, is_in_place, is_skewed) = Default::default();
        Self { collective, dtype, values, count, is_uneven, is_in_place, is_skewed, scale: 1.0 }
    }

    pub(crate) fn check(self, group: &mut Group) {
        let (rank, width) = (group.rank(), self.dtype.bytes(Form::Element));
        let parts = self.parts(rank, group.size());
        let buffers = self.buffers(rank, &parts);
        let op = match self.collective {
            Allreduce(op) | AllreduceList(op) | Reduce(op, _) | ReduceScatter(op) => op,
            _ => Op::Max,
        };
        let end = buffers.iter().map(|buffer| buffer.end).max().unwrap() + GUARD;
        let mut on_host = self.values.bytes(self.dtype, op, rank, end);
        let on_device = Array::of(&on_host);
        for memory in [on_host.as_mut_ptr(), on_device.data] {
            let span = |buffer: &Range<usize>| Span {
                data: memory.wrapping_add(buffer.start * width),
                count: buffer.len(),
            };
            let mut errand =
                Errand::new(self.collective, self.dtype, span(&buffers[0]), span(&buffers[1]));
            if let AllreduceList(_) = self.collective {
                (errand.input, errand.output) = (Span::NONE, Span::NONE);
                errand.list = buffers.iter().map(span).collect();
            }
            [errand.input_parts, errand.output_parts] =
                parts.clone().map(|it| it.unwrap_or_default());
            errand.scale = self.scale;
            // SAFETY: the spans lie in the memory, which is ours.
            let outcome = unsafe { group.run(&errand) };
            outcome.unwrap_or_else(|error| panic!("{self:?} at {memory:?}: {error}"));
        }
        assert_same(&on_device.read(), &on_host, self);
    }

    fn length(&self, from: Rank, to: Rank) -> usize {
        let Self { count, is_uneven, .. } = *self;
        if is_uneven { [count, 0, count / 3, count.min(1)][(from + 2 * to) % 4] } else { count }
    }

    /// Those of the input and of the output, for a buffer that has parts on this rank.
    fn parts(&self, rank: Rank, size: usize) -> [Option<Vec<usize>>; 2] {
        let each = |length: &dyn Fn(Rank) -> usize| Some((0..size).map(length).collect());
        let by_rank = each(&|peer| self.length(peer, 0));
        match self.collective {
            ReduceScatter(_) => [by_rank, None],
            Scatter(root) if root == rank => [by_rank, None],
            AllGather => [None, by_rank],
            Gather(root) if root == rank => [None, by_rank],
            AllToAll => [each(&|to| self.length(rank, to)), each(&|from| self.length(from, rank))],
            _ => [None, None],
        }
    }

    /// Where the input and the output lie in the memory, or else the arrays of a list.
    fn buffers(&self, rank: Rank, parts: &[Option<Vec<usize>>; 2]) -> Vec<Range<usize>> {
        let mut end = 0;
        let mut place = |count: usize| {
            let skew = if self.is_skewed { (rank + 1 + end / GUARD) % 7 } else { 0 };
            let start = usize::next_multiple_of(end + GUARD, GUARD) + skew;
            end = start + count;
            start..end
        };
        let own = self.length(rank, 0);
        let counts = match self.collective {
            // More than one launch of the copying kernel takes.
            AllreduceList(_) => {
                let length = |index: usize| if index % 100 == 1 { self.count } else { index % 23 };
                return (0..300).map(length).map(place).collect();
            }
            Gather(root) if root != rank => [own, 0],
            Scatter(root) if root != rank => [0, own],
            Reduce(_, root) if root != rank => [self.count, 0],
            Allreduce(_) | Reduce(..) | Broadcast(_) | Send(_) | Receive(_) => [self.count; 2],
            _ => parts.each_ref().map(|it| it.as_ref().map_or(own, |it| it.iter().sum())),
        };
        let is_in_place = self.is_in_place || matches!(self.collective, Broadcast(_));
        if !is_in_place || self.collective == AllToAll {
            return counts.map(place).to_vec();
        }
        let whole = place(counts[0].max(counts[1]));
        let before: usize = parts.iter().flatten().flat_map(|it| &it[..rank]).sum();
        let within = |side: usize| {
            let start = whole.start + if parts[side].is_some() { 0 } else { before };
            start..start + counts[side]
        };
        vec![within(0), within(1)]
    }
}
