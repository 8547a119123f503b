//! Taking state from the most advanced survivor.

use std::time::Duration;

use ringfold::{ErrorKind, Op, StatePart};
use ringfold_tests::{Job, assert_error, oracle};
use rustix::process::Signal;

use crate::{flags, grown_to, on_each_layout};

#[test]
fn the_state_comes_from_the_most_advanced_and_never_from_a_newcomer() {
    for job in on_each_layout(3, 1) {
        job.run(|rank| {
            let mut group = grown_to(&rank, 4);
            let (mut weights, mut counts) = (vec![0f32; 100_001], [0u8; 3]);
            for (progress, source) in
                [([5, 7, 7, 9], 1), ([0, 0, 0, 0], 0), ([1, 2, 3, u64::MAX], 3)]
            {
                let mut ours = progress[rank.index];
                oracle::fill(&mut weights, rank.index, Op::Max);
                oracle::fill(&mut counts, rank.index, Op::Max);
                let parts = &mut [
                    StatePart::new(&mut weights),
                    StatePart::new::<f64>(&mut []),
                    StatePart::new(&mut counts),
                ];
                assert_eq!(flags(group.sync_state(&mut ours, parts).unwrap()), (false, false));
                assert_eq!(ours, progress[source]);
                oracle::assert_reduced(&weights, source..source + 1, Op::Max);
                oracle::assert_reduced(&counts, source..source + 1, Op::Max);
            }
        });
    }
}

#[test]
fn states_of_different_shapes_are_refused_and_left_alone() {
    Job::new(2).run(|rank| {
        let (mut group, mut state) = (rank.init(), [rank.index as i32; 5]);
        let (first, second) = state.split_at_mut(2 + rank.index);
        let outcome =
            group.sync_state(&mut 0, &mut [StatePart::new(first), StatePart::new(second)]);
        assert_error(outcome, ErrorKind::Mismatch, &["lengths"]);
        assert_eq!(state, [rank.index as i32; 5]);
        group.barrier().unwrap();
    });
}

/// The source dies at some moment of a series of transfers, each of which has other contents.
#[test]
fn the_death_of_the_source_midway_leaves_every_rank_with_one_whole_state() {
    for job in on_each_layout(3, 0) {
        job.victim(0).run(|rank| {
            let (mut group, mut state, mut progress) = (rank.init(), vec![0u64; 4 << 20], 0);
            rank.meet("formed", 3);
            while group.size() == 3 {
                if rank.index == 0 {
                    progress += 1;
                    state.fill(progress);
                }
                if (rank.index, progress) == (0, 3) {
                    std::thread::spawn(|| {
                        std::thread::sleep(Duration::from_millis(20));
                        rustix::process::kill_process(rustix::process::getpid(), Signal::KILL)
                    });
                }
                let change = group.sync_state(&mut progress, &mut [StatePart::new(&mut state)]);
                assert_eq!(change.unwrap().changed, group.size() == 2);
                assert!(state.iter().all(|&value| value == progress));
            }
            let mut extremes = [progress, !progress];
            group.allreduce(&mut extremes, Op::Max).unwrap();
            assert_eq!(extremes, [progress, !progress]);
        });
    }
}

#[test]
fn newcomers_that_outlive_every_holder_are_told_that_the_state_is_lost() {
    Job::new(1).newcomers(2).coordinated().victim(0).run(|rank| {
        let mut group = grown_to(&rank, 3);
        rank.meet("admitted", 3);
        if rank.index == 0 {
            rank.raise(Signal::KILL);
        }
        let mut state = [7];
        let outcome = group.sync_state(&mut 9, &mut [StatePart::new(&mut state)]);
        assert_error(outcome, ErrorKind::StateLost, &["only newcomers"]);
        assert_eq!((state, group.size()), ([7], 2));
    });
}
