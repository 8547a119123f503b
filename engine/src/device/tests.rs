//! Proves programs free of races, with no GPU: of two uses of the same memory, one of them a write,
//! the gates put one before the other, however the streams and the ranks are delayed.

use std::ops::Range;

use super::program::{Job, Program};
use super::stock::Ring;
use super::windowed::Route;
use super::{staged, windowed};
use crate::execute::{Among, Work};
use crate::plan::Topology;
use crate::reduce::{DType, Form, Op};
use crate::{Collective, Errand, Rank, Span};

/// Each rank has so much of one address space, for its window, its ring, its input and its output.
const SPACE: u64 = 1 << 40;
const WINDOW_BYTES: usize = 64 << 10;

struct Access {
    rank: Rank,
    /// The host's have none.
    stream: Option<usize>,
    /// It begins once its host has done `turns.start` turns, and is over when that makes the call
    /// of turn `turns.end`.
    turns: Range<usize>,
    memory: Range<u64>,
    writes: bool,
}

fn address(rank: Rank, part: u64) -> u64 {
    (rank as u64 + 1) * SPACE + part * SPACE / 4
}

fn accesses(rank: Rank, program: &Program) -> Vec<Access> {
    let mut all = Vec::new();
    for shift in &program.shifts {
        let (stream, turns) = (Some(shift.stream()), shift.after..shift.turn);
        let mut note = |start: u64, bytes: u64, writes| {
            all.push(Access {
                rank,
                stream,
                turns: turns.clone(),
                memory: start..start + bytes,
                writes,
            });
        };
        match &shift.job {
            Job::Copy(segments) | Job::Download(segments) | Job::Upload(segments) => {
                for segment in segments {
                    note(segment.from, segment.bytes, false);
                    note(segment.to, segment.bytes, true);
                }
            }
            Job::Reduce(kernels) => {
                for kernel in kernels {
                    let bytes = |form| (kernel.count * kernel.reducer.dtype.bytes(form)) as u64;
                    kernel
                        .sources
                        .0
                        .iter()
                        .for_each(|&at| note(at, bytes(kernel.sources.1), false));
                    note(kernel.target.0, bytes(kernel.target.1), true);
                }
            }
        }
    }
    for (turn, work) in program.script.turns.iter().enumerate() {
        let Some(Work { call, buffers, parts, .. }) = &work.call else { continue };
        // Parts are counted by the ranks that take part, and no rail here has more than 3.
        let counts = parts
            .as_ref()
            .map_or([call.count; 2], |it| [&it.input, &it.output].map(|it| it.count(3)));
        for (start, count, writes) in
            [(buffers.input as u64, counts[0], false), (buffers.output as u64, counts[1], true)]
        {
            let memory = start..start + (count * call.dtype.bytes(Form::Element)) as u64;
            all.push(Access { rank, stream: None, turns: turn..turn, memory, writes });
        }
    }
    all
}

