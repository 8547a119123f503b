//! Send and receive.

use std::time::Duration;

use ringfold::{Call, ErrorKind, Op};
use ringfold_tests::{Job, assert_error, on_each_layout, on_each_transport, oracle};

use crate::input;

#[test]
fn every_pair_swaps_messages_of_any_length_in_order() {
    for job in on_each_layout(4) {
        job.run(|rank| {
            let (mut group, me) = (rank.init(), rank.index);
            let counts = || [0, 1, 25, 4000, 600_001].into_iter().chain(100..400);
            let peers = || (0..4).filter(|&peer| peer != me);
            let pairs = || peers().flat_map(|peer| counts().map(move |count| (peer, count)));
            let sends: Vec<_> = pairs()
                .map(|(peer, count)| {
                    group.start(Call::send(input(4 * me + peer, count), peer)).unwrap()
                })
                .collect();
            for (peer, count) in pairs() {
                let mut received = vec![0.0; count];
                group.run(Call::receive(&mut received, peer)).unwrap();
                assert!(received == input(4 * peer + me, count));
            }
            sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
        });
    }
}

#[test]
fn sends_that_nobody_receives_yet_hold_up_nothing_else() {
    // More than the rings that a rank usually has.
    const RANKS: usize = 10;
    Job::new(RANKS).run(|rank| {
        let mut group = rank.init();
        let mut sends = Vec::new();
        let mut received = input(0, 2_000_000);
        // The first message opens the lane, so that the second can take a ring.
        for count in [1, received.len()] {
            for peer in (1..RANKS).filter(|_| rank.index == 0) {
                sends.push(group.start(Call::send(input(peer, count), peer)).unwrap());
            }
            for _ in 0..20 {
                oracle::allreduce(&mut group, &mut vec![0f32; 100_000], Op::Sum);
            }
            if rank.index > 0 {
                group.run(Call::receive(&mut received[..count], 0)).unwrap();
                assert!(received[..count] == input(rank.index, count));
            }
        }
        sends.into_iter().for_each(|send| drop(send.wait().unwrap()));
    });
}

#[test]
fn a_message_arrives_after_its_sender_has_left_but_a_further_one_does_not() {
    for job in on_each_transport(2) {
        job.run(|rank| {
            let (mut group, mut received) = (rank.init(), [0f32; 500]);
            if rank.index == 1 {
                (0..2).for_each(|_| group.run(Call::send(&input(1, 500), 0)).unwrap());
                drop(group);
                return rank.post("left");
            }
            for number in 0..2 {
                group.run(Call::receive(&mut received, 1)).unwrap();
                assert!(received[..] == input(1, 500), "message {number}");
                rank.wait_for("left");
            }
            assert_error(
                group.run(Call::receive(&mut received, 1)),
                ErrorKind::PeerLost,
                &[&rank.name_of(1), "left"],
            );
        });
    }
}

#[test]
fn a_receive_from_a_rank_that_leaves_without_sending_fails() {
    for job in on_each_transport(6) {
        job.run(|rank| {
            // Rank 0 is no neighbour of rank 3, which cannot dial it either.
            let mut group = rank.init();
            rank.meet("formed", 6);
            if rank.index == 3 {
                let outcome = group.run(Call::receive(&mut [0u8], 0));
                assert_error(outcome, ErrorKind::PeerLost, &[&rank.name_of(0), "left"]);
                rank.post("failed");
            } else if rank.index > 0 {
                rank.wait_for("failed");
            }
        });
    }
}

#[test]
fn a_receive_of_another_length_is_a_mismatch_that_breaks_the_group() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            let mut group = rank.init();
            rank.meet("formed", 3);
            let outcome = match rank.index {
                0 => group.run(Call::send(&[1f32; 100], 1)).and_then(|()| group.barrier()),
                1 => group.run(Call::receive(&mut [0f32; 200], 0)),
                _ => group.barrier(),
            };
            assert_error(outcome, ErrorKind::Mismatch, &["100 f32", "200 f32"]);
            rank.meet("failed", 3);
            group.recover().unwrap();
            oracle::allreduce(&mut group, &mut [0f32; 10_000], Op::Sum);
        });
    }
}

#[test]
fn a_receive_with_no_send_times_out_and_a_wrong_peer_is_refused() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        rank.meet("formed", 2);
        if rank.index == 0 {
            let outcome =
                group.run(Call::receive(&mut [0u8], 1).timeout(Duration::from_millis(50)));
            assert_error(outcome, ErrorKind::Timeout, &[&rank.name_of(1)]);
        }
        rank.meet("timed out", 2);
        group.recover().unwrap();
        let (peer, complaint) = [(0, "itself"), (2, "the ranks are 0 to 1")][rank.index];
        assert_error(group.run(Call::send(&[0u8], peer)), ErrorKind::InvalidArgument, &[complaint]);
        rank.meet("refused", 2);
    });
}

#[test]
fn a_send_that_was_only_started_is_flushed_when_its_rank_leaves() {
    for job in on_each_transport(2) {
        job.run(|rank| {
            let mut group = rank.init();
            if rank.index == 0 {
                rank.wait_for("receiving");
                return drop(group.start(Call::send(input(0, 1_000_000), 1)).unwrap());
            }
            let request = group.start(Call::receive(vec![0.0; 1_000_000], 0)).unwrap();
            rank.post("receiving");
            assert!(request.wait().unwrap() == input(0, 1_000_000));
        });
    }
}
