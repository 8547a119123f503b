//! What a rank uses, and that it gives all of it back.

#![allow(unsafe_code)]

mod limits;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::fs;
use std::time::Duration;

use ringfold::{Group, Op, bf16};
use ringfold_tests::{Job, Rank, on_each_transport, oracle};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};
use rustix::time::{ClockId, clock_gettime};

thread_local! {
    static ALLOCATIONS: Cell<usize> = const { Cell::new(0) };
}

struct Counting;

// SAFETY: the system allocator does the work.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the same contract.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        // SAFETY: the same contract.
        unsafe { System.dealloc(start, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn a_warm_call_allocates_nothing() {
    for job in [1, 2, 5].into_iter().flat_map(on_each_transport) {
        job.run(|rank| {
            let mut group = rank.init();
            let (mut private, mut halves) = (vec![0f32; 1 << 20], vec![bf16::ZERO; 1 << 20]);
            let mut shared = group.alloc::<f32>(1 << 20).unwrap();
            let mut every_kind_of_call = |group: &mut Group| {
                for count in [0, 2, 500, 20_000, 1 << 20] {
                    group.allreduce(&mut private[..count], Op::Sum).unwrap();
                    group.allreduce(&mut halves[..count], Op::Avg).unwrap();
                    group.allreduce(&mut shared[..count], Op::Max).unwrap();
                    group.allreduce_into(&shared[..count], &mut private[..count], Op::Sum).unwrap();
                    (0..group.size())
                        .for_each(|root| group.broadcast(&mut private[..count], root).unwrap());
                    if rank.index == 0 {
                        // The others go to sleep.
                        std::thread::sleep(Duration::from_millis(3));
                    }
                    group.barrier().unwrap();
                }
            };
            every_kind_of_call(&mut group);
            let warm = ALLOCATIONS.get();
            assert!(warm > 0);
            (0..10).for_each(|_| every_kind_of_call(&mut group));
            assert_eq!(ALLOCATIONS.get(), warm);
        });
    }
}

/// Descriptors, threads and shared mappings.
fn holdings() -> [usize; 3] {
    let entries = |folder| fs::read_dir(folder).unwrap().count();
    let maps = fs::read_to_string("/proc/self/maps").unwrap();
    [entries("/proc/self/fd"), entries("/proc/self/task"), maps.matches("memfd:").count()]
}

#[test]
fn groups_made_and_dropped_all_day_leak_nothing() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            let before = holdings();
            for cycle in 0..150 {
                let mut group = rank.init();
                let mut buffer = group.alloc::<u32>(10_000).unwrap();
                oracle::allreduce(&mut group, &mut buffer, Op::Sum);
                assert_ne!(holdings(), before);
                if cycle % 10 == 0 {
                    assert!(
                        group
                            .broadcast(&mut buffer, rank.index)
                            .and_then(|()| group.barrier())
                            .is_err()
                    );
                }
            }
            // A thread that has been joined stays in /proc for a moment.
            rank.wait_until(|| holdings() == before);
        });
    }
}

/// A spinning rank would hold the core for a whole time slice, of a millisecond or more, each call.
fn assert_no_collapse(rank: &Rank) {
    const CALLS: u32 = 2000;
    let mut group = rank.init();
    let cpu_time = || Duration::try_from(clock_gettime(ClockId::ProcessCPUTime)).unwrap();
    let before = cpu_time();
    (0..CALLS).for_each(|_| oracle::allreduce(&mut group, &mut [0u32; 2], Op::Sum));
    let per_call = (cpu_time() - before) / CALLS;
    assert!(per_call < Duration::from_micros(400), "{per_call:?} of CPU time a call");
}

#[test]
fn ranks_that_share_one_core_do_not_spin() {
    for job in on_each_transport(4) {
        job.set("LOG", "info").run_with(
            |rank| {
                let (allowed, mut one) = (sched_getaffinity(None).unwrap(), CpuSet::new());
                one.set((0..).find(|&core| allowed.is_set(core)).unwrap());
                sched_setaffinity(None, &one).unwrap();
                assert_no_collapse(&rank);
            },
            |running| {
                running.wait_for_exit(0);
                assert!(
                    !running.log(0).contains("waits as Alone")
                        && running.log(0).contains("waits as")
                );
            },
        );
    }
}

#[test]
#[ignore = "needs root, to make a cgroup; `tests/run extended` runs it"]
fn ranks_under_a_cpu_quota_do_not_spin() {
    let cgroup =
        std::path::PathBuf::from(std::env::var("TEST_CGROUP").expect("set by tests/tiers/quota"));
    Job::new(2).set("LOG", "info").run_with(
        |rank| {
            fs::write(cgroup.join("cgroup.procs"), std::process::id().to_string()).unwrap();
            assert_no_collapse(&rank);
        },
        |running| {
            running.wait_for_exit(0);
            assert!(running.log(0).contains("waits as Rationed"), "{}", running.log(0));
        },
    );
}
