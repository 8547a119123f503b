//! Right results, and no more copies than promised.

use std::fs;

use ringfold::{Group, Op, Transport, bf16};
use ringfold_engine::plan::Algorithm;
use ringfold_tests::oracle;

use crate::network::{self, Change};
use crate::{assert_path, job};

/// Small calls, and one of several messages, in private and in allocated memory.
fn every_collective(group: &mut Group, longest: usize) {
    let (mut private, mut allocated) = (vec![0f32; 2 * longest], group.alloc(2 * longest).unwrap());
    let odd = group.rank() % 2 == 1;
    for kind in ["private", "allocated", "some of each"] {
        let is_private = kind == "private" || (kind != "allocated" && odd);
        let memory = if is_private { &mut private[..] } else { &mut allocated[..] };
        let (input, output) = memory.split_at_mut(longest);
        for count in [0, 3, 2000, longest] {
            oracle::allreduce(group, &mut output[..count], Op::Sum);
            oracle::broadcast(group, &mut output[..count], count % group.size());
        }
        oracle::allreduce_into(group, input, output, Op::Max);
        group.barrier().unwrap();
    }
    let mut halves = group.alloc::<bf16>(longest).unwrap();
    oracle::allreduce(group, &mut halves, Op::Sum);
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn every_algorithm_gives_the_right_result() {
    let mut others = Algorithm::BROADCAST.iter().cycle().zip(Algorithm::BARRIER.iter().cycle());
    // Between hosts, `direct` is `two-round`.
    for allreduce in Algorithm::ALLREDUCE.iter().filter(|&&it| it != Algorithm::Direct) {
        let (broadcast, barrier) = others.next().unwrap();
        let job = job(3)
            .set("ALLREDUCE_ALGORITHM", allreduce.name())
            .set("BROADCAST_ALGORITHM", broadcast.name())
            .set("BARRIER_ALGORITHM", barrier.name());
        job.run(|rank| {
            let mut group = rank.init();
            every_collective(&mut group, 70_001);
            assert_path(&group, (rank.index + 1) % 3, Transport::Rdma, &["RDMA works"]);
        });
    }
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn one_job_mixes_all_three_transports() {
    // Ranks 0 and 1 share memory, 2 and 3 stand for other hosts, and 4 has only TCP.
    let allowed = ["auto", "auto", "rdma,tcp", "rdma,tcp", "tcp"].into_iter().enumerate();
    allowed.fold(job(5), |job, (rank, list)| job.set_on(rank, "TRANSPORT", list)).run(|rank| {
        let mut group = rank.init();
        every_collective(&mut group, 70_001);
        group.set_tree(&[2, 0, 2, 2, 3]).unwrap();
        let mut buffer = group.alloc::<f32>(70_001).unwrap();
        oracle::allreduce(&mut group, &mut buffer, Op::Sum);
        // Every pair meets in one round, and so is linked.
        for round in 0..5 {
            group.exchange(Some((round + 5 - rank.index) % 5), &[1], &mut [0]).unwrap();
        }
        for peer in (0..5).filter(|&peer| peer != rank.index) {
            match rank.index.max(peer) {
                1 => assert_path(&group, peer, Transport::Shm, &[]),
                4 => assert_path(&group, peer, Transport::Tcp, &["rank 4 does not allow RDMA"]),
                _ => assert_path(&group, peer, Transport::Rdma, &["does not allow shm", "works"]),
            }
        }
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn allocated_buffers_are_never_copied_and_several_writes_are_in_flight() {
    const BYTES: u64 = 2 << 20;
    job(2).set("ALLREDUCE_ALGORITHM", "ring").run(|rank| {
        let mut group = rank.init();
        let counters = |group: &Group| group.path(1 - rank.index).unwrap().counters().unwrap();
        // An emulated NIC is no faster than the processor, which could never get ahead of it.
        let _slow =
            (rank.index == 0 && network::is_emulated()).then(|| Change::delay("port0", "300ms"));
        let mut buffer = group.alloc::<u32>(BYTES as usize / 4).unwrap();
        oracle::allreduce(&mut group, &mut buffer, Op::Sum);
        let after = counters(&group);
        assert_eq!((after.direct_bytes, after.placed_bytes), (BYTES, BYTES / 2));

        (0..2).for_each(|root| oracle::broadcast(&mut group, &mut buffer, root));
        let after = counters(&group);
        assert_eq!((after.placed_bytes, after.copied_bytes), (BYTES / 2 + BYTES, 0));
        assert!(after.in_flight_max >= 3, "{after:?}");

        // The counter of copies does count.
        oracle::broadcast(&mut group, &mut buffer.to_vec(), 0);
        assert_eq!(counters(&group).copied_bytes, BYTES);
        rank.meet("done", 2);
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn a_transport_is_not_named_before_it_is_proved() {
    // Six ranks are the fewest of which a barrier leaves a pair unlinked: those three apart.
    job(6).set("TRANSPORT", "rdma,tcp").run(|rank| {
        let (mut group, opposite) = (rank.init(), (rank.index + 3) % 6);
        assert_eq!(group.transport(opposite), None);
        group.exchange(Some(opposite), &[1], &mut [0]).unwrap();
        assert_path(&group, opposite, Transport::Rdma, &[]);
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn groups_and_buffers_give_back_their_descriptors_threads_and_pinned_pages() {
    let holdings = || {
        let entries = |folder| fs::read_dir(folder).unwrap().count();
        let status = fs::read_to_string("/proc/self/status").unwrap();
        let pinned = status.lines().find(|line| line.starts_with("VmPin")).unwrap().to_owned();
        (entries("/proc/self/fd"), entries("/proc/self/task"), pinned)
    };
    job(2).run(|rank| {
        let before = holdings();
        for _ in 0..3 {
            let mut group = rank.init();
            let linked = holdings().2;
            let mut buffer = group.alloc::<u32>(50_000).unwrap();
            oracle::allreduce(&mut group, &mut buffer, Op::Sum);
            assert_ne!(holdings().2, linked);
            drop(group);
            oracle::assert_reduced(&buffer, 0..2, Op::Sum);
        }
        rank.wait_until(|| holdings() == before);
    });
}
