//! A host with no RDMA to use. These need no device, and hold whether or not there is one.

use ringfold::{ErrorKind, Transport};
use ringfold_tests::{Job, assert_error};

use crate::assert_path;

fn job(size: usize) -> Job {
    Job::new(size).set("RDMA_DEVICES", "absent0")
}

#[test]
fn every_rank_can_see_what_was_chosen_and_why() {
    job(3).set_on(0, "TRANSPORT", "tcp").run(|rank| {
        let group = rank.init();
        for peer in (0..3).filter(|&peer| peer != rank.index) {
            let why = ["rank 0 does not allow shm", "rank 0 does not allow RDMA"];
            match peer.min(rank.index) {
                0 => assert_path(&group, peer, Transport::Tcp, &why),
                _ => assert_path(&group, peer, Transport::Shm, &["they share memory"]),
            }
        }
        assert!(group.path(rank.index).is_none() && group.path(3).is_none());
    });
}

#[test]
fn insisting_on_rdma_is_the_same_error_on_every_rank() {
    job(2).set_on(1, "TRANSPORT", "rdma").run(|rank| {
        let parts = [&rank.name_of(1), "does not allow TCP (RINGFOLD_TRANSPORT)", "; rank 0 "];
        let error = assert_error(ringfold::init(), ErrorKind::Mismatch, &parts).to_string();
        rank.post_text(&format!("error-{}", rank.index), &error);
        assert_eq!(rank.wait_for(&format!("error-{}", 1 - rank.index)), error);
    });
}
