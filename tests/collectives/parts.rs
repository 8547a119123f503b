//! Reduce, and the collectives whose buffers have a part for each rank.
//!
//! These call the engine, since Rust's borrows cannot describe an output that lies in its input.

#![allow(unsafe_code)]

use std::ops::Range;

use ringfold::{Op, Result, bf16, f16};
use ringfold_engine::Collective::{self, *};
use ringfold_engine::reduce::DType;
use ringfold_engine::settings::Settings;
use ringfold_engine::{Errand, Group, Span};
use ringfold_tests::oracle::{self, Sample};
use ringfold_tests::{Job, on_each_transport};

use crate::layouts::{LAYOUTS, in_the_fixed_order};

/// In f32: nothing, one, around a block of shared memory, past one of a link, and past a chunk.
const LENGTHS: [usize; 8] = [0, 1, 7, 8191, 8192, 8193, 65_537, 140_001];
/// So many elements follow each output, and must stay zero.
const GUARD: usize = 40;

pub(crate) trait Typed: Sample {
    const TYPE: DType;
}

macro_rules! typed {
    ($($type:ty => $dtype:ident),*) => {$(
        impl Typed for $type {
            const TYPE: DType = DType::$dtype;
        }
    )*};
}

typed!(f16 => F16, bf16 => Bf16, f32 => F32, f64 => F64, u8 => U8, i64 => I64);

pub(crate) fn join() -> Group {
    Group::join(&Settings::load(&[]).unwrap()).unwrap()
}

/// A call whose input and output are stretches of one memory.
pub(crate) struct Call<'a> {
    pub(crate) collective: Collective,
    pub(crate) input: Range<usize>,
    pub(crate) output: Range<usize>,
    pub(crate) parts: [&'a [usize]; 2],
    pub(crate) scale: f64,
}

impl Call<'_> {
    /// The output follows the input.
    pub(crate) fn apart(collective: Collective, input: usize, output: usize) -> Self {
        let (input, output) = (0..input, input..input + output);
        Self { collective, input, output, parts: [&[], &[]], scale: 1.0 }
    }

    pub(crate) fn memory<T: Typed>(&self) -> Vec<T> {
        vec![T::default(); self.input.end.max(self.output.end) + GUARD]
    }

    /// An empty buffer is passed as a null pointer.
    pub(crate) fn run<T: Typed>(&self, group: &mut Group, memory: &mut [T]) -> Result<()> {
        assert!(self.input.end.max(self.output.end) <= memory.len());
        let start = memory.as_mut_ptr();
        let [input, output] = [&self.input, &self.output].map(|range| match range.len() {
            0 => Span::NONE,
            count => Span { data: start.wrapping_add(range.start).cast(), count },
        });
        let [input_parts, output_parts] = self.parts.map(<[usize]>::to_vec);
        let plain = Errand::new(self.collective, T::TYPE, input, output);
        // SAFETY: both spans lie in the memory, which is ours.
        unsafe { group.run(&Errand { input_parts, output_parts, scale: self.scale, ..plain }) }
    }
}

fn end_to_end(start: usize, lengths: &[usize]) -> Vec<Range<usize>> {
    let part = |end: &mut usize, length: &usize| Some(std::mem::replace(end, *end + length)..*end);
    lengths.iter().scan(start, part).collect()
}

/// Runs a collective in which each rank has `length(from, to)` elements for each, and checks every
/// element of the memory. Where all ranks know the parts, `length` is asked of a rank and itself.
fn verify<T: Typed>(
    group: &mut Group,
    collective: Collective,
    in_place: bool,
    length: impl Fn(usize, usize) -> usize,
) {
    let (me, size) = (group.rank(), group.size());
    // Each part of a buffer, as its length and the oracle's ranks whose values it combines.
    let copy = |from: usize, to: usize| (length(from, to), to * size + from..to * size + from + 1);
    let share = |to: usize| (length(to, to), to * size + me..to * size + me + 1);
    let reduced = |to: usize| (length(to, to), to * size..(to + 1) * size);
    let each = |part: &dyn Fn(usize) -> (usize, Range<usize>)| (0..size).map(part).collect();
    let (inputs, outputs): (Vec<_>, Vec<_>) = match collective {
        Reduce(_, root) => (vec![share(root)], Vec::from_iter((me == root).then(|| reduced(root)))),
        ReduceScatter(_) => (each(&share), vec![reduced(me)]),
        AllGather => (vec![copy(me, me)], each(&|from| copy(from, from))),
        Gather(root) if me != root => (vec![copy(me, root)], Vec::new()),
        Gather(_) => (vec![copy(me, me)], each(&|from| copy(from, me))),
        Scatter(root) if me != root => (Vec::new(), vec![copy(root, me)]),
        Scatter(_) => (each(&|to| copy(me, to)), vec![copy(me, me)]),
        _ => (each(&|to| copy(me, to)), each(&|from| copy(from, me))),
    };
    let op = if let Reduce(op, _) | ReduceScatter(op) = collective { op } else { Op::Max };

    let lengths = [&inputs, &outputs].map(|parts| Vec::from_iter(parts.iter().map(|part| part.0)));
    let mut call = Call::apart(collective, lengths[0].iter().sum(), lengths[1].iter().sum());
    let own = |side: usize| end_to_end(0, &lengths[side]).swap_remove(me % lengths[side].len());
    match (inputs.len(), outputs.len()) {
        _ if !in_place || collective == AllToAll => {}
        (1.., 1) => call.output = own(0),
        (1, 1..) => (call.input, call.output) = (own(1), 0..call.output.len()),
        _ => {}
    }
    // Even parts need not be given, and ranks need not agree on whether to give them.
    let is_given = |lengths: &[usize]| {
        lengths.len() > 1 && (me == 1 || lengths.iter().any(|&length| length != lengths[0]))
    };
    call.parts = lengths.each_ref().map(|it| if is_given(it) { &it[..] } else { &[] });

    let mut memory = call.memory::<T>();
    for (range, (_, ranks)) in end_to_end(call.input.start, &lengths[0]).into_iter().zip(inputs) {
        oracle::fill(&mut memory[range], ranks.start, op);
    }
    let mut before = memory.clone();
    call.run(group, &mut memory).unwrap();
    for (range, (_, ranks)) in end_to_end(call.output.start, &lengths[1]).into_iter().zip(outputs) {
        oracle::assert_reduced(&memory[range], ranks, op);
    }
    before[call.output.clone()].copy_from_slice(&memory[call.output]);
    assert!(memory == before, "{collective:?} wrote outside its output");
}

