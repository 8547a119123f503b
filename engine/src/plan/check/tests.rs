//! The checker must reject broken plans.

use super::Problem::*;
use super::*;
use crate::plan::tests::parts::algorithms;
use crate::plan::{Action, Algorithm, Buffer, Planner, Shape, Source, Step};
use crate::reduce::{Form, Op};

const SUM: Collective = Collective::Allreduce(Op::Sum);

fn one_host(size: usize) -> Topology {
    Topology::new(vec![0; size])
}

fn plans(algorithm: Algorithm, topology: &Topology, root: Rank) -> Vec<Plan> {
    let planner = Planner::new(topology, false);
    (0..topology.size()).map(|rank| planner.plan(algorithm, rank, root)).collect()
}

/// What the checker says once `damage` has been done to the plans of five ranks in one host.
fn verdict(
    algorithm: Algorithm,
    collective: Collective,
    damage: impl FnOnce(&mut [Plan]),
) -> Option<Problem> {
    let mut plans = plans(algorithm, &one_host(5), 0);
    damage(&mut plans);
    check(&plans, &one_host(5), collective).err().map(|flaw| flaw.problem)
}

fn sources(step: &mut Step) -> &mut Vec<Source> {
    let Action::Reduce { sources, .. } = &mut step.action else { panic!("not a reduction") };
    sources
}

