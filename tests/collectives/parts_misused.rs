//! Parts that are wrong on one rank, or differ between ranks.

use std::time::Duration;

use ringfold::{ErrorKind, Op, Result};
use ringfold_engine::Collective::*;
use ringfold_engine::Group;
use ringfold_tests::{Job, assert_error, on_each_transport};

use crate::parts::{Call, join};

/// A rank that only sent, or whose own parts were right, learns in its next call.
fn call_and_barrier(group: &mut Group, call: &Call<'_>) -> Result<()> {
    call.run(group, &mut call.memory::<f32>()).and_then(|()| group.barrier())
}

#[test]
fn a_pair_that_disagrees_on_its_part_is_named_on_every_rank() {
    // The last differ by exactly a block, in shared memory or on a link.
    let cases = [(100, 200), (100, 0), (0, 100), (8192, 16_384), (131_072, 65_536)];
    for collective in [AllToAll, Gather(0), Scatter(2)] {
        for ((sent, expected), job) in
            cases.into_iter().flat_map(|case| on_each_transport(3).map(|job| (case, job)))
        {
            job.run(|rank| {
                let (mut group, me) = (join(), rank.index);
                // Rank 2 sends to rank 0.
                let from_us = [if me == 2 { sent } else { 5 }, 5, 5];
                let to_us = [5, 5, if me == 0 { expected } else { 5 }];
                let [all_from_us, all_to_us] = [from_us, to_us].map(|parts| parts.iter().sum());
                let (input, output, parts): (_, _, [&[usize]; 2]) = match collective {
                    Gather(_) => (from_us[0], all_to_us, [&[], &to_us]),
                    Scatter(_) => (all_from_us, to_us[2], [&from_us, &[]]),
                    _ => (all_from_us, all_to_us, [&from_us, &to_us]),
                };
                let call = Call { parts, ..Call::apart(collective, input, output) };
                let outcome = match me {
                    0 => call.run(&mut group, &mut call.memory::<f32>()),
                    _ => call_and_barrier(&mut group, &call),
                };
                let counts = format!("{sent} f32 for a rank that expects {expected}");
                let named = [&counts[..], &rank.name_of(2), &rank.name_of(0)];
                assert_error(outcome, ErrorKind::Mismatch, &named);
                rank.meet("told", 3);
            });
        }
    }
}

#[test]
fn parts_that_add_up_alike_but_differ_between_ranks_fail_the_call_on_every_rank() {
    for collective in [ReduceScatter(Op::Sum), AllGather] {
        // Between hosts, the second pair also chooses different algorithms.
        for (ours, theirs) in [([3, 4, 5], [4, 3, 5]), ([6000, 6000, 6000], [0, 12_000, 6000])] {
            for job in on_each_transport(3) {
                job.run(|rank| {
                    let (mut group, me) = (join(), rank.index);
                    let parts = if me == 2 { &theirs } else { &ours };
                    let (all, own) = (parts.iter().sum(), parts[me]);
                    let call = match collective {
                        AllGather => {
                            Call { parts: [&[], parts], ..Call::apart(collective, own, all) }
                        }
                        _ => Call { parts: [parts, &[]], ..Call::apart(collective, all, own) },
                    };
                    let outcome = call.run(&mut group, &mut call.memory::<f32>());
                    assert_error(outcome, ErrorKind::Mismatch, &[&rank.name_of(2), "parts"]);
                    rank.meet("told", 3);
                });
            }
        }
    }
}

#[test]
fn ranks_that_each_wait_as_the_root_are_told() {
    for [one, other] in [[Reduce(Op::Sum, 0), Reduce(Op::Sum, 1)], [Gather(0), Gather(1)]] {
        Job::new(2).run(|rank| {
            let output = if let Gather(_) = one { 8 } else { 4 };
            let call = Call::apart([one, other][rank.index], 4, output);
            let (group, memory) = (&mut join(), &mut call.memory::<f32>());
            assert_error(call.run(group, memory), ErrorKind::Mismatch, &["to root 0", "to root 1"]);
            rank.meet("told", 2);
        });
    }
}

