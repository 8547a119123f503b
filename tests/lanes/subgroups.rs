//! Subgroups: their results, their cost and their failures.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use ringfold::{Call, ErrorKind, Group, Op, Request};
use ringfold_tests::{Job, assert_error, on_each_layout, on_each_transport, oracle};
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};

use crate::input;

fn exercise(group: &mut Group) {
    for count in [3, 100_003] {
        oracle::allreduce(group, &mut vec![0f32; count], Op::Avg);
        oracle::allreduce(group, &mut group.alloc::<i32>(count).unwrap(), Op::Sum);
        oracle::broadcast(group, &mut vec![0u16; count], group.size() - 1);
    }
}

fn count(folder: &str) -> usize {
    fs::read_dir(format!("/proc/self/{folder}")).unwrap().count()
}

/// Waits for the memory of the files that hold allocated buffers and extra rings: ours and the peers'.
fn await_arenas(are_so: impl Fn(u64) -> bool) {
    let paths = fs::read_dir("/proc/self/fd").unwrap().map(|entry| entry.unwrap().path());
    let is_arena = |target: PathBuf| target.to_string_lossy().contains("ringfold-buffers");
    let arenas = Vec::from_iter(paths.filter(|path| fs::read_link(path).is_ok_and(is_arena)));
    assert!(!arenas.is_empty());
    while !arenas.iter().all(|path| are_so(fs::metadata(path).unwrap().blocks())) {
        std::thread::sleep(Duration::from_millis(10));
    }
}

#[test]
fn a_split_orders_ranks_by_key_and_can_be_split_again() {
    for job in on_each_layout(6) {
        job.run(|rank| {
            let (mut group, me) = (rank.init(), rank.index);
            let part = group.split((me > 0).then_some(u64::from(me > 3)), -(me as i64)).unwrap();
            assert_eq!(part.is_some(), me > 0);
            if let Some(mut part) = part {
                let expected = [(2, 3), (1, 3), (0, 3), (1, 2), (0, 2)][me - 1];
                assert_eq!((part.rank(), part.size()), expected);
                exercise(&mut part);
                let mut smaller = part.split(Some(part.rank() as u64 % 2), 0).unwrap().unwrap();
                drop(part);
                exercise(&mut smaller);
            }
            exercise(&mut group);
        });
    }
}

#[test]
fn overlapping_subgroups_run_on_their_own_threads_and_only_members_make_them() {
    for job in on_each_layout(4) {
        job.run(|rank| {
            let mut group = rank.init();
            let lists: [&[usize]; 5] = [&[0, 1], &[3, 1, 0], &[0, 1], &[2], &[2, 3, 0, 1]];
            std::thread::scope(|scope| {
                for list in lists.into_iter().filter(|list| list.contains(&rank.index)) {
                    let mut part = group.subgroup(list).unwrap().unwrap();
                    assert_eq!(list[part.rank()], rank.index);
                    scope.spawn(move || (0..5).for_each(|_| exercise(&mut part)));
                }
                exercise(&mut group);
            });
        });
    }
}

#[test]
fn hundreds_of_subgroups_cost_no_threads_or_descriptors_and_finish_in_any_order() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        drop(group.start(Call::barrier()).unwrap().wait());
        let before = (count("task"), count("fd"));
        let mut parts: Vec<_> =
            (0..300).map(|_| group.subgroup(&[0, 1]).unwrap().unwrap()).collect();
        parts.iter_mut().for_each(|part| oracle::allreduce(part, &mut [0f32; 20_000], Op::Sum));
        let parts = &mut parts[..100];
        if rank.index == 0 {
            let start =
                |part: &mut Group| part.start(Call::allreduce(input(0, 50_000), Op::Sum)).unwrap();
            let requests: Vec<_> = parts.iter_mut().map(start).collect();
            requests
                .into_iter()
                .for_each(|it| oracle::assert_reduced(&it.wait().unwrap(), 0..2, Op::Sum));
        } else {
            parts
                .iter_mut()
                .rev()
                .for_each(|part| oracle::allreduce(part, &mut [0f32; 50_000], Op::Sum));
        }
        assert_eq!((count("task"), count("fd")), before);
        group.barrier().unwrap();
    });
}

