//! Changes that nobody asked for.

use std::time::Duration;

use ringfold::{ErrorKind, Group, Op};
use ringfold_tests::{Job, Rank, assert_error, oracle};
use rustix::process::Signal;

use crate::{flags, on_each_layout, roll_call, update_until};

/// Sends this process a signal in the middle of one of the next calls.
fn soon(signal: Signal) {
    std::thread::spawn(move || {
        std::thread::sleep(Duration::from_millis(30));
        rustix::process::kill_process(rustix::process::getpid(), signal).unwrap();
    });
}

/// Reduces until a call fails. Each that succeeds must be right.
fn reduce_until_failure(group: &mut Group, buffer: &mut [i32]) -> ringfold::Error {
    loop {
        oracle::fill(buffer, group.rank(), Op::Sum);
        match group.allreduce(buffer, Op::Sum) {
            Ok(()) => oracle::assert_reduced(buffer, 0..group.size(), Op::Sum),
            Err(error) => return error,
        }
    }
}

/// A second loss may come to light only after the first recovery.
fn recover_until(rank: &Rank, group: &mut Group, members: &[usize]) {
    loop {
        assert_eq!(flags(group.recover().unwrap()), (true, false));
        if group.size() == members.len() {
            return assert_eq!(roll_call(rank, group), members);
        }
        reduce_until_failure(group, &mut [0]);
    }
}

#[test]
fn survivors_of_any_deaths_in_mid_call_get_one_view() {
    for victims in [&[0][..], &[3], &[1, 2], &[0, 1, 3]] {
        for job in on_each_layout(4, 0) {
            victims.iter().fold(job, |job, &victim| job.victim(victim)).run(|rank| {
                let mut group = rank.init();
                rank.meet("formed", 4);
                if victims.contains(&rank.index) {
                    soon(Signal::KILL);
                }
                let error = reduce_until_failure(&mut group, &mut vec![0; 1 << 20]);
                assert_eq!(error.kind(), ErrorKind::PeerLost);
                if victims.contains(&rank.index) {
                    rank.raise(Signal::KILL);
                }
                let survivors: Vec<_> = (0..4).filter(|index| !victims.contains(index)).collect();
                recover_until(&rank, &mut group, &survivors);
            });
        }
    }
}

#[test]
fn a_death_during_a_recovery_or_a_resize_ends_in_one_view() {
    for job in on_each_layout(4, 0) {
        job.clone().victim(0).victim(3).run(|rank| {
            let mut group = rank.init();
            rank.meet("formed", 4);
            match rank.index {
                3 => rank.raise(Signal::KILL),
                // The others hold the recovery up until it has died in it.
                0 => soon(Signal::KILL),
                _ => std::thread::sleep(Duration::from_millis(100)),
            }
            reduce_until_failure(&mut group, &mut [0]);
            recover_until(&rank, &mut group, &[1, 2]);
        });
        job.victim(1).run(|rank| {
            let mut group = rank.init();
            rank.meet("formed", 4);
            if rank.index == 1 {
                soon(Signal::KILL);
            }
            assert_eq!(group.resize(5).unwrap_err().kind(), ErrorKind::PeerLost);
            recover_until(&rank, &mut group, &[0, 2, 3]);
        });
    }
}

#[test]
fn recover_mends_a_mismatch_an_abort_a_refusal_and_a_whole_group_again_and_again() {
    for job in on_each_layout(3, 0) {
        job.run(|rank| {
            let mut group = rank.init();
            rank.meet("formed", 3);
            let (abort, mut buffer) = (group.abort_handle(), vec![0i32; 1 << 19]);
            for round in 0..24 {
                let is_culprit = rank.index == round % 3;
                match (round % 4, is_culprit) {
                    (0, true) => _ = group.allreduce(&mut buffer[1..], Op::Sum).unwrap_err(),
                    (1, true) => abort.abort(),
                    (2, true) => _ = group.broadcast(&mut buffer, 9).unwrap_err(),
                    (_, true) => {}
                    _ => _ = group.allreduce(&mut buffer, Op::Sum).unwrap_err(),
                }
                assert_eq!(group.recover().unwrap().epoch, round as u64 + 2);
                assert_eq!(roll_call(&rank, &mut group), [0, 1, 2]);
                rank.meet(&format!("round-{round}"), 3);
            }
        });
    }
}

#[test]
fn a_slow_rank_is_waited_for_and_named_and_never_evicted() {
    Job::new(3).set("TIMEOUT", "3s").set("LIVENESS", "2s").run(|rank| {
        rank.meet("started", 3);
        let mut group = rank.init();
        if rank.index == 1 {
            rank.wait_for("gave-up-0");
            rank.wait_for("gave-up-2");
        } else {
            assert_error(group.barrier(), ErrorKind::Timeout, &[&rank.name_of(1)]);
            let error = assert_error(group.recover(), ErrorKind::Timeout, &["did not call it"]);
            assert_eq!(error.rank(), Some(1));
            rank.post(&format!("gave-up-{}", rank.index));
        }
        recover_until(&rank, &mut group, &[0, 1, 2]);
    });
}

