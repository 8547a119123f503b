//! Ranks that die, stop, fork or leave, while NICs hold their memory.

#![allow(unsafe_code)]

use std::fs;
use std::time::Duration;

use ringfold::{ErrorKind, Op};
use ringfold_tests::{assert_error, oracle};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use rustix::time::{ClockId, clock_gettime};

use crate::job;
use crate::network::{self, Change};

const COUNT: usize = 1 << 18;

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn a_rank_killed_in_mid_call_is_named() {
    job(3).victim(1).run_with(
        |rank| {
            let mut group = rank.init();
            let mut buffer = group.alloc::<u32>(COUNT).unwrap();
            oracle::allreduce(&mut group, &mut buffer, Op::Sum);
            rank.meet("warm", 3);
            rank.post("running");
            let calls = (0..100_000).try_for_each(|_| group.allreduce(&mut buffer, Op::Sum));
            assert_error(calls, ErrorKind::PeerLost, &[&rank.name_of(1), "killed"]);
        },
        |running| {
            running.wait_for("running");
            running.signal(1, Signal::KILL);
        },
    );
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn no_nic_writes_to_a_buffer_once_its_call_has_failed() {
    const MANY: usize = 16 * COUNT;
    job(2).run(|rank| {
        let mut group = rank.init();
        let mut buffer = group.alloc::<u32>(MANY).unwrap();
        if rank.index == 0 {
            buffer.fill(7);
            let _ = group.broadcast(&mut buffer, 0);
            drop(group);
            return rank.post("gone");
        }
        let (abort, first) = (group.abort_handle(), buffer.as_ptr() as usize);
        std::thread::spawn(move || {
            // SAFETY: the buffer outlives the call, which this thread ends.
            while unsafe { (first as *const u32).read_volatile() } == 0 {}
            abort.abort();
        });
        // A fast NIC may finish first.
        let _ = group.broadcast(&mut buffer, 0);
        let written = || buffer.iter().filter(|&&value| value == 7).count();
        let at_return = written();
        rank.wait_for("gone");
        assert_eq!(written(), at_return);
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn calls_that_differ_are_an_error_and_write_nothing() {
    job(2).run(|rank| {
        let mut group = rank.init();
        let mut buffer = group.alloc::<u32>(COUNT).unwrap();
        buffer.fill(rank.index as u32);
        let call = group.broadcast(&mut buffer[..COUNT >> rank.index], 0);
        assert_error(call, ErrorKind::Mismatch, &["262144", "131072"]);
        assert!(buffer.iter().all(|&value| value == rank.index as u32));
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn the_last_broadcasts_arrive_though_their_root_finalizes_or_exits_at_once() {
    for finalizes in [true, false] {
        job(2).run(|rank| {
            let mut group = rank.init();
            // With its acknowledgements late, the root's NIC still holds data when the root is done.
            let _slow = (rank.index == 1 && network::is_emulated())
                .then(|| Change::delay("port0", "200ms"));
            rank.meet("slowed", 2);
            let mut buffer = vec![0u32; 15_000];
            (0..16).for_each(|_| oracle::broadcast(&mut group, &mut buffer, 0));
            if !finalizes {
                std::mem::forget(group);
            }
        });
    }
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn a_forked_child_shares_the_buffer_holds_no_device_and_harms_nothing() {
    job(2).run(|rank| {
        let mut group = rank.init();
        let mut buffer = group.alloc::<u32>(COUNT).unwrap();
        oracle::allreduce(&mut group, &mut buffer, Op::Sum);
        let devices = || {
            let fds = fs::read_dir("/proc/self/fd").unwrap().flatten();
            let targets = fds.filter_map(|fd| fs::read_link(fd.path()).ok());
            targets.filter(|target| target.to_string_lossy().contains("infiniband")).count()
        };
        assert!(devices() > 0);
        // SAFETY: the child uses only what glibc keeps usable, and leaves by `_exit`.
        let child = unsafe { libc::fork() };
        if child == 0 {
            buffer[0] = 12345;
            drop((group, buffer));
            // SAFETY: as above.
            unsafe { libc::_exit(devices() as i32) };
        }
        let (_, status) = waitpid(Pid::from_raw(child), WaitOptions::empty()).unwrap().unwrap();
        assert_eq!((status.exit_status(), buffer[0]), (Some(0), 12345));
        oracle::allreduce(&mut group, &mut buffer, Op::Sum);
        oracle::allreduce(&mut group, &mut vec![0u32; COUNT], Op::Sum);
    });
}

#[test]
#[ignore = "needs RDMA devices; tests/rdma/run runs it"]
fn a_rank_that_waits_sleeps() {
    const DELAY: Duration = Duration::from_secs(2);
    job(2).run(|rank| {
        let mut group = rank.init();
        let cpu_time = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap();
        let before = cpu_time();
        if rank.index == 1 {
            std::thread::sleep(DELAY);
        }
        group.barrier().unwrap();
        assert!(cpu_time() - before < DELAY / 10);
    });
}
