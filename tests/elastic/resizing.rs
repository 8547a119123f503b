//! Changes that were asked for.

use ringfold::{ErrorKind, Op, Transport};
use ringfold_tests::{Job, assert_error, oracle};

use crate::{flags, grown_to, on_each_layout, roll_call, update_until};

#[test]
fn a_group_of_one_grows_and_shrinks_and_survivors_keep_their_order() {
    for job in on_each_layout(1, 4) {
        job.run(|rank| {
            // Each step: the size, and the processes that then make up the group.
            let steps = [&[0][..], &[0, 1], &[0, 1, 2], &[0, 1], &[0, 1, 3], &[0, 1, 3, 4], &[0]];
            let first = steps.iter().position(|step| step.contains(&rank.index)).unwrap();
            if first > 0 {
                rank.wait_for(&format!("step-{}", first - 1));
            }
            let mut group = rank.init();
            for (number, members) in steps.into_iter().enumerate().skip(first) {
                if number > first {
                    let change = group.resize(members.len()).unwrap();
                    assert_eq!(flags(change), (true, !members.contains(&rank.index)));
                    assert_eq!(change.epoch, number as u64 + 1);
                }
                if group.is_detached() {
                    assert_error(group.barrier(), ErrorKind::Detached, &["detached", "epoch"]);
                    assert_error(group.recover(), ErrorKind::Detached, &["detached"]);
                    assert_error(group.propose(2), ErrorKind::Detached, &["detached"]);
                    return;
                }
                assert_eq!((group.epoch(), group.local_size()), (number as u64 + 1, members.len()));
                assert_eq!(roll_call(&rank, &mut group), members);
                rank.post(&format!("step-{number}"));
            }
        });
    }
}

#[test]
fn ranks_learn_that_they_are_detached_though_rank_0_ends_the_store_at_once() {
    for _ in 0..5 {
        Job::new(6).run(|rank| {
            assert_eq!(flags(rank.init().resize(1).unwrap()), (true, rank.index > 0));
        });
    }
}

#[test]
fn ranks_learn_that_they_are_detached_though_rank_0_exits_without_finalizing() {
    for _ in 0..3 {
        Job::new(16).run(|rank| {
            let mut group = std::mem::ManuallyDrop::new(rank.init());
            assert_eq!(flags(group.resize(1).unwrap()), (true, rank.index > 0));
        });
    }
}

#[test]
fn newcomers_share_memory_with_the_members_and_with_each_other() {
    Job::new(2).newcomers(3).run(|rank| {
        let mut group = grown_to(&rank, 5);
        let others = (0..5).filter(|&peer| peer != group.rank());
        others.for_each(|peer| assert_eq!(group.transport(peer), Some(Transport::Shm)));
        assert_eq!(roll_call(&rank, &mut group)[..2], [0, 1]);
    });
}

#[test]
fn training_goes_on_while_a_proposed_newcomer_is_slow_to_start() {
    for job in on_each_layout(2, 1) {
        job.run(|rank| {
            if rank.index == 2 {
                rank.wait_for("trained");
            }
            let mut group = rank.init();
            if rank.index == 1 {
                group.propose(3).unwrap();
            }
            for _ in 0..if rank.index < 2 { 500 } else { 0 } {
                oracle::allreduce(&mut group, &mut [0f32; 100], Op::Sum);
                assert_eq!(flags(group.update().unwrap()), (false, false));
            }
            rank.post("trained");
            update_until(&mut group, 3);
            assert_eq!(roll_call(&rank, &mut group), [0, 1, 2]);
            if rank.index == 2 {
                group.propose(1).unwrap();
            }
            update_until(&mut group, 1);
            assert_eq!(group.is_detached(), rank.index > 0);
        });
    }
}

#[test]
fn the_present_size_changes_nothing_but_withdraws_a_proposal() {
    Job::new(3).run(|rank| {
        let mut group = rank.init();
        for round in 0..300 {
            if rank.index == round % 3 {
                group.propose(2).unwrap();
            }
            assert_eq!(flags(group.resize(3).unwrap()), (false, false));
            assert_eq!(flags(group.update().unwrap()), (false, false));
        }
        assert_eq!((group.epoch(), roll_call(&rank, &mut group)), (1, vec![0, 1, 2]));
    });
}

#[test]
fn a_resize_does_not_withdraw_a_proposal_that_follows_it() {
    Job::new(6).run(|rank| {
        let mut group = rank.init();
        while group.size() > 1 && !group.is_detached() {
            let size = group.size();
            group.resize(size).unwrap();
            if rank.index == size - 1 {
                group.propose(size - 1).unwrap();
            }
            update_until(&mut group, size - 1);
        }
        assert_eq!(group.is_detached(), rank.index > 0);
    });
}

