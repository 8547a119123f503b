//! Real processes train while a supervisor kills, stops, aborts, adds and removes them at random.
//!
//! `CHAOS_FAULTS` is the number of faults over all four default runs, and `CHAOS_SEED` chooses them.
//! A seed does not fix the processes' timing, so a failure may take several tries to come back. Each
//! run keeps a journal of all that its processes said, in `target/tmp`, unless it passes.

mod audit;
mod crew;
mod fuse;
mod holdings;
mod protocol;
mod supervisor;
mod worker;

use std::time::Duration;

const DEFAULT_RUNS: usize = 4;

/// What one run is made of.
struct Scenario {
    faults: usize,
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
            faults: setting("CHAOS_FAULTS", 100).div_ceil(DEFAULT_RUNS),
            transport,
            hosts: 1,
            rdma_ports: Vec::new(),
            size_min: 1,
            size_max: 6,
            liveness: Duration::from_millis(1500),
        }
    }

    fn run(&self) {
        match std::env::var(protocol::LABEL) {
            Ok(label) => worker::main(label.parse().unwrap()),
            Err(_) => supervisor::run(self, setting("CHAOS_SEED", 1) as u64),
        }
    }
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
        faults: setting("CHAOS_FAULTS", 30),
        hosts: 3,
        rdma_ports: ports.split(' ').map(String::from).collect(),
        size_max: 4,
        // An emulated guest stalls for seconds.
        liveness: Duration::from_secs(6),
        ..Scenario::over("shm,rdma")
    };
    scenario.run();
}
