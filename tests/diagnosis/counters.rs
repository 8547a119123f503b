//! The counters, through the API.

use std::time::{Duration, Instant};

use ringfold::Transport::{Rdma, Shm, Tcp};
use ringfold::{Call, Group, Op};
use ringfold_tests::{Job, on_each_transport, oracle};
use rustix::process::Signal;

/// What a rank sends meanwhile, over shared memory, RDMA and TCP.
fn sent_by(group: &mut Group, work: impl FnOnce(&mut Group)) -> [u64; 3] {
    let before = group.counters();
    work(group);
    [Shm, Rdma, Tcp].map(|it| group.counters().bytes_sent(it) - before.bytes_sent(it))
}

#[test]
fn an_allreduce_counts_what_its_algorithm_must_send_on_every_tier() {
    for (job, is_local) in on_each_transport(2).into_iter().zip([true, false]) {
        job.run(|rank| {
            let mut group = rank.init();
            let (mut private, mut shared) = (vec![0f32; 1 << 18], group.alloc(1 << 18).unwrap());
            // Between two ranks, every algorithm sends as much as the buffer holds.
            for count in [2, 2, 2, 500, 500, 500, 1 << 18] {
                for buffer in [&mut private[..count], &mut shared[..count]] {
                    let sent = sent_by(&mut group, |it| oracle::allreduce(it, buffer, Op::Sum));
                    let bytes = 4 * count as u64;
                    assert_eq!(sent, if is_local { [bytes, 0, 0] } else { [0, 0, bytes] });
                }
            }
        });
    }
}

#[test]
fn bytes_count_by_transport_and_for_each_reader_and_outlast_their_subgroup() {
    Job::on_hosts(&[0, 0, 0, 1]).run(|rank| {
        let (mut group, me) = (rank.init(), rank.index);
        let sent = sent_by(&mut group, |group| {
            for _ in 0..10 {
                let Some(mut host) = group.subgroup(&[0, 1, 2]).unwrap() else { continue };
                for count in [3, 3, 3, 100_000] {
                    oracle::broadcast(&mut host, &mut vec![0u8; count], 1);
                }
                host.barrier().unwrap();
            }
            match me {
                1 => group.run(Call::send(&[7u8; 5000], 3)).unwrap(),
                3 => group.run(Call::receive(&mut [0u8; 5000], 1)).unwrap(),
                _ => {}
            }
            group.barrier().unwrap();
        });
        assert_eq!(sent, if me == 1 { [10 * 2 * 100_009, 0, 5000] } else { [0; 3] });
    });
}

#[test]
fn a_wait_counts_against_its_peer_while_it_lasts_and_under_its_rank_in_the_group_that_asks() {
    const DELAY: Duration = Duration::from_millis(50);
    for job in on_each_transport(3) {
        job.run(|rank| {
            let mut group = rank.init();
            let reversed = group.subgroup(&[2, 1, 0]).unwrap().unwrap();
            if rank.index == 0 {
                let (start, before) = (Instant::now(), group.counters());
                let since =
                    |group: &Group, peer| group.counters().waited(peer) - before.waited(peer);
                let request = group.start(Call::receive(vec![0u8; 4], 2)).unwrap();
                rank.wait_until(|| since(&group, 2) >= DELAY);
                rank.post("waited");
                request.wait().unwrap();
                assert!((DELAY..=start.elapsed()).contains(&since(&group, 2)));
                assert_eq!(since(&group, 1), Duration::ZERO);
                assert_eq!(reversed.counters().waited(0), group.counters().waited(2));
                assert!([0, 3].iter().all(|&it| group.counters().waited(it).is_zero()));
            } else if rank.index == 2 {
                rank.wait_for("waited");
                group.run(Call::send(&[1u8; 4], 0)).unwrap();
            }
            rank.meet("done", 3);
        });
    }
}

#[test]
fn counters_outlast_a_recovery_which_they_count_and_follow_a_peer_to_its_new_rank() {
    Job::on_hosts(&[0, 1, 2]).coordinated().victim(1).run(|rank| {
        let mut group = rank.init();
        if rank.index == 0 {
            let before = group.counters().waited(2);
            let request = group.start(Call::receive(vec![0u8; 4], 2)).unwrap();
            rank.wait_until(|| group.counters().waited(2) > before + Duration::from_millis(50));
            rank.post("waited");
            request.wait().unwrap();
        } else if rank.index == 2 {
            rank.wait_for("waited");
            group.run(Call::send(&[1u8; 4], 0)).unwrap();
        }
        rank.meet("sent", 3);
        if rank.index == 1 {
            rank.raise(Signal::KILL);
        }
        let before = group.counters();
        group.barrier().unwrap_err();
        group.recover().unwrap();
        let after = group.counters();
        assert_eq!((before.recoveries(), after.recoveries()), (0, 1));
        assert_eq!(after.bytes_sent(Tcp), if rank.index == 2 { 4 } else { 0 });
        assert!(after.waited(1) >= before.waited(2) && after.waited(2).is_zero());
    });
}
