//! Every algorithm is put to the checker, and the cost model is held to what the plans really do.

pub(super) mod parts;

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::Algorithm::*;
use super::check::{Proof, check};
use super::choose::demand;
use super::*;
use crate::reduce::{DType, Op};
use crate::{Call, Collective};

const SUM: Collective = Collective::Allreduce(Op::Sum);
const BETWEEN_HOSTS: [Algorithm; 4] = [RecursiveDoubling, HalvingDoubling, Ring, DoubleTree];

fn hosts_of(per_host: usize, size: usize) -> Topology {
    Topology::new((0..size).map(|rank| rank / per_host))
}

fn collective(algorithm: Algorithm, root: Rank) -> Collective {
    match algorithm {
        _ if Algorithm::BROADCAST.contains(&algorithm) => Collective::Broadcast(root),
        _ if Algorithm::BARRIER.contains(&algorithm) => Collective::Barrier,
        _ => SUM,
    }
}

fn plans(planner: &Planner, algorithm: Algorithm, root: Rank) -> Vec<Plan> {
    (0..planner.topology.size()).map(|rank| planner.plan(algorithm, rank, root)).collect()
}

#[track_caller]
fn prove(planner: &Planner, algorithm: Algorithm, root: Rank) -> Proof {
    let (topology, plans) = (&planner.topology, plans(planner, algorithm, root));
    let proof = check(&plans, topology, collective(algorithm, root))
        .unwrap_or_else(|flaw| panic!("{algorithm:?} on {:?}: {flaw}", topology.hosts()));
    assert!(
        proof.fixed_order || !planner.keeps_order(algorithm),
        "{algorithm:?} on {:?}",
        topology.hosts()
    );
    proof
}

/// In one host, with no shared memory, and on hosts of three.
fn prove_at_1_to_64_ranks(algorithms: &[Algorithm], root: Rank) {
    for (size, &algorithm) in
        (1..=64).flat_map(|size| algorithms.iter().map(move |algorithm| (size, algorithm)))
    {
        for per_host in [size, 1, 3].into_iter().take(if algorithm == Direct { 1 } else { 3 }) {
            prove(&Planner::new(&hosts_of(per_host, size), false), algorithm, root % size);
        }
    }
}

#[test]
fn every_allreduce_is_right_at_1_to_64_ranks() {
    prove_at_1_to_64_ranks(Algorithm::ALLREDUCE, 0);
}

#[test]
fn every_broadcast_is_right_at_1_to_64_ranks() {
    [0, 1, 5, 63].into_iter().for_each(|root| prove_at_1_to_64_ranks(Algorithm::BROADCAST, root));
}

#[test]
fn every_barrier_is_right_at_1_to_64_ranks() {
    prove_at_1_to_64_ranks(Algorithm::BARRIER, 0);
}

/// Uneven hosts, in rank order, dealt out in runs, or shuffled.
fn layouts() -> impl Strategy<Value = Topology> {
    let runs = prop::collection::vec((0..7usize, 1..7usize), 1..9);
    let width = prop::sample::select(&[1, 1, 2, 4][..]);
    let labels = (runs, width).prop_map(|(runs, width)| {
        runs.into_iter()
            .flat_map(|(host, length)| vec![host; length.next_multiple_of(width)])
            .collect::<Vec<_>>()
    });
    prop_oneof![labels.clone(), labels.prop_shuffle()].prop_map(Topology::new)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 150, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn two_level_plans_are_right_on_any_layout(topology in layouts(), reproducible: bool, root in 0..64usize) {
        let planner = Planner::new(&topology, reproducible);
        for algorithm in BETWEEN_HOSTS.into_iter().chain([BinomialBroadcast, ChainBroadcast, Dissemination]) {
            prove(&planner, algorithm, root % topology.size());
        }
    }

    #[test]
    fn a_reproducible_group_only_chooses_the_fixed_order(
        topology in layouts(),
        allreduce in prop::option::of(prop::sample::select(Algorithm::ALLREDUCE)),
    ) {
        let planner = Planner::new(&topology, true);
        let mut chooser = Chooser::new(&planner, Forced { allreduce, reproducible: true, ..Forced::default() });
        chooser.follow_tree(true);
        for algorithm in chosen(&chooser, SUM) {
            prop_assert!(prove(&planner, algorithm, 0).fixed_order, "{algorithm:?}");
        }
    }

    #[test]
    fn any_tree_gives_a_right_plan(topology in layouts(), choices in prop::collection::vec(0..64usize, 64), shape in 0..3) {
        let size = topology.size();
        prop_assume!(size > 1);
        // A star, a chain or any tree, with the ranks turned so that any can be the root.
        let turned = |seat: usize| (seat + choices[0]) % size;
        let mut parents = vec![turned(0); size];
        (1..size).for_each(|seat| parents[turned(seat)] = turned([0, seat - 1, choices[seat] % seat][shape as usize]));
        let tree = Tree::new(&parents, size).unwrap();
        let plans: Vec<_> = (0..size).map(|rank| tree.plan(rank)).collect();
        prop_assert_eq!(check(&plans, &topology, SUM).err(), None);
    }
}

/// The algorithms that a collective goes through as it grows from nothing to a terabyte.
fn chosen(chooser: &Chooser, collective: Collective) -> Vec<Algorithm> {
    let choose = |bits: u32| chooser.choose(&Call::new(collective, DType::U8, 1 << bits)).algorithm;
    let mut algorithms: Vec<_> = (0..=40).map(choose).collect();
    algorithms.dedup();
    algorithms
}