#[test]
fn ranks_that_lend_all_their_rings_to_different_subgroups_finish_and_free_the_extra_ones() {
    const STALLED: usize = 100;
    Job::new(3).run(|rank| {
        let mut group = rank.init();
        let subgroup = |_| group.subgroup(&[0, 1, 2]).unwrap().unwrap();
        let mut parts: Vec<_> = (0..3 * STALLED).map(subgroup).collect();
        parts.rotate_left(rank.index * STALLED);
        let start = |part: &mut Group| {
            part.start(Call::allreduce(input(rank.index, 50_000), Op::Sum)).unwrap()
        };
        // No other rank has begun these, so the rings that they take stay taken.
        let mut requests: Vec<_> = parts[..STALLED].iter_mut().map(start).collect();
        await_arenas(|blocks| blocks > 0);
        oracle::allreduce(&mut group, &mut [0f32; 50_000], Op::Sum);
        requests.extend(parts[STALLED..].iter_mut().map(start));
        for request in requests {
            oracle::assert_reduced(&request.wait().unwrap(), 0..3, Op::Sum);
        }
        group.barrier().unwrap();
        drop(parts);
        await_arenas(|blocks| blocks == 0);
        group.barrier().unwrap();
    });
}

#[test]
fn a_rank_that_has_no_room_for_an_extra_ring_says_so_and_blames_no_other() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        let mut parts = Vec::from_iter((0..100).map(|_| group.subgroup(&[0, 1]).unwrap().unwrap()));
        if rank.index == 1 {
            let small = Rlimit { current: Some(1 << 20), ..getrlimit(Resource::Fsize) };
            setrlimit(Resource::Fsize, small).unwrap();
            let start =
                |part: &mut Group| part.start(Call::allreduce(input(1, 50_000), Op::Sum)).unwrap();
            let mut requests = Vec::from_iter(parts.iter_mut().map(start));
            let failed = loop {
                match requests.iter().position(Request::test) {
                    Some(index) => break requests.swap_remove(index),
                    None => std::thread::sleep(Duration::from_millis(10)),
                }
            };
            let outcome = failed.wait().map_err(|failure| failure.error);
            let error = assert_error(outcome, ErrorKind::System, &["another ring", "ulimit -f"]);
            assert_eq!(error.rank(), Some(1));
        }
        group.barrier().unwrap();
    });
}

#[test]
fn more_subgroups_come_and_go_than_there_are_channels_but_too_many_at_once_are_refused() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        for number in 0..6000 {
            let mut part = group.subgroup(&[1, 0]).unwrap().unwrap();
            if number % 3 == 0 {
                oracle::broadcast(&mut part, &mut vec![0u8; number], number % 2);
            }
        }
        group.barrier().unwrap();
        let mut parts = Vec::new();
        let refusal =
            (0..5000).try_for_each(|_| group.subgroup(&[0, 1]).map(|part| parts.push(part)));
        assert_error(refusal, ErrorKind::System, &["4096"]);
        assert!(parts.len() > 2000);
        exercise(&mut group);
    });
}

#[test]
fn a_loss_breaks_the_groups_that_held_the_member_and_no_other() {
    for job in on_each_transport(5) {
        job.victim(3).victim(4).run(|rank| {
            let mut group = rank.init();
            let lists: [&[usize]; 3] = [&[0, 1, 2], &[4, 0, 1, 2], &[0, 1, 2, 3]];
            let mut parts = lists.map(|list| group.subgroup(list).unwrap());
            parts.iter_mut().flatten().for_each(exercise);
            rank.meet("ready", 5);
            if rank.index > 2 {
                (0..3)
                    .filter(|_| rank.index == 3)
                    .for_each(|other| drop(rank.wait_for(&format!("first-{other}"))));
                rank.raise(Signal::KILL);
            }
            let [mut spared, mut first, mut second] = parts.map(Option::unwrap);
            let error = assert_error(
                first.barrier(),
                ErrorKind::PeerLost,
                &["subgroup [4, 0, 1, 2]", "crashed"],
            );
            assert_eq!(error.rank(), Some(0));
            assert_error(group.barrier(), ErrorKind::PeerLost, &[&rank.name_of(4)]);
            rank.post(&format!("first-{}", rank.index));
            assert_error(second.barrier(), ErrorKind::PeerLost, &[&rank.name_of(3)]);
            exercise(&mut spared);
            rank.meet("done", 3);
            group.recover().unwrap();
            assert_error(spared.barrier(), ErrorKind::Aborted, &["subgroup [0, 1, 2]"]);
            exercise(&mut group.subgroup(&[0, 1, 2]).unwrap().unwrap());
        });
    }
}