fn all(op: Op, root: usize) -> [Collective; 6] {
    [Reduce(op, root), ReduceScatter(op), AllGather, AllToAll, Gather(root), Scatter(root)]
}

fn verify_at_every_length(group: &mut Group) {
    let size = group.size();
    for (turn, even) in LENGTHS.into_iter().enumerate() {
        // At first no part is longer than `even`, so that uneven parts meet every algorithm.
        let uneven = |from, to| LENGTHS[oracle::bits(from, to, turn) as usize % (turn + 1)];
        for collective in all(Op::Sum, turn % size) {
            verify::<f32>(group, collective, turn % 2 == 0, |_, _| even);
            verify::<f32>(group, collective, turn % 2 == 1, uneven);
        }
        for collective in all(Op::Avg, (turn + 3) % size) {
            verify::<bf16>(group, collective, turn % 2 == 0, uneven);
        }
    }
    // One part of many chunks, among empty ones.
    let lone = |from, to| if to == size - 1 && from >= size / 2 { 1_200_003 } else { 0 };
    all(Op::Sum, size - 1).into_iter().for_each(|it| verify::<f16>(group, it, true, lone));
}

#[test]
fn even_uneven_and_empty_parts_arrive_on_each_transport() {
    for job in [1, 2, 3, 5, 7].into_iter().flat_map(on_each_transport) {
        job.run(|_| verify_at_every_length(&mut join()));
    }
}

#[test]
fn even_uneven_and_empty_parts_arrive_on_every_layout() {
    for (turn, hosts) in LAYOUTS.into_iter().enumerate() {
        let job = Job::on_hosts(hosts).set("TCP_STREAMS", 1 + turn % 3);
        job.run(|_| verify_at_every_length(&mut join()));
    }
}

#[test]
fn parts_arrive_on_the_plans_that_keep_the_fixed_order() {
    for hosts in [LAYOUTS[1], LAYOUTS[2], &[0, 0, 0, 0, 1, 1]] {
        Job::on_hosts(hosts).set("REPRODUCIBLE", 1).run(|_| verify_at_every_length(&mut join()));
    }
}

#[test]
fn narrow_and_wide_types_take_every_operation_among_more_ranks_than_an_all_to_all_leads_by() {
    fn with<T: Typed>(group: &mut Group) {
        for (root, &op) in T::OPS.iter().enumerate() {
            let length = |from, to| oracle::bits(from, to, root) as usize % 300;
            all(op, root).into_iter().for_each(|it| verify::<T>(group, it, false, length));
        }
        verify::<T>(group, AllToAll, false, |from, to| (from + 2 * to) % 5 * 9000);
    }
    for job in [Job::new(15), Job::on_hosts(&Vec::from_iter((0..15).map(|rank| rank % 6)))] {
        job.run(|_| {
            let group = &mut join();
            with::<u8>(group);
            with::<i64>(group);
            with::<f64>(group);
        });
    }
}

#[test]
fn reproducible_sums_have_the_bits_of_the_fixed_order_with_the_scale_applied_once() {
    const PERIOD: usize = 1009;
    let alike = on_each_transport(7).into_iter();
    for job in alike.chain(LAYOUTS.map(Job::on_hosts)) {
        job.set("REPRODUCIBLE", 1).run(|_| {
            let mut group = join();
            let (me, size) = (group.rank(), group.size());
            let column = |index| (0..size).map(|rank| oracle::touchy(rank, index)).collect();
            let sums = Vec::from_iter((0..PERIOD).map(|index| in_the_fixed_order(column(index))));
            for length in [1, 500, 100_003] {
                let (count, root) = (length * size, length % size);
                let reduce =
                    Call::apart(Reduce(Op::Sum, root), count, count * usize::from(me == root));
                let scatter = Call::apart(ReduceScatter(Op::Sum), count, length);
                for (call, first) in [(reduce, 0), (scatter, me * length)] {
                    let call = Call { scale: 3.0, ..call };
                    let mut memory = call.memory();
                    (0..count).for_each(|index| memory[index] = oracle::touchy(me, index % PERIOD));
                    call.run(&mut group, &mut memory).unwrap();
                    for (index, &sum) in memory[call.output].iter().enumerate() {
                        assert_eq!(sum, 3.0 * sums[(first + index) % PERIOD], "{length}");
                    }
                }
            }
        });
    }
}
