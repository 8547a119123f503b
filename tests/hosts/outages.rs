//! Links that go down.

use std::thread::sleep;
use std::time::Duration;

use ringfold::{ErrorKind, Op};
use ringfold_tests::{assert_error, oracle, with_hosts};

use crate::{exercise, join_and_exercise};

const OUTAGE: Duration = Duration::from_secs(2);

#[test]
#[ignore = "needs root"]
fn a_job_carries_on_when_a_link_is_down_for_two_seconds() {
    with_hosts(2, |hosts| {
        hosts.job(&[1, 1, 2, 2]).run_with(
            |rank| {
                let mut group = join_and_exercise(&[1, 1, 2, 2]);
                rank.post("busy");
                let mut over = [false];
                while !over[0] {
                    exercise(&mut group);
                    over[0] = rank.sees("mended");
                    group.allreduce(&mut over, Op::And).unwrap();
                }
            },
            |running| {
                running.wait_for("busy");
                hosts.on_switch("ip link set h2 down");
                sleep(OUTAGE);
                hosts.on_switch("ip link set h2 up");
                running.post("mended");
            },
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_link_that_is_down_when_first_needed_opens_once_it_is_back() {
    with_hosts(3, |hosts| {
        hosts.job(&[1, 2, 3]).run_with(
            |rank| {
                let mut group = rank.init();
                rank.meet("joined", 3);
                rank.post("idle");
                rank.wait_for("down");
                exercise(&mut group);
            },
            |running| {
                running.wait_for("idle");
                // From this side h2 loses its routes too, and its own dials fail at once.
                hosts.on(2, "ip link set eth0 down");
                running.post("down");
                sleep(OUTAGE);
                hosts.on(2, "ip link set eth0 up");
            },
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_host_that_stays_silent_is_named_after_the_liveness_time() {
    with_hosts(3, |hosts| {
        hosts.job(&[1, 2, 3]).set("LIVENESS", "3s").run_with(
            |rank| {
                let mut group = rank.init();
                oracle::allreduce(&mut group, &mut [0u8; 3], Op::Sum);
                rank.meet("joined", 3);
                rank.post("idle");
                rank.wait_for("down");
                let outcome = group.allreduce(&mut [0u8; 3], Op::Sum);
                let error = assert_error(outcome, ErrorKind::PeerLost, &["silent for 3s"]);
                assert!(rank.index == 1 || error.rank() == Some(1), "{error}");
            },
            |running| {
                running.wait_for("idle");
                hosts.on_switch("ip link set h2 down");
                running.post("down");
            },
        );
    });
}