#[test]
fn calls_that_differ_in_a_subgroup_are_found_though_no_data_meets_and_break_only_it() {
    for job in on_each_transport(6) {
        job.run(|rank| {
            let mut group = rank.init();
            if let Some(mut part) = group.subgroup(&[0, 3]).unwrap() {
                // Each waits for the other to send.
                let outcome = part.broadcast(&mut [0u8; 4], 1 - part.rank());
                assert_error(
                    outcome,
                    ErrorKind::Mismatch,
                    &["subgroup [0, 3]", "root 0", "root 1"],
                );
            }
            exercise(&mut group);
        });
    }
}

#[test]
fn a_subgroup_that_is_dropped_or_aborted_fails_the_calls_of_the_others() {
    for job in on_each_transport(2) {
        job.run(|rank| {
            let mut group = rank.init();
            let [mut dropped, mut aborted] =
                [(); 2].map(|()| group.subgroup(&[0, 1]).unwrap().unwrap());
            if rank.index == 0 {
                drop(dropped);
                aborted.abort_handle().abort();
            } else {
                assert_error(dropped.barrier(), ErrorKind::PeerLost, &[&rank.name_of(0), "left"]);
            }
            assert_error(aborted.barrier(), ErrorKind::Aborted, &[&rank.name_of(0)]);
            exercise(&mut group);
        });
    }
}

#[test]
fn a_planned_change_ends_subgroups_and_their_calls_in_flight() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            let mut group = rank.init();
            let mut part = group.subgroup(&[0, 1, 2]).unwrap().unwrap();
            exercise(&mut part);
            let pending = (rank.index < 2)
                .then(|| part.start(Call::allreduce(input(0, 900_000), Op::Sum)).unwrap());
            let change = group.resize(2).unwrap();
            assert_error(part.barrier(), ErrorKind::Aborted, &["membership has changed"]);
            assert!(pending.is_none_or(|request| request.wait().is_err()));
            if !change.detached {
                exercise(&mut group);
                exercise(&mut group.subgroup(&[1, 0]).unwrap().unwrap());
            }
        });
    }
}

#[test]
fn a_wrong_list_and_membership_calls_on_a_subgroup_are_refused_and_break_nothing() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        assert_error(group.subgroup(&[0, 2]), ErrorKind::InvalidArgument, &["has 2", "0 to 1"]);
        assert_error(group.subgroup(&[1, 1]), ErrorKind::InvalidArgument, &["rank 1", "twice"]);
        assert!(group.subgroup(&[]).unwrap().is_none());
        let mut part = group.subgroup(&[0, 1]).unwrap().unwrap();
        for outcome in
            [part.update(), part.recover(), part.resize(1), part.sync_state(&mut 0, &mut [])]
        {
            assert_error(outcome, ErrorKind::InvalidArgument, &["whole group"]);
        }
        exercise(&mut part);
    });
}

#[test]
fn subgroups_that_fail_in_mid_call_give_their_rings_back() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        for _ in 0..80 {
            let mut part = group.subgroup(&[0, 1]).unwrap().unwrap();
            let outcome = part.allreduce(&mut vec![0f32; 100_000 + rank.index], Op::Sum);
            assert_error(outcome, ErrorKind::Mismatch, &["100001 f32"]);
            group.barrier().unwrap();
        }
        exercise(&mut group);
    });
}

#[test]
fn a_rank_that_waits_for_one_that_recovers_from_a_crash_is_told_of_a_loss() {
    Job::new(3).victim(2).run(|rank| {
        let mut group = rank.init();
        let mut part = group.subgroup(&[0, 1]).unwrap();
        rank.meet("ready", 3);
        match &mut part {
            None => rank.raise(Signal::KILL),
            Some(part) if rank.index == 1 => {
                drop(assert_error(part.barrier(), ErrorKind::PeerLost, &["recover"]))
            }
            Some(_) => drop(assert_error(group.barrier(), ErrorKind::PeerLost, &["crashed"])),
        }
        group.recover().unwrap();
        exercise(&mut group);
    });
}
