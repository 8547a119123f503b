//! Ranks that are killed, stopped or aborted.

use std::time::Duration;

use ringfold::{ErrorKind, Group, Op, Result};
use ringfold_tests::{Job, assert_error, on_each_transport, oracle};
use rustix::process::Signal;

/// Reduces until that fails, and checks every result before then.
fn reduce_until_failure(group: &mut Group, buffer: &mut [u32]) -> Result<()> {
    loop {
        oracle::fill(buffer, group.rank(), Op::Sum);
        group.allreduce(buffer, Op::Sum)?;
        oracle::assert_reduced(buffer, 0..group.size(), Op::Sum);
    }
}

#[test]
fn a_killed_rank_is_named_by_all_without_waiting_for_any_timer() {
    for (victim, count, allocated) in [(0, 2, false), (4, 500_000, false), (8, 500_000, true)] {
        for job in on_each_transport(9) {
            job.set("LIVENESS", "1h").victim(victim).run_with(
                |rank| {
                    let mut group = rank.init();
                    let (mut private, mut shared) = (vec![0; count], group.alloc(count).unwrap());
                    rank.meet("joined", 9);
                    rank.post("running");
                    let result = reduce_until_failure(
                        &mut group,
                        if allocated { &mut shared } else { &mut private },
                    );
                    let error = assert_error(
                        result,
                        ErrorKind::PeerLost,
                        &[&rank.name_of(victim), "crashed or was killed"],
                    );
                    assert_eq!(error.rank(), Some(victim));
                },
                |running| {
                    running.wait_for("running");
                    std::thread::sleep(Duration::from_millis(50));
                    running.signal(victim, Signal::KILL);
                },
            );
        }
    }
}

#[test]
fn a_stopped_rank_is_lost_after_the_liveness_time_and_evicted_when_it_wakes() {
    for job in on_each_transport(6) {
        job.set("LIVENESS", "2s").run_with(
            |rank| {
                let mut group = rank.init();
                rank.meet("joined", 6);
                if rank.index == 5 {
                    rank.raise(Signal::STOP);
                    assert_error(
                        reduce_until_failure(&mut group, &mut [0; 9]),
                        ErrorKind::Evicted,
                        &["gave it up"],
                    );
                } else {
                    let parts = [&rank.name_of(5), "silent for 2s"];
                    assert_eq!(
                        assert_error(
                            reduce_until_failure(&mut group, &mut [0; 9]),
                            ErrorKind::PeerLost,
                            &parts
                        )
                        .rank(),
                        Some(5)
                    );
                    rank.meet("told", 5);
                    rank.post("given up");
                }
            },
            |running| {
                running.wait_for("given up");
                running.signal(5, Signal::CONT);
            },
        );
    }
}

#[test]
fn a_rank_stopped_while_writing_to_our_buffer_cannot_touch_it_when_it_wakes() {
    const MARK: u32 = 0xfeed_beef;
    // A stop does not always land inside a reduction, so there are several.
    for _ in 0..3 {
        Job::new(2).set("LIVENESS", "2s").run_with(
            |rank| {
                let mut group = rank.init();
                let mut buffer = group.alloc::<u32>(16 << 20).unwrap();
                buffer[0] = 7;
                let error = (0..).find_map(|call| {
                    (call == 2).then(|| rank.post("running"));
                    group.allreduce(&mut buffer[1..], Op::Sum).err()
                });
                assert_eq!(
                    error.unwrap().kind(),
                    [ErrorKind::PeerLost, ErrorKind::Evicted][rank.index]
                );
                if rank.index == 0 {
                    buffer[1..].fill(MARK);
                    rank.post("reused");
                    rank.wait_for("woke");
                    assert!(buffer[0] == 7 && buffer[1..].iter().all(|&value| value == MARK));
                }
                rank.post("woke");
            },
            |running| {
                running.wait_for("running");
                running.signal(1, Signal::STOP);
                running.wait_for("reused");
                running.signal(1, Signal::CONT);
            },
        );
    }
}

#[test]
fn a_job_that_is_suspended_as_a_whole_carries_on() {
    Job::new(3).set("LIVENESS", "2s").run_with(
        |rank| {
            let mut group = rank.init();
            rank.meet("joined", 3);
            rank.post("running");
            rank.wait_for("resumed");
            std::thread::sleep(Duration::from_millis(600));
            oracle::allreduce(&mut group, &mut [0u8; 9], Op::Sum);
        },
        |running| {
            running.wait_for("running");
            (0..3).for_each(|rank| running.signal(rank, Signal::STOP));
            std::thread::sleep(Duration::from_secs(3));
            (0..3).for_each(|rank| running.signal(rank, Signal::CONT));
            running.post("resumed");
        },
    );
}

#[test]
fn an_abort_ends_a_blocked_call_with_no_help_and_then_everyone_elses() {
    for job in on_each_transport(3) {
        job.set("LIVENESS", "1h").run_with(
            |rank| {
                let mut group = rank.init();
                let mut buffer = group.alloc::<f32>(1 << 20).unwrap();
                rank.meet("joined", 3);
                if rank.index == 0 {
                    let handle = group.abort_handle();
                    std::thread::spawn(move || {
                        std::thread::sleep(Duration::from_millis(300));
                        handle.abort();
                    });
                } else {
                    rank.raise(Signal::STOP);
                }
                let error = assert_error(
                    group.allreduce(&mut buffer, Op::Sum),
                    ErrorKind::Aborted,
                    &[&rank.name_of(0)],
                );
                assert_eq!(error.rank(), Some(0));
            },
            |running| {
                running.wait_for_exit(0);
                (1..3).for_each(|rank| running.resume(rank));
            },
        );
    }
}

#[test]
fn a_process_can_exit_while_one_of_its_threads_is_in_a_call() {
    for job in on_each_transport(3) {
        job.run_with(
            |rank| {
                let mut group = rank.init();
                if rank.index == 0 {
                    std::thread::spawn(move || group.allreduce(&mut vec![0u8; 1 << 24], Op::Sum));
                    return std::thread::sleep(Duration::from_millis(200));
                }
                rank.wait_for("gone");
                assert_error(
                    group.allreduce(&mut vec![0u8; 1 << 24], Op::Sum),
                    ErrorKind::PeerLost,
                    &[&rank.name_of(0), "exited"],
                );
            },
            |running| {
                running.wait_for_exit(0);
                running.post("gone");
            },
        );
    }
}
