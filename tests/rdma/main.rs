//! Jobs over RDMA. `tests/rdma/run` runs them, on real NICs or in the Soft-RoCE guest.

mod absent;
mod collectives;
mod faults;
mod gpudirect;
mod lanes;
mod network;
mod soft_roce;

use ringfold::{Group, Transport};
use ringfold_tests::Job;

/// A job whose ranks take the two ports under test in turn, and allow only RDMA.
fn job(size: usize) -> Job {
    let ports = std::env::var("TEST_RDMA_PORTS").expect("set by tests/rdma/run");
    let job = Job::new(size).set("TRANSPORT", "rdma").set("LOG", "info");
    let ports = ports.split(' ').cycle().take(size).enumerate();
    ports.fold(job, |job, (rank, port)| job.set_on(rank, "RDMA_DEVICES", port))
}

#[track_caller]
fn assert_path(group: &Group, peer: usize, transport: Transport, parts: &[&str]) {
    let path = group.path(peer).unwrap();
    assert_eq!(path.transport(), Some(transport), "{path}");
    parts
        .iter()
        .for_each(|part| assert!(path.reason().contains(part), "{part:?} is not in: {path}"));
}
