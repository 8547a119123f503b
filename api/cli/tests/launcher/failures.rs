//! Who failed first, and what becomes of the others.

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Running, await_state, parent, python, shell};

/// Lets two ranks end in this order while the keeper is not looking. Returns the pids of all.
fn release_unseen(job: &Running, size: usize, order: [usize; 2]) -> Vec<Pid> {
    let pids = job.await_ready(size);
    let keeper = parent(pids[0]);
    kill_process(keeper, Signal::STOP).unwrap();
    await_state(keeper, "stopped");
    for rank in order {
        job.touch(&format!("go.{rank}"));
        await_state(pids[rank], "zombie");
    }
    kill_process(keeper, Signal::CONT).unwrap();
    pids
}

#[test]
fn the_first_failure_is_told_from_later_ones_and_from_stopped_ranks() {
    let script = "case $RANK in
        2) ready; await go.2; exit 7 ;;
        1) ready; await go.1; echo lost a peer >&2; exit 1 ;;
        0) ready; exec sleep 600 ;;
        3) trap '' TERM; ready; exec sleep 600 ;;
    esac";
    let mut job = shell("-n 4 --grace 4s", script).start();
    let pid = release_unseen(&job, 4, [2, 1])[2];
    let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
    job.expect_exit(7)
        .expect_stderr("[1] lost a peer")
        .expect_stderr(&format!("rank 2 ({host}, pid {pid}) failed first: it exited with code 7"))
        .expect_stderr("failed afterwards: rank 1 (exit code 1)")
        .expect_stderr("stopped by the launcher: rank 0 (SIGTERM)")
        .expect_stderr("stopped by the launcher: rank 3 (SIGKILL)");
}

#[test]
fn a_rank_that_finishes_early_ends_nothing() {
    let mut job = shell("-n 2 --grace 1ms", "[ $RANK = 0 ] || { sleep 0.5; echo done; }").start();
    assert_eq!(job.expect_exit(0).read("stdout"), "[1] done\n");
}

#[test]
fn a_crash_is_named() {
    let mut job = shell("-n 1", "ulimit -c 0; kill -SEGV $$").start();
    job.expect_exit(139).expect_stderr("failed first: it was killed by SIGSEGV\n");
}

#[test]
fn a_large_killed_rank_is_first_though_its_peers_are_reaped_sooner() {
    // The peers exit as soon as the victim begins to give back its memory.
    let script = "
if rank == 2:
    ballast = b'x' * (400 << 20)
    ready()
    time.sleep(600)
wait_for('ready.2')
statm = os.open(f\"/proc/{open('ready.2').read()}/statm\", os.O_RDONLY)
ready()
try:
    while not os.pread(statm, 99, 0).startswith(b'0 '): time.sleep(0.001)
finally: os._exit(1)";
    let mut job = python("-n 3", script).start();
    let victim = job.await_ready(3)[2];
    kill_process(victim, Signal::KILL).unwrap();
    job.expect_exit(137)
        .expect_stderr("ringfold: rank 2 (")
        .expect_stderr(&format!("pid {victim}) failed first: it was killed by SIGKILL"))
        .expect_stderr("out-of-memory killer");
}

/// Ends rank 1 and then rank 0, with the given commands.
fn fail_unseen(first: &str, second: &str, code: i32) {
    let script =
        format!("ready; await go.$RANK; if [ $RANK = 1 ]; then {first}; else {second}; fi");
    let mut job = shell("-n 2", &script).start();
    release_unseen(&job, 2, [1, 0]);
    job.expect_exit(code);
}

#[test]
fn failures_that_are_reaped_together_keep_their_order() {
    fail_unseen("exit 7", "exit 1", 7);
}

#[test]
fn a_signal_goes_before_an_exit_that_is_reaped_with_it() {
    fail_unseen("exit 1", "kill -TERM $$", 143);
}

#[test]
fn a_crash_well_after_the_first_failure_is_not_first() {
    // The launcher's SIGTERM shows that it has taken note of the first.
    let script = "[ $RANK = 0 ] && await ready.1 && exit 3
        ulimit -c 0; trap 'kill -ABRT $$' TERM; ready; await never";
    let mut job = shell("-n 2 --grace 30m", script).start();
    job.expect_exit(3).expect_stderr("afterwards: rank 1 (SIGABRT)");
}

#[test]
fn a_rank_is_not_blamed_for_a_killed_child_that_it_has_never_reaped() {
    let script = "
if rank == 1:
    wait_for('ready.0')
    sys.exit(7)
if (child := os.fork()) == 0: os.kill(os.getpid(), signal.SIGKILL)
os.waitid(os.P_PID, child, os.WEXITED | os.WNOWAIT)
ready()
time.sleep(600)";
    let mut job = python("-n 2 --grace 30m", script).start();
    job.expect_exit(7).expect_stderr("stopped by the launcher: rank 0 (SIGTERM)");
}
