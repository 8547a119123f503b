//! However a job ends, none of its processes is left.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Launcher, Running, eventually, parent, python};

/// Each rank leaves a plain child, and two in other sessions that only SIGKILL ends: a daemon, and
/// the daemon's child.
fn family(grace: &str) -> Launcher {
    let script = "
if os.fork() == 0: os.execvp('sleep', ['sleep', '600'])
if os.fork() == 0:
    for name in 'INT', 'TERM', 'HUP': signal.signal(signal.Signals['SIG' + name], signal.SIG_IGN)
    os.setsid()
    if os.fork() != 0: os._exit(0)
    if os.fork() == 0:
        os.setsid()
        open(f'daemon.{rank}', 'w').close()
    time.sleep(600)
wait_for(f'daemon.{rank}')
ready()
wait_for('go')";
    python(&format!("-n 2 --grace {grace}"), script)
}

fn start(launcher: Launcher) -> (Running, Vec<Pid>) {
    let job = launcher.start();
    let pids = job.await_ready(2);
    eventually("the whole family", || (job.processes().len() >= 2 + 2 * 4).then_some(()));
    (job, pids)
}

#[test]
fn after_a_normal_end() {
    let (mut job, _) = start(family("300ms"));
    job.touch("go");
    assert!(job.expect_exit(0).processes().is_empty());
}

#[test]
fn after_a_failure() {
    let (mut job, pids) = start(family("300ms"));
    kill_process(pids[1], Signal::KILL).unwrap();
    assert!(job.expect_exit(137).processes().is_empty());
}

#[test]
fn after_an_interrupt_or_sigterm() {
    for signal in [Signal::INT, Signal::TERM] {
        let (mut job, _) = start(family("300ms"));
        job.signal(signal);
        assert!(job.expect_exit(128 + signal.as_raw()).processes().is_empty());
    }
}

#[test]
fn after_sigkill_to_the_launcher_or_its_group() {
    for kill in [Running::signal, Running::signal_group] {
        let (job, _) = start(family("30m"));
        kill(&job, Signal::KILL);
        job.await_no_processes();
    }
}

#[test]
fn after_sigkill_to_the_keeper_but_a_child_from_before_the_job_is_spared() {
    let setup = "env -u SCRATCH sleep 600 & echo $! > bystander";
    let (mut job, pids) = start(family("30m").after(setup));
    let bystander = Pid::from_raw(job.read("bystander").trim().parse().unwrap()).unwrap();
    kill_process(parent(pids[0]), Signal::KILL).unwrap();
    assert!(job.expect_exit(1).expect_stderr("was killed by SIGKILL").processes().is_empty());
    assert!(!fs::read(format!("/proc/{bystander}/cmdline")).unwrap().is_empty());
    kill_process(bystander, Signal::KILL).unwrap();
}

#[test]
fn ranks_die_even_when_launcher_and_keeper_are_killed_together() {
    let job = python("-n 2", "ready(); time.sleep(600)").start();
    let keeper = parent(job.await_ready(2)[0]);
    job.signal(Signal::STOP);
    kill_process(keeper, Signal::KILL).unwrap();
    job.signal(Signal::KILL);
    job.await_no_processes();
}

#[test]
fn leftovers_are_asked_to_end_before_the_grace_is_over() {
    let script =
        "import subprocess; subprocess.Popen(['sleep', '600'], start_new_session=rank == 0)";
    assert!(python("-n 2 --grace 30m", script).start().expect_exit(0).processes().is_empty());
}
