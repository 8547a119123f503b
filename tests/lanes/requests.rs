//! Asynchronous calls, lists and scales.

use std::time::Duration;

use ringfold::{Call, ErrorKind, Op, f16};
use ringfold_tests::{Job, assert_error, on_each_layout, on_each_transport, oracle};
use rustix::process::Signal;

use crate::input;

#[test]
fn started_calls_finish_with_nobody_waiting_and_in_order_with_blocking_ones() {
    for job in on_each_layout(3) {
        job.run(|rank| {
            let mut group = rank.init();
            let counts = [0, 1, 3000, 700_001, 5];
            let mut start =
                |count| group.start(Call::allreduce(input(rank.index, count), Op::Sum)).unwrap();
            let first = counts.map(&mut start);
            rank.wait_until(|| first.iter().all(|request| request.test()));
            let second = counts.map(&mut start);
            oracle::broadcast(&mut group, &mut [0u8; 999], 1);
            assert!(second.iter().all(|request| request.test()));
            for request in first.into_iter().chain(second).rev() {
                oracle::assert_reduced(&request.wait().unwrap(), 0..3, Op::Sum);
            }
        });
    }
}

#[test]
fn many_threads_wait_for_the_requests_of_one_group() {
    for job in on_each_transport(2) {
        job.run(|rank| {
            let mut group = rank.init();
            std::thread::scope(|scope| {
                for number in 0..300 {
                    let mut buffer = group.alloc::<f32>(1 + number * 131).unwrap();
                    oracle::fill(&mut buffer, rank.index, Op::Max);
                    let request = group.start(Call::allreduce(buffer, Op::Max)).unwrap();
                    match number % 3 == rank.index {
                        true => drop(request),
                        false => drop(scope.spawn(|| {
                            oracle::assert_reduced(&request.wait().unwrap(), 0..2, Op::Max)
                        })),
                    }
                }
            });
            group.barrier().unwrap();
        });
    }
}

#[test]
fn a_list_is_reduced_as_one_call_and_its_neighbours_are_left_alone() {
    for job in on_each_layout(3) {
        job.run(|rank| {
            let mut group = rank.init();
            for lengths in
                [&[][..], &[0, 0], &[5], &[1, 0, 300, 7], &[70_001, 3, 400_000, 0, 9, 30_000]]
            {
                let mut joined = vec![f16::ZERO; lengths.iter().sum()];
                oracle::fill(&mut joined, rank.index, Op::Avg);
                let mut rest = &joined[..];
                let guarded =
                    |&length: &usize| [rest.split_off(..length).unwrap(), &[f16::MAX]].concat();
                let mut arrays: Vec<_> = lengths.iter().map(guarded).collect();
                let list =
                    arrays.iter_mut().map(|array| array.split_last_mut().unwrap().1).collect();
                group.run(Call::allreduce_list::<f16>(list, Op::Avg)).unwrap();
                assert!(arrays.iter_mut().all(|array| array.pop() == Some(f16::MAX)));
                oracle::assert_reduced(&arrays.concat(), 0..3, Op::Avg);
            }
        });
    }
}

#[test]
fn lists_that_are_cut_differently_and_scales_that_differ_are_mismatches() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        let mut values = [1f32; 10];
        let list: [&mut [f32]; 2] = values.split_at_mut(4 + rank.index).into();
        let outcome = group.run(Call::allreduce_list(list.into(), Op::Sum));
        assert_error(outcome, ErrorKind::Mismatch, &["sum of a list of 10 f32"]);
        group.recover().unwrap();
        let outcome =
            group.run(Call::allreduce(&mut values, Op::Sum).scale(2.0 + rank.index as f64));
        assert_error(outcome, ErrorKind::Mismatch, &["scale"]);
    });
}

#[test]
fn a_scale_applies_before_the_one_rounding() {
    for job in on_each_layout(3) {
        job.run(|rank| {
            let mut values = vec![f16::from_f32(40_000.0 + 32.0 * rank.index as f32); 50_000];
            rank.init().run(Call::allreduce(&mut values, Op::Sum).scale(0.25)).unwrap();
            assert!(values.iter().all(|&value| value == f16::from_f32(30_024.0)));
        });
    }
}

#[test]
fn a_lost_peer_fails_every_pending_request_and_the_group_recovers() {
    for job in on_each_transport(3) {
        job.victim(2).run(|rank| {
            let mut group = rank.init();
            if rank.index == 2 {
                (0..2).for_each(|other| drop(rank.wait_for(&format!("started-{other}"))));
                rank.raise(Signal::KILL);
            }
            let mut requests = vec![group.start(Call::receive(input(0, 10), 2)).unwrap()];
            for count in [1, 500_000, 7] {
                requests
                    .push(group.start(Call::allreduce(input(rank.index, count), Op::Sum)).unwrap());
            }
            rank.post(&format!("started-{}", rank.index));
            rank.wait_until(|| requests.iter().all(|request| request.test()));
            for request in requests {
                let error = assert_error(
                    request.wait().map_err(Into::into),
                    ErrorKind::PeerLost,
                    &[&rank.name_of(2)],
                );
                assert_eq!(error.rank(), Some(2));
            }
            group.recover().unwrap();
            let request =
                group.start(Call::allreduce(input(rank.index, 500_000), Op::Sum)).unwrap();
            oracle::assert_reduced(&request.wait().unwrap(), 0..2, Op::Sum);
        });
    }
}

#[test]
fn a_request_times_out_by_itself_and_names_the_late_rank() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        if rank.index == 0 {
            let request = group.start(Call::barrier().timeout(Duration::from_millis(100))).unwrap();
            rank.wait_until(|| request.test());
            assert_error(
                request.wait().map_err(Into::into),
                ErrorKind::Timeout,
                &[&rank.name_of(1), "100ms"],
            );
        }
        rank.meet("done", 2);
    });
}

#[test]
fn a_request_that_outlives_its_group_fails() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        if rank.index == 0 {
            let request = group.start(Call::allreduce(input(0, 100_000), Op::Sum)).unwrap();
            drop(group);
            assert!(request.test());
            assert_error(request.wait().map_err(Into::into), ErrorKind::Aborted, &["closed"]);
        }
        rank.meet("done", 2);
    });
}
