//! The collectives in which a block has one origin or one destination.

use super::*;
use crate::plan::check::{Lengths, check_uneven};

const REDUCE: [Algorithm; 6] =
    [FlatReduce, TwoRoundReduce, BinomialReduce, ChainReduce, TreeReduce, HalvingReduce];
const REDUCE_SCATTER: [Algorithm; 4] =
    [FlatReduceScatter, BinomialReduceScatter, RingReduceScatter, HalvingReduceScatter];
const ALL_GATHER: [Algorithm; 3] = [FlatAllGather, BinomialAllGather, RingAllGather];
const PAIRWISE: [Algorithm; 3] = [PairwiseAllToAll, PairwiseGather, PairwiseScatter];

/// Each algorithm, with what it does.
pub(in crate::plan) fn algorithms(root: Rank) -> impl Iterator<Item = (Algorithm, Collective)> {
    let pairwise = [Collective::AllToAll, Collective::Gather(root), Collective::Scatter(root)];
    (REDUCE.map(|algorithm| (algorithm, Collective::Reduce(Op::Sum, root))).into_iter())
        .chain(REDUCE_SCATTER.map(|algorithm| (algorithm, Collective::ReduceScatter(Op::Sum))))
        .chain(ALL_GATHER.map(|algorithm| (algorithm, Collective::AllGather)))
        .chain(PAIRWISE.into_iter().zip(pairwise))
}

fn prove_all(planner: &Planner, chosen: &[Algorithm], root: Rank, lengths: Lengths<'_>) {
    let topology = &planner.topology;
    for (algorithm, collective) in algorithms(root).filter(|(one, _)| chosen.contains(one)) {
        let context = format!("{algorithm:?} to {root} on {:?}", topology.hosts());
        let proof = check_uneven(&plans(planner, algorithm, root), topology, collective, lengths)
            .unwrap_or_else(|flaw| panic!("{context}: {flaw}"));
        assert!(proof.fixed_order || !planner.keeps_order(algorithm), "{context}");
    }
}

/// In one host, with no shared memory, and on hosts of three. The first algorithm is the flat one.
fn prove_at_1_to_64_ranks(algorithms: &[Algorithm]) {
    for size in 1..=64 {
        let algorithms = if size == 1 { &algorithms[..1] } else { algorithms };
        for per_host in [size, 1, 3] {
            let planner = Planner::new(&hosts_of(per_host, size), false);
            prove_all(&planner, algorithms, 37 % size, &|_, _| usize::MAX);
        }
    }
}

#[test]
fn every_reduce_is_right_at_1_to_64_ranks() {
    prove_at_1_to_64_ranks(&REDUCE);
}

#[test]
fn every_reduce_scatter_is_right_at_1_to_64_ranks() {
    prove_at_1_to_64_ranks(&REDUCE_SCATTER);
}

#[test]
fn every_all_gather_is_right_at_1_to_64_ranks() {
    prove_at_1_to_64_ranks(&ALL_GATHER);
}

#[test]
fn all_to_all_gather_and_scatter_are_right_at_1_to_64_ranks() {
    prove_at_1_to_64_ranks(&PAIRWISE);
}

