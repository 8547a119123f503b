//! Real processes train while a supervisor kills, stops, aborts, adds and removes them at random.
//!
//! `CHAOS_FAULTS` is the number of faults over all four default runs, and `CHAOS_SEED` chooses them.
//! A seed does not fix the processes' timing, so a failure may take several tries to come back. Each
//! run keeps a journal of all that its processes said, in `target/tmp`, unless it passes.
//!
//! The soak does the same for a given time, with every kind of call: see `docs/testing.md`.

mod audit;
mod clock;
mod crew;
mod drills;
mod fuse;
mod gradients;
mod holdings;
mod memory;
mod protocol;
mod soak;
mod supervisor;
mod trial;
mod worker;

use std::time::Duration;

use self::drills::Load;

const DEFAULT_RUNS: usize = 4;

#[derive(Clone, Copy)]
enum Length {
    Faults(usize),
    /// Much of it passes with no fault, so that an epoch can grow old.
    Time(Duration),
}

/// What one run is made of.
struct Scenario {
    length: Length,
    load: Load,
    /// Any further ones, without `RINGFOLD_`.
    settings: Vec<(&'static str, &'static str)>,
    transport: &'static str,
    /// Each process is on one of so many, and shares memory only with the others there.
    hosts: usize,
    rdma_ports: Vec<String>,
    /// With 1, the first process is spared throughout, and is watched for leaks.
    size_min: usize,
    size_max: usize,
    liveness: Duration,
}

impl Scenario {
    fn over(transport: &'static str) -> Self {
        Self {
            length: Length::Faults(setting("CHAOS_FAULTS", 100).div_ceil(DEFAULT_RUNS)),
            load: Load::LIGHT,
            settings: Vec::new(),
            transport,
            hosts: 1,
            rdma_ports: Vec::new(),
            size_min: 1,
            size_max: 6,
            liveness: Duration::from_millis(1500),
        }
    }

    fn run(&self) {
        self.work_if_worker();
        supervisor::run(self, seed());
    }

    fn work_if_worker(&self) {
        if let Ok(label) = std::env::var(protocol::LABEL) {
            worker::main(label.parse().unwrap(), self.load);
        }
    }
}

fn seed() -> u64 {
    setting("CHAOS_SEED", 1) as u64
}

fn setting(name: &str, default: usize) -> usize {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}

#[test]
fn over_shared_memory() {
    Scenario::over("shm").run();
}

#[test]
fn over_tcp() {
    Scenario::over("tcp").run();
}

#[test]
fn over_both() {
    Scenario { hosts: 2, ..Scenario::over("shm,tcp") }.run();
}

#[test]
fn with_a_minimum_and_nobody_spared() {
    Scenario { hosts: 3, size_min: 2, ..Scenario::over("shm,tcp") }.run();
}

#[test]
#[ignore = "needs RDMA ports; `tests/run extended chaos` runs it on Soft-RoCE"]
fn over_rdma() {
    let ports = std::env::var("TEST_RDMA_PORTS").expect("set by tests/tiers/chaos");
    let scenario = Scenario {
        length: Length::Faults(setting("CHAOS_FAULTS", 30)),
        hosts: 3,
        rdma_ports: ports.split(' ').map(String::from).collect(),
        size_max: 4,
        // An emulated guest stalls for seconds.
        liveness: Duration::from_secs(6),
        ..Scenario::over("shm,rdma")
    };
    scenario.run();
}

#[test]
#[ignore = "takes as long as it is given; `tests/chaos/soak` runs it"]
fn soak() {
    soak::scenario().work_if_worker();
    soak::run(seed());
}