fn check(topology: &Topology, programs: &[Program], case: &str) {
    let among = |program: &Program| -> Vec<_> {
        let calls = program.script.turns.iter().map(|turn| turn.call.as_ref());
        calls.map(|call| Some(call?.role.as_ref()?.among)).collect()
    };
    let turns = among(&programs[0]);
    assert!(programs.iter().all(|program| among(program) == turns), "{case}: the calls differ");
    assert!(turns.len() > 8, "{case}: too few rounds to use a slot again");
    let precedes = |one: &Access, other: &Access| match one.rank == other.rank {
        true if one.stream == other.stream => one.turns.end <= other.turns.end,
        true if other.stream.is_none() => one.turns.end <= other.turns.start,
        true => one.turns.end < other.turns.start,
        false => (one.turns.end..other.turns.start).any(|turn| turns[turn] == Some(Among::Host)),
    };
    let mut all: Vec<_> =
        programs.iter().enumerate().flat_map(|(rank, it)| accesses(rank, it)).collect();
    all.retain(|access| !access.memory.is_empty());
    all.sort_by_key(|access| access.memory.start);
    for (index, one) in all.iter().enumerate() {
        let owner = (one.memory.start / SPACE - 1) as Rank;
        let is_in_window = one.memory.end <= address(owner, 0) + WINDOW_BYTES as u64;
        assert!(is_in_window || one.memory.start >= address(owner, 1), "{case}: past the window");
        let may_be_shared = is_in_window && !one.writes && topology.are_local(owner, one.rank);
        assert!(
            owner == one.rank || may_be_shared,
            "{case}: rank {} uses rank {owner}'s",
            one.rank
        );
        for other in all[index + 1..].iter().take_while(|it| it.memory.start < one.memory.end) {
            assert!(
                !(one.writes || other.writes) || precedes(one, other) || precedes(other, one),
                "{case}: turns {:?} of rank {} race with turns {:?} of rank {}",
                one.turns,
                one.rank,
                other.turns,
                other.rank,
            );
        }
    }
}

/// Each part has about `count` elements.
fn work(collective: Collective, (rank, size): (Rank, usize), count: usize) -> Work {
    let parts: Vec<_> = (0..size).map(|part| count - part * count / 7).collect();
    let span = |part, count| Span { data: address(rank, part) as *mut u8, count };
    let (whole, ours) = (parts.iter().sum(), parts[rank]);
    let errand =
        |input, output| Errand::new(collective, DType::Bf16, span(2, input), span(3, output));
    let errand = match collective {
        Collective::ReduceScatter(_) => Errand { input_parts: parts, ..errand(whole, ours) },
        Collective::AllGather => Errand { output_parts: parts, ..errand(ours, whole) },
        Collective::AllToAll => errand(count * size, count * size),
        _ => Errand { input: span(3, whole), ..errand(whole, whole) },
    };
    errand.prepare(rank, size).unwrap()
}

fn ring(rank: Rank) -> Ring {
    Ring { device: address(rank, 1), host: address(rank, 1) as usize }
}

const COLLECTIVES: [Collective; 6] = [
    Collective::Allreduce(Op::Avg),
    Collective::Reduce(Op::Sum, 1),
    Collective::Broadcast(2),
    Collective::ReduceScatter(Op::Max),
    Collective::AllGather,
    Collective::AllToAll,
];

#[test]
fn windowed_programs_have_no_race_and_only_read_from_peers() {
    let mut checked = 0;
    for hosts in ["aaa", "aaaaa", "abcabc", "aabbbcc", "abbc", "abc"] {
        let topology = Topology::new(hosts.bytes());
        for (collective, is_gpudirect) in
            COLLECTIVES.iter().flat_map(|&it| [(it, false), (it, true)])
        {
            let program = |rank| {
                let windows =
                    topology.local_ranks(rank).iter().map(|&peer| address(peer, 0)).collect();
                let is_gpudirect = is_gpudirect && topology.hosts().len() > 1;
                let route = Route { windows, bytes: WINDOW_BYTES, is_gpudirect };
                let work = work(collective, (rank, hosts.len()), 30_001);
                windowed::program(&work, (&ring(rank), &route), (&topology, rank), false)
            };
            if let Some(programs) = (0..hosts.len()).map(program).collect::<Option<Vec<_>>>() {
                check(
                    &topology,
                    &programs,
                    &format!("{collective:?} on {hosts}, GPUDirect {is_gpudirect}"),
                );
                checked += 1;
            }
        }
    }
    assert_eq!(checked, 51);
}

#[test]
fn staged_programs_have_no_race() {
    for collective in COLLECTIVES {
        let program =
            |rank| staged::program(&work(collective, (rank, 3), 5_000_001), &ring(rank), (rank, 3));
        check(&Topology::new(0..3), &[0, 1, 2].map(program), &format!("{collective:?}"));
    }
}
