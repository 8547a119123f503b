//! Living in someone else's process: its forks and its signals.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ringfold::{Call, ErrorKind, Op, Options};
use ringfold_tests::{Job, assert_error, on_each_transport, oracle};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};

/// Runs `body` in a forked child, which then exits as a program does.
fn fork(body: impl FnOnce()) -> Pid {
    // SAFETY: the child uses only the allocator, which glibc keeps usable, and the code under test.
    Pid::from_raw(unsafe { libc::fork() }).unwrap_or_else(|| {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
        std::process::exit(i32::from(outcome.is_err()))
    })
}

fn assert_succeeds(child: Pid) {
    assert_eq!(
        waitpid(Some(child), WaitOptions::empty()).unwrap().unwrap().1.exit_status(),
        Some(0)
    );
}

#[test]
fn handles_are_inert_in_a_forked_child_and_the_parent_carries_on() {
    for job in on_each_transport(2) {
        job.run(|rank| {
            let mut group = Some(rank.init());
            let mut buffer = group.as_ref().map(|group| group.alloc::<u32>(50_000).unwrap());
            for _ in 0..3 {
                oracle::allreduce(group.as_mut().unwrap(), buffer.as_mut().unwrap(), Op::Sum);
                assert_succeeds(fork(|| {
                    let (mut group, buffer) = (group.take().unwrap(), buffer.take().unwrap());
                    assert_error(group.barrier(), ErrorKind::InvalidArgument, &["forked"]);
                    group.abort_handle().abort();
                    oracle::assert_reduced(&buffer, 0..2, Op::Sum);
                }));
                oracle::assert_reduced(buffer.as_ref().unwrap(), 0..2, Op::Sum);
            }
            group.unwrap().barrier().unwrap();
        });
    }
}

#[test]
fn forked_children_can_form_a_group_of_their_own() {
    Job::new(2).run(|rank| {
        let mut group = rank.init();
        let options =
            Options::new().coordinator(format!("unix:children-{}", rank.wait_for("pid-0")));
        assert_succeeds(fork(|| {
            let mut theirs = ringfold::init_with(&options).unwrap();
            let mut buffer = theirs.alloc::<u32>(50_000).unwrap();
            oracle::allreduce(&mut theirs, &mut buffer, Op::Sum);
        }));
        oracle::allreduce(&mut group, &mut [0u32; 50_000], Op::Sum);
    });
}

#[test]
fn a_child_that_lives_on_does_not_hide_its_parents_death() {
    for job in on_each_transport(2) {
        job.set("LIVENESS", "1h").victim(1).run(|rank| {
            let mut group = rank.init();
            rank.meet("joined", 2);
            if rank.index == 1 {
                fork(|| {
                    rank.wait_for("noticed");
                    rank.post("child was alive");
                });
                rank.raise(Signal::KILL);
            }
            assert_error(group.barrier(), ErrorKind::PeerLost, &[&rank.name_of(1), "killed"]);
            rank.post("noticed");
            rank.wait_for("child was alive");
        });
    }
}

/// Runs `body`, while a signal handler that takes `delay` interrupts this thread each `interval`.
fn in_a_storm(interval: Duration, delay: Duration, body: impl FnOnce()) {
    static DELAY: OnceLock<Duration> = OnceLock::new();
    static PENDING: AtomicBool = AtomicBool::new(false);
    static CAUGHT: AtomicUsize = AtomicUsize::new(0);
    static DONE: AtomicBool = AtomicBool::new(false);
    extern "C" fn handle(_: i32) {
        DELAY.get().copied().into_iter().for_each(std::thread::sleep);
        CAUGHT.fetch_add(1, Relaxed);
        PENDING.store(false, Relaxed);
    }
    DELAY.set(delay).unwrap();
    // SAFETY: the handler only sleeps and counts. Without SA_RESTART, system calls fail with EINTR.
    let caller = unsafe {
        let action =
            libc::sigaction { sa_sigaction: handle as *const () as usize, ..std::mem::zeroed() };
        libc::sigaction(libc::SIGUSR1, &action, std::ptr::null_mut());
        libc::pthread_self()
    };
    let storm = std::thread::spawn(move || {
        while !DONE.load(Relaxed) {
            // A signal that waited for the last to be handled would leave the thread no time at all.
            if !PENDING.swap(true, Relaxed) {
                // SAFETY: that thread outlives this one, unless the test has failed.
                unsafe { libc::pthread_kill(caller, libc::SIGUSR1) };
            }
            std::thread::sleep(interval);
        }
    });
    body();
    DONE.store(true, Relaxed);
    storm.join().unwrap();
    assert!(CAUGHT.load(Relaxed) > 0);
}

#[test]
fn calls_carry_on_through_a_storm_of_signals() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            in_a_storm(Duration::from_micros(200), Duration::ZERO, || {
                let mut group = rank.init();
                for call in 0..30 {
                    if call % 3 == rank.index {
                        std::thread::sleep(Duration::from_millis(10));
                    }
                    oracle::allreduce(&mut group, &mut vec![0u64; 1 << (call % 20)], Op::Sum);
                }
            });
        });
    }
}

/// The handler keeps a rank in the barrier that opens a view, while others fail a call in that view.
#[test]
fn a_rank_that_is_slow_into_a_view_still_learns_why_it_failed() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            in_a_storm(Duration::from_micros(500), Duration::from_millis(2), || {
                let mut group = rank.init();
                for round in 0..120 {
                    let (first, second) = (round % 3, (round + 1) % 3);
                    let outcome = match (round % 2, rank.index) {
                        (0, me) if me == first => group.broadcast(&mut [0u8], 9),
                        (1, me) if me == first => {
                            group.run(Call::send(&[0u8; 2], second)).and_then(|()| group.barrier())
                        }
                        (1, me) if me == second => group.run(Call::receive(&mut [0u8], first)),
                        _ => group.barrier(),
                    };
                    match (round % 2, rank.index == first) {
                        (0, true) => assert_error(outcome, ErrorKind::InvalidArgument, &[]),
                        _ => assert_error(outcome, ErrorKind::Mismatch, &[&rank.name_of(first)]),
                    };
                    assert_eq!(group.recover().unwrap().epoch, round as u64 + 2);
                }
            });
        });
    }
}

#[test]
fn no_handler_is_installed_and_a_dead_peer_raises_no_sigpipe() {
    let dispositions = || {
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        status
            .lines()
            .filter(|line| line.starts_with("SigCgt") || line.starts_with("SigIgn"))
            .collect::<String>()
    };
    Job::new(2).set("TRANSPORT", "tcp").victim(1).run(|rank| {
        // SAFETY: restores the default, which Rust's start-up code had changed.
        unsafe { libc::signal(libc::SIGPIPE, libc::SIG_DFL) };
        let before = dispositions();
        let mut group = rank.init();
        rank.meet("joined", 2);
        if rank.index == 1 {
            std::thread::sleep(Duration::from_millis(100));
            rank.raise(Signal::KILL);
        }
        assert_error(group.broadcast(&mut vec![0u8; 1 << 27], 0), ErrorKind::PeerLost, &["killed"]);
        assert_eq!(dispositions(), before);
    });
}