#[test]
fn losing_or_repeating_any_step_of_any_algorithm_is_caught() {
    let kinds = [
        (Algorithm::ALLREDUCE, SUM),
        (Algorithm::BROADCAST, Collective::Broadcast(0)),
        (Algorithm::BARRIER, Collective::Barrier),
    ];
    for (algorithms, collective) in kinds {
        for &algorithm in algorithms {
            for (rank, plan) in plans(algorithm, &one_host(5), 0).iter().enumerate() {
                for (index, step) in plan.steps.iter().enumerate() {
                    let lost = verdict(algorithm, collective, |plans| {
                        drop(plans[rank].steps.remove(index))
                    });
                    let twice = verdict(algorithm, collective, |plans| {
                        plans[rank].steps.insert(index, step.clone())
                    });
                    assert!(
                        lost.is_some() && twice.is_some(),
                        "{algorithm:?}, rank {rank}: {step:?}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_contribution_left_out_or_counted_twice_is_caught() {
    let left_out = |plans: &mut [Plan]| _ = sources(&mut plans[2].steps[1]).remove(2);
    assert_eq!(verdict(Algorithm::OneRound, SUM, left_out), Some(WrongResult));
    let swapped_for_another =
        |plans: &mut [Plan]| sources(&mut plans[0].steps[0])[1] = Source::Peer(2);
    assert_eq!(verdict(Algorithm::Direct, SUM, swapped_for_another), Some(WrongResult));
}

#[test]
fn a_rank_that_sums_in_its_own_order_is_caught() {
    let reordered = |plans: &mut [Plan]| sources(&mut plans[3].steps[1]).swap(0, 4);
    assert_eq!(verdict(Algorithm::OneRound, SUM, reordered), Some(DifferentBits));
}

#[test]
fn receiving_before_sending_is_a_deadlock() {
    let reversed = |plans: &mut [Plan]| plans.iter_mut().for_each(|plan| plan.steps.reverse());
    assert_eq!(verdict(Algorithm::FlatBarrier, Collective::Barrier, reversed), Some(Deadlock));
}

#[test]
fn a_pipeline_deeper_than_the_links_is_a_deadlock() {
    let deepened = |plans: &mut [Plan]| {
        for plan in plans {
            plan.shape = Shape { stages: 20, ..plan.shape };
            plan.steps[1].stage = 19;
        }
    };
    assert_eq!(verdict(Algorithm::OneRound, SUM, deepened), Some(Deadlock));
}

#[test]
fn a_message_of_other_blocks_or_another_width_is_caught() {
    assert_eq!(
        verdict(Algorithm::Ring, SUM, |plans| plans[1].steps.swap(0, 1)),
        Some(WrongMessage)
    );
    let widened =
        |plans: &mut [Plan]| sources(&mut plans[0].steps[1])[1] = Source::Message(1, Form::Partial);
    assert_eq!(verdict(Algorithm::OneRound, SUM, widened), Some(WrongMessage));
}

#[test]
fn a_plan_that_is_right_only_out_of_place_is_caught() {
    let sends_late = |plans: &mut [Plan]| {
        plans[0].steps.swap(0, 1);
        plans[0].steps[0].stage = 0;
    };
    assert_eq!(verdict(Algorithm::OneRound, SUM, sends_late), Some(Unfinished));
}

#[test]
fn using_a_block_after_its_result_may_have_landed_is_caught() {
    // Rank 0 sits out. It looks at its input again after handing it in.
    let looks_again = |plans: &mut [Plan]| {
        let (sources, into) = (vec![Source::Own(Buffer::Input)], Buffer::Partial);
        let action = Action::Reduce { sources, into, write_back: false };
        plans[0].steps.insert(1, Step { stage: 0, blocks: 0..1, action });
    };
    assert_eq!(verdict(Algorithm::RecursiveDoubling, SUM, looks_again), Some(EarlyResult));
}

#[test]
fn too_few_bins_are_caught() {
    let one_bin =
        |plans: &mut [Plan]| plans.iter_mut().for_each(|plan| plan.shape.scratch.bins = 1);
    assert_eq!(verdict(Algorithm::HalvingDoubling, SUM, one_bin), Some(Stale));
}

#[test]
fn a_barrier_one_round_short_is_caught() {
    let shortened = |plans: &mut [Plan]| plans.iter_mut().for_each(|plan| plan.steps.truncate(4));
    assert_eq!(
        verdict(Algorithm::Dissemination, Collective::Barrier, shortened),
        Some(EarlyReturn)
    );
}

#[test]
fn misuse_of_a_peers_memory_is_caught() {
    let signals_first = |plans: &mut [Plan]| plans[1].steps.swap(0, 1);
    assert_eq!(verdict(Algorithm::Direct, SUM, signals_first), Some(EarlyReturn));
    assert_eq!(
        verdict(Algorithm::Direct, SUM, |plans| plans[1].steps[0].blocks = 0..2),
        Some(Race)
    );
}

#[test]
fn a_step_outside_the_shape_is_caught() {
    assert_eq!(
        verdict(Algorithm::Ring, SUM, |plans| plans[1].steps[0].blocks = 0..2),
        Some(Malformed)
    );
    assert_eq!(
        verdict(Algorithm::Ring, SUM, |plans| plans[1].shape.block_bytes = 64),
        Some(Malformed)
    );
}

#[test]
fn losing_or_repeating_any_message_of_a_plan_with_parts_or_a_root_is_caught() {
    let topology = Topology::new([0, 1, 1, 2, 1]);
    for (algorithm, collective) in algorithms(2) {
        let whole = plans(algorithm, &topology, 2);
        for (rank, index) in
            (0..5).flat_map(|rank| (0..whole[rank].steps.len()).map(move |index| (rank, index)))
        {
            let (mut lost, mut twice) = (whole.clone(), whole.clone());
            let step = lost[rank].steps.remove(index);
            twice[rank].steps.insert(index, step.clone());
            let is_caught = |plans: &[Plan]| check(plans, &topology, collective).is_err();
            assert!(
                is_caught(&lost) && (is_caught(&twice) || step.action == Action::Copy),
                "{algorithm:?}, rank {rank}: {step:?}"
            );
        }
    }
}

#[test]
fn using_memory_that_a_rank_does_not_have_is_caught() {
    let keeps_a_partial_in_the_output = |plans: &mut [Plan]| {
        let Action::Reduce { into, .. } = &mut plans[2].steps[0].action else { panic!() };
        *into = Buffer::Partial;
    };
    let reduce = Collective::Reduce(Op::Sum, 0);
    assert_eq!(
        verdict(Algorithm::ChainReduce, reduce, keeps_a_partial_in_the_output),
        Some(Malformed)
    );
    assert_eq!(
        verdict(Algorithm::FlatReduce, Collective::Reduce(Op::Sum, 1), |_| {}),
        Some(Malformed)
    );
    let sends_part = |part: usize| {
        move |plans: &mut [Plan]| {
            let send =
                plans[1].steps.iter_mut().find(|step| matches!(step.action, Action::Send { .. }));
            send.unwrap().blocks = part..part + 1;
        }
    };
    assert_eq!(
        verdict(Algorithm::FlatAllGather, Collective::AllGather, sends_part(2)),
        Some(Malformed)
    );
    assert_eq!(
        verdict(Algorithm::PairwiseAllToAll, Collective::AllToAll, sends_part(3)),
        Some(Malformed)
    );
}

#[test]
fn two_partials_in_one_bin_are_caught() {
    let one_bin = |plans: &mut [Plan]| {
        let rebin = |buffer: &mut Buffer| {
            if let Buffer::Bin(bin) = buffer {
                *bin = 0;
            }
        };
        for step in plans.iter_mut().flat_map(|plan| &mut plan.steps) {
            match &mut step.action {
                Action::Send { from, .. } => rebin(from),
                Action::Reduce { sources, into, .. } => {
                    rebin(into);
                    sources.iter_mut().for_each(|source| {
                        if let Source::Own(buffer) = source {
                            rebin(buffer)
                        }
                    });
                }
                _ => {}
            }
        }
    };
    assert_eq!(
        verdict(Algorithm::HalvingReduceScatter, Collective::ReduceScatter(Op::Sum), one_bin),
        Some(Stale)
    );
}