/// With 6 or 11 ranks a host has the fewest slots to spare, and 70 hosts fill several batches.
#[test]
fn the_fullest_rings_and_links_do_not_deadlock() {
    let all: Vec<_> = algorithms(0).map(|(algorithm, _)| algorithm).collect();
    for (per_host, size) in [(6, 30), (6, 19), (11, 33), (11, 23), (8, 40), (4, 36), (1, 70)] {
        for reproducible in [false, true] {
            let planner = Planner::new(&hosts_of(per_host, size), reproducible);
            prove_all(&planner, &all, size - 2, &|_, _| usize::MAX);
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn uneven_and_empty_parts_arrive_on_any_layout(
        topology in layouts(),
        reproducible: bool,
        root in 0..64usize,
        lengths in prop::collection::vec(prop_oneof![Just(0), 0..18usize], 1..40),
    ) {
        prop_assume!(topology.size() > 1);
        let planner = Planner::new(&topology, reproducible);
        let all: Vec<_> = algorithms(0).map(|(algorithm, _)| algorithm).collect();
        let length = |from: Rank, to: Rank| lengths[(from * 40 + to) % lengths.len()];
        prove_all(&planner, &all, root % topology.size(), &length);
    }
}

/// The most blocks that any host sends, and that any receives, as a multiple of a chunk.
fn busiest_link(topology: &Topology, algorithm: Algorithm) -> f64 {
    let plans = plans(&Planner::new(topology, false), algorithm, 1);
    let mut loads = vec![[0; 2]; topology.hosts().len()];
    for (rank, step) in plans
        .iter()
        .enumerate()
        .flat_map(|(rank, plan)| plan.steps.iter().map(move |step| (rank, step)))
    {
        let Action::Send { to, .. } = &step.action else { continue };
        for &peer in to.iter().filter(|&&peer| !topology.are_local(rank, peer)) {
            loads[topology.place(rank).0][0] += 1;
            loads[topology.place(peer).0][1] += 1;
        }
    }
    f64::from(*loads.as_flattened().iter().max().unwrap()) / plans[0].shape.blocks as f64
}

#[test]
fn the_busiest_link_carries_only_what_it_must() {
    let uneven = Topology::new([2, 0, 0, 3, 1, 3, 0, 4, 1, 0, 2, 3, 4]);
    for topology in [hosts_of(1, 7), hosts_of(4, 32), uneven] {
        // All but its own parts must leave the smallest host, or reach it.
        let least = (topology.size() - topology.local_sizes().0) as f64 / topology.size() as f64;
        assert_eq!(busiest_link(&topology, RingReduceScatter), least);
        assert_eq!(busiest_link(&topology, RingAllGather), least);
        assert_eq!(busiest_link(&topology, ChainReduce), 1.0);
    }
    for algorithm in [BinomialReduceScatter, HalvingReduceScatter, BinomialAllGather] {
        assert_eq!(busiest_link(&hosts_of(4, 32), algorithm), 7.0 / 8.0);
    }
    assert_eq!(busiest_link(&hosts_of(2, 64), HalvingReduce), 2.0);
}

#[test]
fn the_cost_model_of_a_reduce_is_never_hopeful() {
    for (hosts, per_host) in [(3, 2), (7, 1), (8, 4), (13, 2), (33, 1)] {
        let topology = hosts_of(per_host, hosts * per_host);
        let planner = Planner::new(&topology, false);
        for algorithm in [BinomialReduce, ChainReduce, TreeReduce, HalvingReduce] {
            let (model, volume) = (demand(&planner, algorithm), busiest_link(&topology, algorithm));
            let proof =
                check(&plans(&planner, algorithm, 1), &topology, Collective::Reduce(Op::Sum, 1));
            let latencies = proof.unwrap().latencies;
            let context =
                format!("{algorithm:?} on {hosts} hosts: {latencies} and {volume}, but {model:?}");
            assert!((latencies..=latencies + 2).contains(&model.latencies), "{context}");
            assert!((volume..=volume + 0.5).contains(&model.volume), "{context}");
        }
    }
}

#[test]
fn small_parts_cross_32_hosts_in_five_latencies() {
    let (topology, few) =
        (hosts_of(2, 64), [BinomialReduce, BinomialReduceScatter, BinomialAllGather]);
    for (algorithm, collective) in algorithms(5).filter(|(one, _)| few.contains(one)) {
        let plans = plans(&Planner::new(&topology, false), algorithm, 5);
        assert_eq!(check(&plans, &topology, collective).unwrap().latencies, 5, "{algorithm:?}");
    }
}

#[test]
fn a_rank_needs_links_to_2_log_n_others_unless_it_calls_a_pairwise_collective() {
    for (hosts, per_host) in [(16, 8), (100, 3), (300, 1)] {
        let topology = hosts_of(per_host, hosts * per_host);
        let planner = Planner::new(&topology, false);
        let rootless = [BinomialReduceScatter, RingReduceScatter, BinomialAllGather, RingAllGather];
        for rank in (0..topology.size()).step_by(topology.size() / 7) {
            let reduces =
                (0..topology.size()).flat_map(|root| [(BinomialReduce, root), (ChainReduce, root)]);
            let calls = rootless.into_iter().map(|algorithm| (algorithm, 0)).chain(reduces);
            let peers =
                calls.flat_map(|(algorithm, root)| planner.plan(algorithm, rank, root).peers());
            let links: BTreeSet<_> =
                peers.filter(|&peer| !topology.are_local(rank, peer)).collect();
            assert!(links.len() <= 2 * hosts.next_power_of_two().ilog2() as usize, "{links:?}");
        }
    }
}

/// The algorithms that a collective goes through as its parts grow from a byte to a gigabyte.
fn chosen_for_parts(chooser: &Chooser, collective: Collective) -> Vec<Algorithm> {
    let call = Call::new(collective, DType::U8, 0);
    let mut algorithms: Vec<_> =
        (0..=30).map(|bits| chooser.choose_for_parts(&call, 1 << bits).algorithm).collect();
    algorithms.dedup();
    algorithms
}

#[test]
fn the_choice_goes_from_trees_to_rings_as_parts_grow() {
    let chooser = Chooser::new(&Planner::new(&hosts_of(8, 128), false), Forced::default());
    let (reduce, scatter) = (Collective::Reduce(Op::Sum, 0), Collective::ReduceScatter(Op::Sum));
    assert_eq!(chosen_for_parts(&chooser, scatter), [BinomialReduceScatter, RingReduceScatter]);
    assert_eq!(
        chosen_for_parts(&chooser, Collective::AllGather),
        [BinomialAllGather, RingAllGather]
    );
    assert_eq!(chosen(&chooser, reduce), [BinomialReduce, ChainReduce]);
    assert_eq!(chosen_on(1, 8, reduce), [FlatReduce, TwoRoundReduce]);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_reproducible_group_reduces_and_scatters_only_in_the_fixed_order(topology in layouts(), root in 0..64usize) {
        let (planner, root) = (Planner::new(&topology, true), root % topology.size());
        let chooser = Chooser::new(&planner, Forced { reproducible: true, ..Forced::default() });
        let used = [
            chosen(&chooser, Collective::Reduce(Op::Sum, root)),
            chosen_for_parts(&chooser, Collective::ReduceScatter(Op::Sum)),
        ].concat();
        prop_assert!(used.iter().all(|&algorithm| planner.keeps_order(algorithm)), "{used:?}");
        prove_all(&planner, &used, root, &|_, _| usize::MAX);
    }
}

/// The checker counts in blocks. This holds the executor's slices to the same rule, in elements.
#[test]
fn slices_tile_each_part_and_fit_the_links_and_the_bins() {
    let lengths = [0, 1, 8192, 1_000_003, 16_383, 65_537];
    let parts = Parts { input: Division::new(&lengths), output: Division::new(&lengths) };
    for (per_host, dtype) in
        [1, 2, 6].into_iter().flat_map(|per_host| DType::ALL.map(|dtype| (per_host, dtype)))
    {
        let topology = hosts_of(per_host, lengths.len());
        for algorithm in [&REDUCE_SCATTER[..], &ALL_GATHER, &PAIRWISE].concat() {
            let shape = Planner::new(&topology, false).plan(algorithm, 0, 0).shape;
            let layout = Layout::of_parts(
                &shape,
                BlockLimit::new(&shape, &topology),
                dtype,
                parts.longest(),
            );
            let width = dtype.bytes(if shape.partials { Form::Partial } else { Form::Element });
            let room = topology.slot_bytes().unwrap_or(usize::MAX).min(shape.block_bytes);
            let mut done = [0; 6];
            for (chunk, index) in (0..layout.chunks)
                .flat_map(|chunk| (0..shape.blocks).map(move |index| (chunk, index)))
            {
                let (step, (part, number)) = (
                    Step { stage: 0, blocks: block(index), action: Action::Copy },
                    shape.cut.slice(chunk, index),
                );
                let slice = parts.slice(shape.cut, &layout, &step, chunk);
                assert_eq!(slice.is_some(), number == 0 || done[part] < lengths[part]);
                let Some(Slice { input_start, count, .. }) = slice else { continue };
                assert_eq!(input_start, lengths[..part].iter().sum::<usize>() + done[part]);
                assert!(count * width <= room, "{algorithm:?}");
                done[part] += count;
            }
            assert_eq!(done, lengths, "{algorithm:?}");
        }
    }
}
