//! One launcher.

use rustix::process::{Pid, Signal, kill_process};

use super::elastic;
use crate::harness::{await_gone, eventually, run, shell, status_field};

#[test]
fn a_job_grows_from_one_and_shrinks_again_with_no_flag() {
    let mut job = elastic("-n 1", "").start();
    let first = job.await_size(1)[0];
    for (before, size) in [2, 4, 4, 1, 3].into_iter().enumerate() {
        job.ask(size);
        assert_eq!(job.await_size(size)[0], first);
        // Until then another worker could take the next in the same step, and only one would count.
        job.await_stdout("an order has been passed on", before + 1);
    }
    job.finish().expect_no_stderr("ringfold:");
    assert_eq!((job.started(), job.read("stdout").matches("detached").count()), (6, 3));
}

#[test]
fn a_newcomer_that_exits_or_cannot_start_fails_the_resize_and_not_the_job() {
    let script = format!("#!/bin/sh\n[ -e sick ] && exit 9\n{}", super::worker::command());
    let write = r#"printf %s "$SCRIPT" > worker; chmod +x worker"#;
    let launcher = run("-n 2", &["./worker"]).after(write);
    let mut job = launcher.start_with(|it| it.env("SCRIPT", script));
    job.await_size(2);
    job.touch("sick");
    job.ask(3);
    job.await_stdout("exited with code 9 before it had joined", 2);
    job.remove("sick");
    job.ask(3);
    job.await_size(3);
    job.remove("worker");
    job.ask(4);
    job.await_stdout("cannot start \"./worker\"", 3);
    job.await_size(3);
    job.finish();
}

#[test]
fn a_size_past_the_slots_fails_the_resize() {
    let mut job = elastic("-n 2 --slots 3", "").start();
    job.ask(4);
    job.await_stdout("have slots for 3 workers, not 4", 2);
    assert_eq!(job.finish().started(), 2);
}

#[test]
fn waiting_newcomers_are_stopped_when_unwanted_and_when_the_job_ends() {
    let mut job =
        elastic("-n 1", r#"[ -z "$RINGFOLD_JOIN" ] || echo "I have no rank$RANK""#).start();
    job.await_size(1);
    job.hold();
    for (round, is_withdrawn) in [(1, true), (2, false)] {
        job.operate("resize 3 --no-wait").expect_exit(0);
        job.await_stdout("[new] I have no rank\n", 2 * round);
        if is_withdrawn {
            job.operate("resize 1").expect_exit(0);
            let newcomers = job.read("started");
            newcomers
                .lines()
                .skip(1)
                .for_each(|pid| await_gone(Pid::from_raw(pid.parse().unwrap()).unwrap()));
        }
    }
    assert_eq!(job.finish().started(), 5);
}

#[test]
fn without_a_minimum_the_loss_of_a_founder_or_of_a_newcomer_ends_the_job() {
    for rank in [0, 2] {
        let mut job = elastic("-n 2", "").start();
        job.ask(3);
        let victim = job.await_size(3)[rank];
        kill_process(victim, Signal::KILL).unwrap();
        job.expect_exit(137).expect_stderr(&format!("pid {victim}) failed first"));
        job.expect_stderr(&format!("ringfold: rank {rank} (")).await_no_processes();
    }
}

#[test]
fn when_rank_0_is_lost_labels_follow_ranks_while_slots_and_cores_stay() {
    let mut job = elastic("-n 2 --min 1 --max 2 --max-restarts 1", "").start();
    let before = job.await_size(2);
    let cpus = |pid| status_field(pid, "Cpus_allowed_list").unwrap();
    let shares = [cpus(before[0]), cpus(before[1])];
    kill_process(before[0], Signal::KILL).unwrap();
    await_gone(before[0]);
    let after =
        eventually("a replacement", || Some(job.await_size(2)).filter(|it| it[0] == before[1]));
    assert_eq!([cpus(after[1]), cpus(after[0])], shares);
    for (rank, slot) in [(0, 1), (1, 0)] {
        let (label, rest) =
            (format!("[{rank}] "), format!("rank {rank} of 2, slot {slot}, pid {}.", after[rank]));
        let is_shown =
            || job.read("stdout").lines().any(|it| it.starts_with(&label) && it.ends_with(&rest));
        eventually(&rest, || is_shown().then_some(()));
    }
    // The restarts are used up.
    kill_process(after[0], Signal::KILL).unwrap();
    assert_eq!(job.await_size(1), [after[1]]);
    job.finish().expect_stderr(&format!("pid {}) is lost: it was killed by SIGKILL", before[0]));
    assert_eq!(job.started(), 3);
}

#[test]
fn a_stopped_worker_is_evicted_killed_and_replaced_even_below_the_minimum() {
    let mut job =
        elastic("-n 3 --min 3 --max 3 --max-restarts 1 -x RINGFOLD_LIVENESS=3s", "").start();
    let victim = job.await_size(3)[1];
    kill_process(victim, Signal::STOP).unwrap();
    await_gone(victim);
    assert!(!job.await_size(3).contains(&victim));
    assert_eq!(job.finish().expect_stderr("was evicted").started(), 4);
}

#[test]
fn below_the_minimum_a_job_waits_until_it_is_told_to_regrow() {
    let mut job = elastic("-n 2 --min 2", "").start();
    let before = job.await_size(2);
    kill_process(before[1], Signal::KILL).unwrap();
    eventually("the loss", || (job.status()["size"] == 1).then_some(()));
    job.operate("resize 2").expect_exit(0);
    assert_eq!(job.await_size(2)[0], before[0]);
    job.finish();
}

#[test]
fn a_job_that_loses_every_worker_fails_whatever_restarts_are_left() {
    let mut job = elastic("-n 2 --min 1 --max-restarts 9", "").start();
    let pids = job.await_size(2);
    for signal in [Signal::STOP, Signal::KILL] {
        pids.iter().for_each(|&pid| kill_process(pid, signal).unwrap());
    }
    job.expect_exit(137).expect_stderr("failed first").await_no_processes();
}

#[test]
fn a_founder_that_fails_before_the_group_has_formed_ends_the_job() {
    let mut job = elastic("-n 2 --min 1", "[ $RANK = 0 ] || exit 7").start();
    job.expect_exit(7).await_no_processes();
}

#[test]
fn sigterm_is_passed_on_at_once_when_there_can_be_no_other_host() {
    let mut job = elastic("-n 2 --min 1 --grace 30m", "").start();
    job.await_size(2);
    job.signal(Signal::TERM);
    job.expect_exit(143).await_no_processes();
}

#[test]
fn ranges_that_make_no_job_are_refused() {
    for (options, advice) in [
        ("-n 2 --min 3", "start with 2 ranks, but --min is 3"),
        ("-n 3 --max 2", "start with 3 ranks, but --max is 2"),
        ("-n 2 --min 3 --max 2", "--max is only 2"),
        ("-n 2 --min 0", "1 to 4096"),
        ("-n 2 --slots 1", "--slots is only 1"),
        ("-n 2 --max-restarts 1", "--min"),
        ("--hosts localhost:2 --min 3", "--min is 3"),
    ] {
        shell(options, "true").start().expect_exit(2).expect_stderr(advice);
    }
}
