//! Any call, through the page-locked ring. Each round is downloaded, goes through the same call on
//! the host, and is uploaded, while its neighbours are in the other two of those steps.

use std::ops::Range;

use ringfold_transport::cuda::Address;

use super::pairwise::Pairwise;
use super::program::{Copies, Job, Program, Steps};
use super::stock::{Ring, SLOT_BYTES, SLOTS};
use crate::execute::{Among, Buffers, Work};
use crate::plan::{Division, Parts};
use crate::reduce::Form;
use crate::{Call, Collective, Rank};

/// A shorter call is cut into so many rounds, so that its steps still overlap.
const ROUNDS_MIN: usize = 4;
/// PCIe moves this in about the time that it takes to start a copy and hear of its end.
const ROUND_BYTES_MIN: usize = 256 << 10;

/// How many bytes go into each round, if a slot allows it.
pub(super) fn round_bytes(bytes: usize) -> usize {
    bytes.div_ceil(ROUNDS_MIN).next_multiple_of(ROUND_BYTES_MIN)
}

pub(super) fn program(work: &Work, ring: &Ring, place: (Rank, usize)) -> Program {
    match &work.parts {
        None => whole(work, ring, place.0),
        Some(parts) => in_parts(work, parts, ring, place),
    }
}

/// Each round is in place in its slot.
fn whole(work: &Work, ring: &Ring, rank: Rank) -> Program {
    let Call { collective, dtype, count, .. } = work.call;
    let (collective, gives, takes) = match collective {
        Collective::AllreduceList(op) => (Collective::Allreduce(op), true, true),
        Collective::Reduce(_, root) => (collective, true, rank == root),
        Collective::Broadcast(root) | Collective::Transfer(root) => {
            (collective, rank == root, rank != root)
        }
        _ => (collective, true, true),
    };
    let stride = round_bytes(work.call.bytes()).min(SLOT_BYTES) / dtype.bytes(Form::Element);
    Program::pipeline((count.div_ceil(stride), 2, SLOTS), |phase, round| {
        let (elements, slot) = (round * stride..count.min((round + 1) * stride), ring.slot(round));
        let (call, mut copies) = (Call::new(collective, dtype, elements.len()), Copies::new(work));
        if phase == 1 {
            copies.write(elements, slot);
            return (copies.into(Job::Upload).filter(|_| takes), None);
        }
        copies.read(elements, slot);
        let buffers = Buffers { input: ring.on_host(slot), output: ring.on_host(slot) };
        let step = Work { narrow: work.narrow, ..Work::new(call, buffers, work.reducer) };
        (
            copies.into(Job::Download).filter(|_| gives),
            Some(Steps::of(work).adopt(Among::All, step)),
        )
    })
}

/// A round has a slice of every part: those of the input in one half of its slot, and those of the
/// output in the other.
fn in_parts(work: &Work, parts: &Parts, ring: &Ring, place @ (_, size): (Rank, usize)) -> Program {
    let (Call { collective, dtype, .. }, steps) = (work.call, Steps::of(work));
    let width = dtype.bytes(Form::Element);
    let stride = SLOT_BYTES / 2 / size / width;
    let rounds = parts.longest().div_ceil(stride);
    let mut program = Program::pipeline((rounds, 2, SLOTS), |phase, round| {
        let (within, mut copies) = (round * stride..(round + 1) * stride, Copies::new(work));
        let (input, output) = (ring.slot(round), ring.slot(round) + SLOT_BYTES as u64 / 2);
        if phase == 1 {
            pack(&parts.output, &within, (size, width), output, |slice, at| {
                copies.write(slice, at)
            });
            return (copies.into(Job::Upload), None);
        }
        pack(&parts.input, &within, (size, width), input, |slice, at| copies.read(slice, at));
        let parts =
            Parts { input: parts.input.narrowed(&within), output: parts.output.narrowed(&within) };
        let count = parts.input.count(size).max(parts.output.count(size));
        let call = Call::new(collective, dtype, if work.call.is_pairwise() { 0 } else { count });
        let buffers = Buffers { input: ring.on_host(input), output: ring.on_host(output) };
        let step = Work { parts: Some(parts), ..Work::new(call, buffers, work.reducer) };
        (copies.into(Job::Download), Some(steps.adopt(Among::All, step)))
    });
    program.script.pairwise = Pairwise::new(work, place, rounds, move || {
        let parts = Some(Parts { input: Division::NONE, output: Division::NONE });
        let empty = Work::new(Call::new(collective, dtype, 0), Buffers::NONE, None);
        vec![steps.adopt(Among::All, Work { parts, ..empty })]
    });
    program
}

/// Lays one slice of each part end to end.
fn pack(
    division: &Division,
    within: &Range<usize>,
    (size, width): (usize, usize),
    mut address: Address,
    mut copy: impl FnMut(Range<usize>, Address),
) {
    for slice in (0..size).map(|rank| division.slice(rank, within)) {
        let bytes = (slice.len() * width) as u64;
        copy(slice, address);
        address += bytes;
    }
}