fn chosen_on(hosts: usize, per_host: usize, collective: Collective) -> Vec<Algorithm> {
    let planner = Planner::new(&hosts_of(per_host, hosts * per_host), false);
    chosen(&Chooser::new(&planner, Forced::default()), collective)
}

#[test]
fn the_choice_goes_from_few_latencies_to_few_bytes() {
    assert_eq!(chosen_on(2, 1, SUM), [RecursiveDoubling]);
    assert_eq!(chosen_on(2, 4, SUM), [RecursiveDoubling, Ring]);
    assert_eq!(chosen_on(16, 8, SUM), [RecursiveDoubling, HalvingDoubling, Ring]);
    assert_eq!(chosen_on(512, 8, SUM), [RecursiveDoubling, HalvingDoubling]);
    assert_eq!(chosen_on(500, 8, SUM), [RecursiveDoubling, HalvingDoubling, DoubleTree]);
    assert_eq!(chosen_on(16, 8, Collective::Broadcast(0)), [BinomialBroadcast, ChainBroadcast]);
}

/// What the busiest host sends to others, as a multiple of the buffer.
fn volume(plans: &[Plan], topology: &Topology) -> f64 {
    let blocks = |&rank: &Rank| -> usize {
        let sent = |step: &Step| match &step.action {
            Action::Send { to, .. } => {
                step.blocks.len()
                    * to.iter().filter(|&&peer| !topology.are_local(rank, peer)).count()
            }
            _ => 0,
        };
        plans[rank].steps.iter().map(sent).sum()
    };
    let busiest: usize =
        topology.hosts().iter().map(|host| host.iter().map(blocks).sum()).max().unwrap();
    busiest as f64 / plans[0].shape.blocks as f64
}

/// The model may be a little too gloomy, but never hopeful.
fn prove_and_cost(topology: &Topology, algorithms: &[Algorithm]) {
    let planner = Planner::new(topology, false);
    for &algorithm in algorithms {
        let (model, latencies) =
            (demand(&planner, algorithm), prove(&planner, algorithm, 1).latencies);
        let volume = volume(&plans(&planner, algorithm, 1), topology);
        let context = format!(
            "{algorithm:?} on {} hosts: {latencies} latencies and {volume}, but {model:?}",
            topology.hosts().len()
        );
        assert!((latencies..=latencies + 2).contains(&model.latencies), "{context}");
        assert!((volume - 1e-9..=volume + 0.5).contains(&model.volume), "{context}");
    }
}

#[test]
fn the_cost_model_agrees_with_the_plans() {
    for (hosts, per_host) in [(7, 1), (8, 4), (13, 2), (16, 8), (33, 1)] {
        let algorithms = [&BETWEEN_HOSTS[..], &[BinomialBroadcast, ChainBroadcast]].concat();
        prove_and_cost(&hosts_of(per_host, hosts * per_host), &algorithms);
    }
}

fn prove_and_cost_what_4096_ranks_choose(per_host: usize) {
    let topology = hosts_of(per_host, crate::RANKS_MAX);
    let planner = Planner::new(&topology, false);
    let chooser = Chooser::new(&planner, Forced::default());
    let algorithms = [chosen(&chooser, SUM), chosen(&chooser, Collective::Broadcast(1))];
    prove_and_cost(&topology, &algorithms.concat());
    prove(&planner, Dissemination, 0);
    assert!(prove(&Planner::new(&topology, true), DoubleTree, 0).fixed_order);
}

#[test]
#[ignore = "takes a minute and a gigabyte: the scale tier runs it"]
fn plans_for_4096_ranks_on_as_many_hosts_are_right_and_cost_what_the_model_says() {
    prove_and_cost_what_4096_ranks_choose(1);
}

#[test]
#[ignore = "takes two minutes and a gigabyte: the scale tier runs it"]
fn plans_for_4096_ranks_on_even_and_uneven_hosts_are_right_and_cost_what_the_model_says() {
    [8, 6].into_iter().for_each(prove_and_cost_what_4096_ranks_choose);
}

#[test]
fn a_rank_needs_links_to_a_few_times_log_n_others_whatever_it_calls() {
    for (hosts, per_host) in [(16, 8), (100, 3), (512, 8), (1000, 1)] {
        let topology = hosts_of(per_host, hosts * per_host);
        let planner = Planner::new(&topology, false);
        let algorithms = [chosen_on(hosts, per_host, SUM), vec![Dissemination]].concat();
        for rank in (0..topology.size()).step_by(topology.size() / 7) {
            let broadcasts = (0..topology.size()).flat_map(|root| {
                [BinomialBroadcast, ChainBroadcast].map(|algorithm| (algorithm, root))
            });
            let calls = algorithms.iter().map(|&algorithm| (algorithm, 0)).chain(broadcasts);
            let peers =
                calls.flat_map(|(algorithm, root)| planner.plan(algorithm, rank, root).peers());
            let links: BTreeSet<_> =
                peers.filter(|&peer| !topology.are_local(rank, peer)).collect();
            assert!(
                links.len() <= 4 * hosts.ilog2() as usize,
                "rank {rank} of {hosts} hosts: {links:?}"
            );
        }
    }
}
