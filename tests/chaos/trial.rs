//! One random call, which is prepared, made and checked in separate steps, so that many can be made
//! with nothing between them.

#![allow(unsafe_code)]

use std::ops::Range;

use fastrand::Rng;
use ringfold::{Borrowed, Call, Group, Op, Result};
use ringfold_tests::oracle::{self, Sample};

use crate::memory::{Guarded, Supply};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    Allreduce,
    AllreduceInto,
    Broadcast,
    Barrier,
    AllGather,
    AllToAll,
    ReduceScatter,
    Reduce,
    ReduceInto,
    Gather,
    Scatter,
    List,
    /// A send to the rank that is `root` further on, and the matching receive.
    Shift,
}

impl Kind {
    pub(crate) const ALL: &[Self] = {
        use Kind::*;
        &[
            Allreduce,
            AllreduceInto,
            Broadcast,
            Barrier,
            AllGather,
            AllToAll,
            ReduceScatter,
            Reduce,
            ReduceInto,
            Gather,
            Scatter,
            List,
            Shift,
        ]
    };
    /// Those that a training step is full of.
    pub(crate) const COMMON: &[Self] = Self::ALL.split_at(7).0;

    pub(crate) fn has_parts(self) -> bool {
        use Kind::*;
        matches!(self, AllGather | AllToAll | ReduceScatter | Gather | Scatter | List)
    }
}

/// What is asked of a trial. Only the last two fields may differ between ranks.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Shape {
    pub(crate) kind: Kind,
    /// Of a part, if the buffers have parts. Uneven ones are shorter.
    pub(crate) bytes: usize,
    pub(crate) is_uneven: bool,
    /// Chooses the operation, the root, the parts and the values.
    pub(crate) seed: u64,
    /// The input and the output.
    pub(crate) is_allocated: [bool; 2],
    pub(crate) is_started: bool,
}

/// Waits for a call that was started.
pub(crate) type Wait = Box<dyn FnOnce() -> Result<()>>;

pub(crate) trait Trial {
    /// # Safety
    /// What it adds to `waits` is called before the trial is checked or dropped.
    unsafe fn make(&mut self, group: &mut Group, waits: &mut Vec<Wait>) -> Result<()>;
    fn check(&mut self);
}

/// So many elements, which are the reduction of the oracle's inputs with these numbers.
type Piece = (usize, Range<usize>);

struct Typed<'a, T> {
    shape: Shape,
    op: Op,
    root: usize,
    /// A call in place has only an output.
    buffers: [Guarded<'a, T>; 2],
    /// What each holds after the call.
    expected: [Vec<Piece>; 2],
    /// The lengths of those pieces, if the call is to be told them.
    parts: [Vec<usize>; 2],
}

pub(crate) fn prepare<'a, T: Sample>(
    shape: Shape,
    group: &Group,
    supply: &mut Supply<'a>,
) -> Box<dyn Trial + 'a> {
    let (mut random, rank, size) = (Rng::with_seed(shape.seed), group.rank(), group.size());
    let (op, root) = (*random.choice(T::OPS).unwrap(), random.usize(..size));
    let count = shape.bytes / size_of::<T>();
    let uneven = |_| random.usize(..=count + count / 4).saturating_sub(count / 4);
    let lengths: Vec<_> =
        if shape.is_uneven { (0..size).map(uneven).collect() } else { vec![count; size] };

    // Every piece of every call has values of its own, so a stale result is a wrong one.
    let base = random.usize(..usize::MAX / 2);
    let one = |from, part| base + part * size + from..base + part * size + from + 1;
    let all = |part| base + part * size..base + (part + 1) * size;
    let whole = |inputs| vec![(count, inputs)];
    let each = |piece: &dyn Fn(usize) -> Piece| (0..size).map(piece).collect::<Vec<_>>();
    let at_root = |pieces| if rank == root { pieces } else { Vec::new() };
    let between = |from: usize, to: usize| (lengths[(from + 2 * to) % size], one(from, to));
    let (own, own_part) = (whole(one(rank, 0)), vec![(lengths[rank], one(rank, 0))]);
    let own_parts = each(&|to| (lengths[to], one(rank, to)));
    let gathered = each(&|from| (lengths[from], one(from, 0)));
    let (given, result) = match shape.kind {
        Kind::Barrier => Default::default(),
        Kind::Allreduce | Kind::AllreduceInto => (own, whole(all(0))),
        Kind::Broadcast => (own, whole(one(root, 0))),
        Kind::Reduce => (own, whole(if rank == root { all(0) } else { one(rank, 0) })),
        Kind::ReduceInto => (own, at_root(whole(all(0)))),
        Kind::Shift => (own, whole(one((rank + size - root) % size, 0))),
        Kind::AllGather => (own_part, gathered),
        Kind::Gather => (own_part, at_root(gathered)),
        Kind::Scatter => (at_root(own_parts), vec![(lengths[rank], one(root, rank))]),
        Kind::ReduceScatter => (own_parts, vec![(lengths[rank], all(rank))]),
        Kind::List => (own_parts, each(&|part| (lengths[part], all(part)))),
        Kind::AllToAll => (each(&|to| between(rank, to)), each(&|from| between(from, rank))),
    };

    let is_in_place =
        matches!(shape.kind, Kind::Allreduce | Kind::Broadcast | Kind::Reduce | Kind::List);
    let expected = [if is_in_place { Vec::new() } else { given.clone() }, result];
    let mut buffers = [0, 1].map(|side| {
        let count = expected[side].iter().map(|piece| piece.0).sum();
        let skew = (shape.seed as usize >> side).wrapping_mul(rank + 1) % 16;
        supply.take(count, skew.saturating_sub(8), shape.is_allocated[side])
    });
    for (part, inputs) in split(buffers[usize::from(is_in_place)].elements(), &given) {
        oracle::fill(part, inputs.start, op);
    }
    let told = |pieces: &Vec<Piece>| pieces.iter().map(|piece| piece.0).collect();
    let parts = if shape.is_uneven { expected.each_ref().map(told) } else { Default::default() };
    Box::new(Typed::<T> { shape, op, root, buffers, expected, parts })
}

