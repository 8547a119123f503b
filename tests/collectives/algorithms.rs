//! Every algorithm, forced, on each transport and at lengths around its chunk boundaries.

use std::collections::BTreeSet;

use ringfold::{Group, Op, Transport, bf16};
use ringfold_engine::plan::{Algorithm, BlockLimit, Layout, Planner, Topology};
use ringfold_engine::reduce::DType;
use ringfold_tests::{Job, Rank, on_each_transport, oracle};

const SIZES: [usize; 8] = [1, 2, 3, 4, 5, 7, 8, 16];

/// A job for each size and transport, and some in which every third rank has no shared memory.
fn jobs() -> impl Iterator<Item = (Job, Topology)> {
    let uniform = SIZES.into_iter().flat_map(|size| {
        on_each_transport(size)
            .into_iter()
            .zip([Topology::new(vec![0; size]), Topology::new(0..size)])
    });
    let mixed = [3, 7].map(|size| {
        let job = (1..size)
            .step_by(3)
            .fold(Job::new(size), |job, rank| job.set_on(rank, "TRANSPORT", "tcp"));
        (job, Topology::new((0..size).map(|rank| if rank % 3 == 1 { rank } else { 0 })))
    });
    uniform.chain(mixed)
}

fn init_on(rank: &Rank, topology: &Topology) -> Group {
    let group = rank.init();
    for peer in (0..group.size()).filter(|&peer| peer != rank.index) {
        let expected =
            if topology.are_local(rank.index, peer) { Transport::Shm } else { Transport::Tcp };
        assert_eq!(group.transport(peer), Some(expected));
    }
    group
}

/// The edges of a cache line, a block and a chunk, and a length that fills the pipeline.
fn lengths(algorithm: Algorithm, topology: &Topology, dtype: DType) -> BTreeSet<usize> {
    let shape = Planner::new(topology, false).plan(algorithm, 0, 0).shape;
    let chunk = Layout::new(&shape, BlockLimit::new(&shape, topology), dtype, 0).chunk_elements;
    let edges = [
        1,
        topology.size(),
        8,
        16,
        24,
        48,
        16 * shape.blocks,
        chunk / shape.blocks,
        chunk,
        2 * chunk,
    ];
    let around = edges.into_iter().flat_map(|edge| [edge - 1, edge, edge + 1]);
    around.chain([(shape.stages + 1) * chunk + 37]).collect()
}

fn allreduce_at<T: oracle::Sample>(group: &mut Group, lengths: BTreeSet<usize>, allocated: bool) {
    let longest = *lengths.last().unwrap();
    let (mut private, mut shared) =
        (vec![T::default(); 2 * longest], group.alloc::<T>(2 * longest).unwrap());
    let (input, output) =
        if allocated { &mut shared[..] } else { &mut private[..] }.split_at_mut(longest);
    for count in lengths {
        oracle::allreduce(group, &mut output[..count], Op::Sum);
        output[..count].fill(T::default());
        oracle::allreduce_into(group, &mut input[..count], &mut output[..count], Op::Sum);
        assert!(
            output[count..].iter().take(4096).all(|value| *value == T::default()),
            "wrote past {count}"
        );
    }
}

fn allreduce_with(algorithm: Algorithm) {
    for (job, topology) in jobs() {
        job.set("ALLREDUCE_ALGORITHM", algorithm.name()).run(|rank| {
            let (mut group, allocated) =
                (init_on(&rank, &topology), algorithm == Algorithm::Direct);
            allreduce_at::<f32>(&mut group, lengths(algorithm, &topology, DType::F32), allocated);
            allreduce_at::<bf16>(&mut group, lengths(algorithm, &topology, DType::Bf16), allocated);
        });
    }
}

#[test]
fn one_round_allreduce_is_right() {
    allreduce_with(Algorithm::OneRound);
}

#[test]
fn two_round_allreduce_is_right() {
    allreduce_with(Algorithm::TwoRound);
}

#[test]
fn direct_allreduce_is_right() {
    allreduce_with(Algorithm::Direct);
}

#[test]
fn recursive_doubling_allreduce_is_right() {
    allreduce_with(Algorithm::RecursiveDoubling);
}

#[test]
fn halving_doubling_allreduce_is_right() {
    allreduce_with(Algorithm::HalvingDoubling);
}

#[test]
fn tree_allreduce_is_right() {
    allreduce_with(Algorithm::DoubleTree);
}

#[test]
fn ring_allreduce_is_right() {
    allreduce_with(Algorithm::Ring);
}

#[test]
fn every_broadcast_is_right_from_every_root() {
    for &algorithm in Algorithm::BROADCAST {
        for (job, topology) in jobs() {
            job.set("BROADCAST_ALGORITHM", algorithm.name()).run(|rank| {
                let mut group = init_on(&rank, &topology);
                let lengths =
                    lengths(algorithm, &topology, DType::U32).into_iter().chain([(3 << 18) + 1]);
                for (call, count) in lengths.chain([100; 16]).enumerate() {
                    oracle::broadcast(&mut group, &mut vec![0u32; count], call % topology.size());
                }
            });
        }
    }
}

#[test]
fn no_barrier_lets_a_rank_through_before_the_last_arrives() {
    for &algorithm in Algorithm::BARRIER {
        for (job, topology) in jobs() {
            job.set("BARRIER_ALGORITHM", algorithm.name()).run(|rank| {
                let mut group = init_on(&rank, &topology);
                for last in 0..group.size() {
                    let note = format!("arrived-{last}");
                    if rank.index == last {
                        std::thread::sleep(std::time::Duration::from_millis(5));
                        rank.post(&note);
                    }
                    group.barrier().unwrap();
                    assert!(rank.sees(&note));
                }
            });
        }
    }
}

#[test]
fn a_seeded_mix_of_calls_is_right_with_the_default_choices() {
    for (job, topology) in jobs() {
        job.run(|rank| {
            let mut group = init_on(&rank, &topology);
            let (mut private, mut shared) =
                (vec![0i32; 1 << 19], group.alloc::<i32>(1 << 19).unwrap());
            for call in 0..300 {
                let draw = |what| oracle::bits(what, call, group.size()) as usize;
                let (count, kind, root) =
                    (draw(0) % (1 << (draw(1) % 20)), draw(2) % 8, draw(3) % group.size());
                match kind {
                    0 => group.barrier().unwrap(),
                    1..=3 => oracle::broadcast(&mut group, &mut private[..count], root),
                    4 => oracle::allreduce(&mut group, &mut private[..count], Op::Sum),
                    5 if rank.index == root => {
                        oracle::allreduce(&mut group, &mut private[..count], Op::Sum)
                    }
                    _ => oracle::allreduce(&mut group, &mut shared[..count], Op::Sum),
                }
            }
        });
    }
}

#[test]
fn a_root_can_broadcast_far_more_than_the_links_hold() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            let mut group = rank.init();
            for call in 0..2000u64 {
                let mut value = [if rank.index == 1 { call } else { 0 }];
                group.broadcast(&mut value, 1).unwrap();
                assert_eq!(value, [call]);
            }
        });
    }
}
