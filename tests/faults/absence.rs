//! Ranks that are alive, but late or gone.

use std::time::Duration;

use ringfold::{ErrorKind, Op};
use ringfold_tests::{assert_error, on_each_transport, oracle};
use rustix::time::{ClockId, clock_gettime};

#[test]
fn a_timeout_names_the_rank_that_never_arrived_and_its_last_call() {
    for (size, job) in
        [2, 11].into_iter().flat_map(|size| on_each_transport(size).map(|job| (size, job)))
    {
        job.set_on(0, "TIMEOUT", "4s").run(|rank| {
            rank.meet("started", size);
            let mut group = rank.init();
            let absent = group.size() / 2;
            group.allreduce(&mut [1u8; 7], Op::Max).unwrap();
            let outcome = if rank.index == absent {
                // Its arrival would end the barrier of any rank that had not heard yet, and may end its own.
                rank.meet("timed out", size);
                group.barrier().and_then(|()| group.barrier())
            } else {
                (group.barrier(), rank.meet("timed out", size)).0
            };
            let parts = [
                &rank.name_of(absent),
                "did not reach barrier #2 within 4s",
                "last call was allreduce #1 (max of 7 u8)",
            ];
            assert_eq!(assert_error(outcome, ErrorKind::Timeout, &parts).rank(), Some(absent));
            rank.meet("over", size);
        });
    }
}

#[test]
fn a_rank_that_is_busy_far_beyond_the_liveness_time_fails_nothing_and_the_others_sleep() {
    const BUSY: Duration = Duration::from_secs(6);
    for job in on_each_transport(3) {
        job.set("LIVENESS", "2s").run(|rank| {
            let mut group = rank.init();
            let mut buffer = vec![0f32; 1 << 20];
            oracle::allreduce(&mut group, &mut buffer, Op::Sum);
            let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
            let before = cpu_time();
            if rank.index == 1 {
                std::thread::sleep(BUSY);
            }
            oracle::allreduce(&mut group, &mut buffer, Op::Sum);
            assert!(cpu_time() - before < BUSY / 20, "used {:?} of CPU time", cpu_time() - before);
        });
    }
}

#[test]
fn a_rank_that_runs_out_of_batches_has_left_and_not_crashed() {
    for (finalizes, how) in
        [(true, "left the group before allreduce #4"), (false, "exited, and so left the group")]
    {
        for job in on_each_transport(7) {
            job.run(|rank| {
                let mut group = rank.init();
                (0..3).for_each(|_| oracle::allreduce(&mut group, &mut [0u32; 2000], Op::Sum));
                if rank.index == 3 {
                    return if finalizes { drop(group) } else { std::mem::forget(group) };
                }
                let error = assert_error(
                    group.allreduce(&mut [0u32; 2000], Op::Sum),
                    ErrorKind::PeerLost,
                    &[&rank.name_of(3), how],
                );
                assert_eq!(error.rank(), Some(3));
            });
        }
    }
}

#[test]
fn a_root_may_exit_before_the_others_have_read_its_broadcast() {
    for job in on_each_transport(2) {
        job.run_with(
            |rank| {
                let mut group = rank.init();
                if rank.index == 1 {
                    rank.wait_for("root gone");
                }
                oracle::broadcast(&mut group, &mut [0u8; 20_000], 0);
                std::mem::forget(group);
            },
            |running| {
                running.wait_for_exit(0);
                running.post("root gone");
            },
        );
    }
}