#[test]
fn wrong_parts_and_overlaps_are_refused_and_leave_no_peer_waiting() {
    let (scatter, reduce) = (ReduceScatter(Op::Sum), Reduce(Op::Sum, 1));
    let with = |parts, call| Call { parts, ..call };
    let at = |output, call| Call { output, ..call };
    let cases = [
        (Call::apart(scatter, 7, 3), "7 elements, which do not divide evenly among 2 ranks"),
        (Call::apart(scatter, 8, 3), "own part has 4 elements in the input, but 3 in the output"),
        (Call::apart(AllGather, 3, 8), "own part has 3 elements in the input, but 4 in the output"),
        (with([&[1, 3], &[2, 2]], Call::apart(AllToAll, 4, 4)), "3 elements in the input, but 2"),
        (with([&[2, 2, 2], &[]], Call::apart(scatter, 6, 2)), "3 parts, but there are 2 ranks"),
        (with([&[], &[1, 2]], Call::apart(Gather(1), 2, 4)), "its parts add up to 3"),
        (with([&[usize::MAX, 5], &[]], Call::apart(Scatter(1), 4, 5)), "its parts add up to"),
        (
            with([&[2, 2], &[]], Call::apart(AllGather, 4, 8)),
            "input of this operation takes no parts",
        ),
        (with([&[2, 2], &[]], Call::apart(reduce, 4, 4)), "this operation takes no parts"),
        (Call::apart(reduce, 4, 0), "the output has 0"),
        (Call::apart(Reduce(Op::Sum, 2), 4, 0), "the root is 2"),
        (Call::apart(Gather(2), 4, 0), "the root is 2"),
        (Call::apart(ReduceScatter(Op::Xor), 4, 2), "xor is not defined for f32"),
        (Call { scale: 2.0, ..Call::apart(AllGather, 2, 4) }, "only a reduction"),
        (at(1..5, Call::apart(reduce, 4, 4)), "overlap in part"),
        (at(0..4, Call::apart(scatter, 8, 4)), "the output must be this rank's own part"),
        (at(7..11, Call::apart(scatter, 8, 4)), "the output must be this rank's own part"),
        (at(0..8, Call::apart(AllGather, 4, 8)), "the input must be this rank's own part"),
        (at(0..4, Call::apart(AllToAll, 4, 4)), "does not work in place"),
    ];
    for (call, reason) in cases {
        Job::new(2).run(|rank| {
            let mut group = join();
            let (outcome, kind) = match rank.index {
                1 => (call.run(&mut group, &mut call.memory::<f32>()), ErrorKind::InvalidArgument),
                _ => (group.barrier(), ErrorKind::Mismatch),
            };
            assert_eq!(assert_error(outcome, kind, &[reason]).rank(), Some(1));
            rank.meet("told", 2);
        });
    }
}

#[test]
fn a_rank_that_only_sends_gets_at_most_128_calls_ahead() {
    for collective in [Reduce(Op::Sum, 0), Gather(0), Scatter(1)] {
        // A socket, unlike a ring, would take all of these messages.
        Job::new(2).set("TRANSPORT", "tcp").run(|rank| {
            let mut group = join();
            let call = match collective {
                Gather(_) => Call::apart(collective, 1, 2),
                Scatter(_) => Call::apart(collective, 2, 1),
                _ => Call::apart(collective, 1, 1),
            };
            if rank.index == 0 {
                rank.wait_for("done-127");
                // The pause only gives a missing fence the time to show.
                std::thread::sleep(Duration::from_millis(50));
                assert!(!rank.sees("done-128"));
            }
            for number in 1..=200 {
                call.run(&mut group, &mut call.memory::<f32>()).unwrap();
                if rank.index == 1 {
                    rank.post(&format!("done-{number}"));
                }
            }
            group.barrier().unwrap();
        });
    }
}