#[test]
fn a_proposal_overrules_those_of_earlier_steps() {
    Job::new(6).run(|rank| {
        let mut group = rank.init();
        while group.size() > 1 && !group.is_detached() {
            if rank.index == 1 {
                group.propose(7).unwrap();
            }
            assert_eq!(flags(group.update().unwrap()), (false, false));
            let size = group.size() - 1;
            if rank.index == 0 {
                group.propose(size).unwrap();
            }
            assert_eq!(flags(group.update().unwrap()), (true, rank.index == size));
        }
    });
}

#[test]
fn sizes_that_differ_or_are_out_of_range_are_refused_and_the_group_works_on() {
    Job::new(3).set("MIN_SIZE", 2).set("MAX_SIZE", 5).run(|rank| {
        let mut group = rank.init();
        for size in [0, 1, 6, usize::MAX] {
            assert_error(group.propose(size), ErrorKind::InvalidArgument, &["range of 2 to 5"]);
            assert_error(group.resize(size), ErrorKind::InvalidArgument, &["range of 2 to 5"]);
        }
        let size = if rank.index == 1 { 4 } else { 2 };
        assert_error(group.resize(size), ErrorKind::Mismatch, &["different sizes", "rank 1 for 4"]);
        assert_eq!((group.epoch(), roll_call(&rank, &mut group)), (1, vec![0, 1, 2]));
    });
}

#[test]
fn a_resize_whose_newcomer_never_starts_fails_with_a_reason_and_the_group_works_on() {
    Job::new(2).set("TIMEOUT", "4s").run(|rank| {
        rank.meet("started", 2);
        let mut group = rank.init();
        assert_error(group.resize(3), ErrorKind::ResizeFailed, &["0 of 1 newcomers", "4s"]);
        assert_eq!((group.epoch(), roll_call(&rank, &mut group)), (1, vec![0, 1]));
    });
}

#[test]
fn a_newcomer_that_is_not_wanted_or_has_other_settings_is_told_why() {
    let job = Job::new(2).newcomers(2).set_on(2, "TIMEOUT", "3s").set_on(3, "REPRODUCIBLE", 1);
    job.run(|rank| {
        if rank.index < 2 {
            let mut group = rank.init();
            rank.post("formed");
            rank.meet("told", 4);
            return assert_eq!(flags(group.update().unwrap()), (false, false));
        }
        rank.wait_for("formed");
        match rank.index {
            2 => assert_error(ringfold::init(), ErrorKind::Timeout, &["wants no more members"]),
            _ => assert_error(ringfold::init(), ErrorKind::Mismatch, &["RINGFOLD_REPRODUCIBLE"]),
        };
        rank.meet("told", 4);
    });
}

#[test]
fn a_change_keeps_the_links_that_it_does_not_touch_and_discards_the_tree() {
    Job::new(3).set("TRANSPORT", "tcp").set("LOG", "info").run_with(
        |rank| {
            let mut group = rank.init();
            roll_call(&rank, &mut group);
            group.set_tree(&[2, 2, 2]).unwrap();
            if !group.resize(2).unwrap().detached {
                assert_eq!(roll_call(&rank, &mut group), [0, 1]);
            }
        },
        |running| {
            running.wait_for_exit(0);
            assert_eq!(running.log(0).matches("rank 0 to rank 1 over tcp").count(), 1);
        },
    );
}

#[test]
fn without_its_coordinator_a_group_computes_on_and_changes_fail_clearly() {
    Job::new(2).coordinated().set("LIVENESS", "2s").run_with(
        |rank| {
            let mut group = rank.init();
            rank.post(&format!("formed-{}", rank.index));
            rank.wait_for("stopped");
            let parts = ["without the coordinator at unix:"];
            assert_error(group.resize(1), ErrorKind::CoordinatorLost, &parts);
            while group.propose(1).is_ok() {}
            assert_error(group.propose(1), ErrorKind::CoordinatorLost, &parts);
            assert_eq!(flags(group.update().unwrap()), (false, false));
            assert_eq!(roll_call(&rank, &mut group), [0, 1]);
            assert_error(group.recover(), ErrorKind::CoordinatorLost, &parts);
        },
        |running| {
            (0..2).for_each(|rank| drop(running.wait_for(&format!("formed-{rank}"))));
            running.stop_coordinator();
            running.post("stopped");
        },
    );
}

#[test]
fn a_process_with_no_launcher_stays_alone_and_can_recover() {
    let mut group = ringfold::init_with(&ringfold::Options::new().size(1)).unwrap();
    assert_error(group.resize(2), ErrorKind::InvalidArgument, &["alone"]);
    assert_eq!(flags(group.resize(1).unwrap()), (false, false));
    assert_eq!(flags(group.update().unwrap()), (false, false));
    group.abort_handle().abort();
    assert_error(group.barrier(), ErrorKind::Aborted, &["aborted"]);
    assert_eq!(group.recover().unwrap().epoch, 2);
    group.barrier().unwrap();
}
