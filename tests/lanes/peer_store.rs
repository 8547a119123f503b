//! Publishing and fetching.

use ringfold::ErrorKind;
use ringfold_tests::{Job, assert_error, on_each_layout, on_each_transport};
use rustix::process::Signal;

use crate::input;

#[test]
fn every_rank_fetches_from_every_other_while_that_makes_no_call() {
    for job in on_each_layout(6) {
        job.run(|rank| {
            let mut group = rank.init();
            group.publish("weights", &input(99, 5)).unwrap();
            assert_eq!(group.publish("weights", &input(rank.index, 300_001)).unwrap(), 2);
            for turn in 0..6 {
                rank.meet(&format!("turn {turn}"), 6);
                for peer in (0..6).filter(|_| turn == rank.index) {
                    let mut fetched = vec![0.0; 300_001];
                    assert_eq!(group.fetch(peer, "weights", &mut fetched).unwrap(), Some(2));
                    assert!(fetched == input(peer, 300_001));
                }
            }
            rank.meet("done", 6);
        });
    }
}

#[test]
fn a_fetch_is_one_whole_version_however_fast_the_owner_publishes() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            let (mut group, mut values) = (rank.init(), vec![0u64; 200_000]);
            if rank.index == 0 {
                for version in (1..).take_while(|_| !(rank.sees("done-1") && rank.sees("done-2"))) {
                    values.iter_mut().zip(0..).for_each(|(value, index)| *value = version + index);
                    assert_eq!(group.publish("w", &values).unwrap(), version);
                }
                return;
            }
            let (mut last, mut distinct) = (0, 0);
            while distinct < 30 {
                let Some(version) = group.fetch(0, "w", &mut values).unwrap() else { continue };
                assert!(version >= last && values.iter().copied().eq(version..version + 200_000));
                (last, distinct) = (version, distinct + usize::from(version > last));
            }
            rank.post(&format!("done-{}", rank.index));
        });
    }
}

#[test]
fn pair_averaging_brings_the_ranks_together() {
    Job::on_hosts(&[0, 0, 1, 1]).run(|rank| {
        let (mut group, mut random) = (rank.init(), fastrand::Rng::with_seed(rank.index as u64));
        let (mut weights, mut theirs) = ([rank.index as f64; 100], [0.0; 100]);
        for _ in 0..200 {
            group.publish("weights", &weights).unwrap();
            group.barrier().unwrap();
            group
                .fetch((rank.index + random.usize(1..4)) % 4, "weights", &mut theirs)
                .unwrap()
                .unwrap();
            weights
                .iter_mut()
                .zip(theirs)
                .for_each(|(weight, theirs)| *weight = (*weight + theirs) / 2.0);
        }
        group.fetch(0, "weights", &mut theirs).unwrap();
        assert!((weights[0] - theirs[0]).abs() < 1e-6 && (0.1..2.9).contains(&weights[0]));
        group.barrier().unwrap();
    });
}

#[test]
fn a_missing_name_is_none_and_a_wrong_shape_an_error_that_breaks_nothing() {
    Job::new(2).run(|rank| {
        let (mut group, mut values) = (rank.init(), [7f32; 4]);
        group.publish("w", &[1f32; 3]).unwrap();
        group.publish("gone", &values).unwrap();
        assert!(group.unpublish("gone") && !group.unpublish("gone"));
        group.barrier().unwrap();
        for peer in 0..2 {
            assert_eq!(group.fetch(peer, "gone", &mut values).unwrap(), None);
            assert_error(
                group.fetch(peer, "w", &mut values),
                ErrorKind::Mismatch,
                &["3 f32", "4 f32"],
            );
            assert_error(group.fetch(peer, "w", &mut [0i32; 3]), ErrorKind::Mismatch, &["3 i32"]);
        }
        assert_error(group.fetch(2, "w", &mut values), ErrorKind::InvalidArgument, &["0 to 1"]);
        assert_error(
            group.publish(&"n".repeat(256), &values),
            ErrorKind::InvalidArgument,
            &["255"],
        );
        assert_eq!(values, [7.0; 4]);
        assert_eq!(group.fetch(1 - rank.index, "w", &mut values[..3]).unwrap(), Some(1));
        group.barrier().unwrap();
    });
}

#[test]
fn a_fetch_from_the_dead_fails_and_what_the_living_published_outlasts_the_recovery() {
    for job in on_each_transport(3) {
        job.coordinated().victim(0).run(|rank| {
            let (mut group, mut values) = (rank.init(), [0u64]);
            group.publish("w", &[rank.index as u64]).unwrap();
            group.barrier().unwrap();
            group.fetch((rank.index + 1) % 3, "w", &mut values).unwrap().unwrap();
            rank.meet("fetched", 3);
            if rank.index == 0 {
                rank.raise(Signal::KILL);
            }
            let outcome = (0..).try_for_each(|_| group.fetch(0, "w", &mut values).map(drop));
            assert_error(outcome, ErrorKind::PeerLost, &[&rank.name_of(0)]);
            group.recover().unwrap();
            group.fetch(1 - group.rank(), "w", &mut values).unwrap().unwrap();
            assert_eq!(values, [3 - rank.index as u64]);
            group.barrier().unwrap();
        });
    }
}