fn split<'a, 'b, T>(
    mut elements: &'a mut [T],
    pieces: &'b [Piece],
) -> impl Iterator<Item = (&'a mut [T], &'b Range<usize>)> {
    pieces.iter().map(move |(count, inputs)| (elements.split_off_mut(..*count).unwrap(), inputs))
}

fn start<M: Send + 'static>(group: &mut Group, call: Call<M>, waits: &mut Vec<Wait>) -> Result<()> {
    let request = group.start(call)?;
    waits.push(Box::new(move || Ok(request.wait().map(drop)?)));
    Ok(())
}

fn submit<M: Borrowed + Send + 'static>(
    (group, waits): (&mut Group, Option<&mut Vec<Wait>>),
    call: Call<M>,
) -> Result<()> {
    match waits {
        Some(waits) => start(group, call, waits),
        None => group.run(call),
    }
}

impl<T: Sample> Trial for Typed<'_, T> {
    unsafe fn make(&mut self, group: &mut Group, waits: &mut Vec<Wait>) -> Result<()> {
        // SAFETY: the call is done with them when it returns, or else when it has been waited for.
        let [input, output] = self.buffers.each_mut().map(|buffer| unsafe { buffer.lend() });
        let Self { shape: Shape { kind, is_started, .. }, op, root, .. } = *self;
        let (rank, size, [inputs, outputs]) = (group.rank(), group.size(), &self.parts);
        let is_plain = !is_started && !self.shape.seed.is_multiple_of(4);
        let call = match kind {
            Kind::Allreduce if is_plain => return group.allreduce(output, op),
            Kind::AllreduceInto if is_plain => return group.allreduce_into(input, output, op),
            Kind::Broadcast if is_plain => return group.broadcast(output, root),
            Kind::Barrier if is_plain => return group.barrier(),
            Kind::Shift if root == 0 => {
                output.copy_from_slice(input);
                return Ok(());
            }
            Kind::Shift => {
                start(group, Call::send(input, (rank + root) % size), waits)?;
                let call = Call::receive(output, (rank + size - root) % size);
                return submit((group, is_started.then_some(waits)), call);
            }
            Kind::Barrier => return submit((group, is_started.then_some(waits)), Call::barrier()),
            Kind::List => {
                let list = split(output, &self.expected[1]).map(|(part, _)| part).collect();
                let call = Call::allreduce_list(list, op);
                return submit((group, is_started.then_some(waits)), call);
            }
            Kind::Allreduce | Kind::Broadcast | Kind::Reduce => {
                let call = match kind {
                    Kind::Allreduce => Call::allreduce(output, op),
                    Kind::Broadcast => Call::broadcast(output, root),
                    _ => Call::reduce(output, op, root),
                };
                return submit((group, is_started.then_some(waits)), call);
            }
            Kind::AllreduceInto => Call::allreduce_into(input, output, op),
            Kind::ReduceInto => Call::reduce_into(input, output, op, root),
            Kind::ReduceScatter => Call::reduce_scatter(input, output, op).input_parts(inputs),
            Kind::Scatter => Call::scatter(input, output, root).input_parts(inputs),
            Kind::AllGather => Call::all_gather(input, output).output_parts(outputs),
            Kind::Gather => Call::gather(input, output, root).output_parts(outputs),
            Kind::AllToAll => {
                Call::all_to_all(input, output).input_parts(inputs).output_parts(outputs)
            }
        };
        submit((group, is_started.then_some(waits)), call)
    }

    fn check(&mut self) {
        for (buffer, pieces) in self.buffers.iter_mut().zip(&self.expected) {
            buffer.check_guards();
            for (part, inputs) in split(buffer.elements(), pieces) {
                oracle::assert_reduced(part, inputs.clone(), self.op);
            }
        }
    }
}
