//! The launcher as the foreground job of a real pseudo-terminal.

use std::io::Write;
use std::process::Stdio;

use rustix::process::{Signal, kill_process};

use crate::harness::{Launcher, Running, await_state, parent, python};
use crate::signals::PRINT_SIGNALS;

/// Plays terminal and shell. Its standard input is the keyboard, and its output the screen.
const TERMINAL: &str = "import os, pty, signal, sys, threading
pid, master = pty.fork()
if pid == 0:
    if (job := os.fork()) == 0:
        os.setpgid(0, 0)
        signal.signal(signal.SIGTTOU, signal.SIG_IGN)
        os.tcsetpgrp(0, os.getpid())
        signal.signal(signal.SIGTTOU, signal.SIG_DFL)
        os.execv(sys.argv[1], sys.argv[1:])
    os._exit(os.waitstatus_to_exitcode(os.waitpid(job, 0)[1]))

def keyboard():
    while keys := os.read(0, 99): os.write(master, keys)
threading.Thread(target=keyboard, daemon=True).start()
try:
    while screen := os.read(master, 4096): os.write(1, screen)
except OSError: pass
os._exit(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))";

fn on_terminal(launcher: Launcher) -> Running {
    launcher.under(&["python3", "-c", TERMINAL]).start_with(|it| it.stdin(Stdio::piped()))
}

fn press(job: &Running, keys: &str) {
    job.child.stdin.as_ref().unwrap().write_all(keys.as_bytes()).unwrap();
}

#[test]
fn ctrl_c_reaches_each_rank_once_and_a_second_one_kills() {
    let mut job = on_terminal(python("-n 2 --grace 30m", PRINT_SIGNALS));
    let launcher = parent(parent(job.await_ready(2)[0]));
    press(&job, "\x03");
    job.await_stdout("] SIGINT", 2);
    // A duplicate would arrive before this does.
    kill_process(launcher, Signal::USR1).unwrap();
    job.await_stdout("] SIGUSR1", 2);
    press(&job, "\x03");
    assert_eq!(job.expect_exit(130).read("stdout").matches("] SIGINT").count(), 2);
    assert!(job.processes().is_empty());
}

#[test]
fn ctrl_z_suspends_the_ranks_until_the_launcher_is_continued() {
    let mut job = on_terminal(python("-n 2", "ready(); wait_for('go')"));
    let pids = job.await_ready(2);
    let launcher = parent(parent(pids[0]));
    press(&job, "\x1a");
    [launcher, pids[0], pids[1]].into_iter().for_each(|pid| await_state(pid, "stopped"));
    job.touch("go");
    kill_process(launcher, Signal::CONT).unwrap();
    job.expect_exit(0);
}

#[test]
fn pdb_works_in_rank_zero() {
    let script = "import pdb
assert sys.stdin.isatty() == (rank == 0)
if rank == 0: pdb.set_trace()
pass";
    for options in ["-n 2", "-n 2 --no-label"] {
        let mut job = on_terminal(python(options, script));
        job.await_stdout("(Pdb) ", 1);
        press(&job, "p 111 * 1111\n");
        job.await_stdout("123321", 1);
        press(&job, "c\n");
        job.expect_exit(0);
    }
}

#[test]
fn closing_the_terminal_ends_the_job() {
    let job = on_terminal(python("-n 2 --grace 30m", "ready(); time.sleep(600)"));
    job.await_ready(2);
    job.signal(Signal::KILL);
    job.await_no_processes();
}
