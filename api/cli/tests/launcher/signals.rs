//! Signals to the launcher.

use rustix::process::Signal;

use crate::harness::{python, run, shell};

/// Prints each signal that it gets, and exits with 0 after SIGUSR2.
pub(crate) const PRINT_SIGNALS: &str = "
wanted = [signal.Signals['SIG' + name] for name in ('INT', 'TERM', 'HUP', 'QUIT', 'USR1', 'USR2')]
signal.pthread_sigmask(signal.SIG_BLOCK, wanted)
ready()
while (got := signal.sigwait(wanted)) != signal.SIGUSR2: print(got.name)";

#[test]
fn a_signal_to_stop_ends_the_job_with_its_status() {
    for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT] {
        let mut job = shell("-n 2 --grace 30m", "ulimit -c 0; ready; exec sleep 600").start();
        job.await_ready(2);
        job.signal(signal);
        job.expect_exit(128 + signal.as_raw()).expect_stderr("stopped by the launcher: ranks 0, 1");
        assert!(!job.read("stderr").contains("failed"));
    }
}

#[test]
fn a_signal_to_the_whole_group_reaches_each_rank_once() {
    let mut job = python("-n 2 --grace 30m", PRINT_SIGNALS).start();
    job.await_ready(2);
    job.signal_group(Signal::INT);
    job.await_stdout("SIGINT", 2);
    job.signal(Signal::USR2);
    assert_eq!(job.expect_exit(0).sorted_lines("stdout"), ["[0] SIGINT", "[1] SIGINT"]);
}

#[test]
fn user_signals_are_passed_on_and_end_nothing() {
    // With no grace, a signal taken for an order to stop would kill the ranks at once.
    let mut job = python("-n 2 --grace 1ms", PRINT_SIGNALS).start();
    job.await_ready(2);
    for times in 1..=3 {
        job.signal(Signal::USR1);
        job.await_stdout("SIGUSR1", 2 * times);
    }
    job.signal(Signal::USR2);
    assert_eq!(job.expect_exit(0).read("stderr"), "");
}

#[test]
fn ranks_that_stay_are_killed_after_the_grace() {
    let mut job = python("-n 2 --grace 200ms", PRINT_SIGNALS).start();
    job.await_ready(2);
    job.signal(Signal::TERM);
    job.expect_exit(143).expect_stderr("stopped by the launcher: ranks 0, 1 (SIGKILL)");
    assert!(!job.read("stderr").contains("memory"));
}

#[test]
fn a_second_interrupt_kills_at_once() {
    let mut job = python("-n 2 --grace 30m", PRINT_SIGNALS).start();
    job.await_ready(2);
    job.signal(Signal::INT);
    job.await_stdout("SIGINT", 2);
    job.signal(Signal::INT);
    job.expect_exit(130).expect_stderr("(SIGKILL)");
}

#[test]
fn a_program_keeps_its_grace_when_its_wrapper_dies() {
    let script = "import signal, time
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
print('up')
signal.sigwait([signal.SIGTERM])
time.sleep(1)
print('signalled twice' if signal.sigpending() else 'saved')";
    let program = ["sh", "-c", r#"python3 -c "$0"; true"#, script];
    let mut job = run("-n 1 --grace 30m", &program).start();
    job.await_stdout("up", 1);
    job.signal(Signal::TERM);
    assert_eq!(job.expect_exit(143).read("stdout"), "[0] up\n[0] saved\n");
}

#[test]
fn a_hangup_under_nohup_is_ignored() {
    let mut job = python("-n 1", PRINT_SIGNALS).after("trap '' HUP").start();
    job.await_ready(1);
    job.signal(Signal::HUP);
    job.signal(Signal::USR2);
    assert_eq!(job.expect_exit(0).read("stdout") + &job.read("stderr"), "");
}