#[test]
fn a_stopped_rank_that_wakes_in_mid_call_is_evicted_and_harms_nobody() {
    for allocated in [false, true] {
        Job::new(3).coordinated().set("LIVENESS", "2s").run_with(
            |rank| {
                let mut group = rank.init();
                let (mut private, mut shared) = (vec![0; 4 << 20], group.alloc(4 << 20).unwrap());
                let buffer = if allocated { &mut shared[..] } else { &mut private[..] };
                rank.meet("formed", 3);
                if rank.index == 0 {
                    soon(Signal::STOP);
                }
                let error = reduce_until_failure(&mut group, buffer);
                if rank.index == 0 {
                    assert_eq!(error.kind(), ErrorKind::Evicted, "{error}");
                    assert_error(group.recover(), ErrorKind::Evicted, &["this one"]);
                    return rank.post("woke");
                }
                recover_until(&rank, &mut group, &[1, 2]);
                rank.post("recovered");
                let mut is_over = [false];
                while is_over == [false] {
                    oracle::allreduce(&mut group, buffer, Op::Sum);
                    is_over = [rank.sees("woke")];
                    group.allreduce(&mut is_over, Op::And).unwrap();
                }
            },
            |running| {
                running.wait_for("recovered");
                running.resume(0);
            },
        );
    }
}

#[test]
fn an_evicted_rank_that_does_not_know_it_yet_cannot_resize_the_group() {
    Job::new(3).coordinated().set("LIVENESS", "2s").run_with(
        |rank| {
            let mut group = rank.init();
            rank.meet("formed", 3);
            if rank.index == 2 {
                rank.raise(Signal::STOP);
                // It fails only if the clerk has been quicker to wake.
                _ = group.propose(1);
                assert_error(group.recover(), ErrorKind::Evicted, &[]);
                return rank.post("woke");
            }
            reduce_until_failure(&mut group, &mut [0]);
            recover_until(&rank, &mut group, &[0, 1]);
            rank.meet("counted", 2);
            rank.post("recovered");
            rank.wait_for("woke");
            // Whatever the store has taken from that rank is heard before the next view.
            recover_until(&rank, &mut group, &[0, 1]);
            assert_eq!(flags(group.update().unwrap()), (false, false));
        },
        |running| {
            running.wait_for("recovered");
            running.resume(2);
        },
    );
}

#[test]
fn below_its_minimum_a_group_waits_and_regrows() {
    for job in on_each_layout(3, 2) {
        job.set("MIN_SIZE", 2).victim(0).victim(2).run(|rank| {
            if rank.index > 2 {
                rank.wait_for(if rank.index == 3 { "waiting" } else { "regrown" });
            }
            let mut group = rank.init();
            if rank.index < 3 {
                rank.meet("formed", 3);
                if rank.index != 1 {
                    rank.raise(Signal::KILL);
                }
                reduce_until_failure(&mut group, &mut [0]);
                rank.post("waiting");
                assert_eq!(flags(group.recover().unwrap()), (true, false));
            }
            if rank.index < 4 {
                assert_eq!(roll_call(&rank, &mut group), [1, 3]);
                rank.post("regrown");
            }
            update_until(&mut group, 3);
            assert_eq!(roll_call(&rank, &mut group), [1, 3, 4]);
        });
    }
}

#[test]
fn a_group_that_stays_below_its_minimum_says_so() {
    Job::new(2).coordinated().set("MIN_SIZE", 2).set("TIMEOUT", "3s").victim(0).run(|rank| {
        rank.meet("started", 2);
        let mut group = rank.init();
        rank.meet("formed", 2);
        if rank.index == 0 {
            rank.raise(Signal::KILL);
        }
        reduce_until_failure(&mut group, &mut [0]);
        assert_error(group.recover(), ErrorKind::Timeout, &["has 1 of the 2 members"]);
    });
}

#[test]
fn an_abort_ends_a_recovery() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        rank.meet("formed", 2);
        if rank.index == 1 {
            let abort = group.abort_handle();
            std::thread::scope(|scope| {
                let recovery = scope.spawn(|| group.recover());
                // A recovery that starts late mends the aborts that came before it.
                while !recovery.is_finished() {
                    std::thread::sleep(Duration::from_millis(200));
                    abort.abort();
                }
                assert_error(recovery.join().unwrap(), ErrorKind::Aborted, &["aborted"]);
            });
        }
        rank.meet("aborted", 2);
        recover_until(&rank, &mut group, &[0, 1]);
    });
}
