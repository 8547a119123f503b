//! Launchers that meet in the etcd of `tests/tiers/etcd`.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use rustix::process::Signal;

use crate::harness::{Launcher, Running, eventually};
use crate::meeting::Venue;

fn etcd() -> (Running, Venue) {
    // An address that no other process of the tests uses, so that its ports are ours to hand out.
    static NEXT_PORT: AtomicU16 = AtomicU16::new(21_000);
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    let [clients, peers] = [(); 2]
        .map(|()| format!("127.{}.{middle}.{low}:{}", high + 1, NEXT_PORT.fetch_add(1, Relaxed)));
    let command = format!(
        "etcd --listen-client-urls http://{clients} --advertise-client-urls http://{clients} \
         --listen-peer-urls http://{peers} --initial-advertise-peer-urls http://{peers} \
         --initial-cluster default=http://{peers}"
    );
    let etcd = Launcher(command.split_whitespace().map(String::from).collect()).start();
    (etcd, Venue(format!("etcd://{clients}/launchers")))
}

#[test]
#[ignore = "tier etcd"]
fn a_job_that_was_killed_can_be_started_again_at_once() {
    let (_etcd, venue) = etcd();
    for options in ["-n 2 --size 2", "-n 2 --min 1 --max 4"] {
        let killed = venue.host(options);
        killed.await_size(2);
        killed.expect_answers();
        killed.signal(Signal::KILL);
        // Its leases linger. While a rank does too, the job counts as running.
        killed.await_no_processes();
        let mut again = venue.host(options);
        again.await_size(2);
        again.finish();
    }
}

#[test]
#[ignore = "tier etcd"]
fn no_launcher_is_vital() {
    let (_etcd, venue) = etcd();

    let options = "--slots 2 --min 1 --max-restarts 1 --grace 30m";
    let [founder, mut second, mut third] = venue.hosts(1, options);
    founder.signal(Signal::KILL);
    founder.await_no_processes();
    eventually("a replacement", || (second.started() + third.started() == 3).then_some(()));
    third.await_size(3);
    second.signal(Signal::TERM);
    second.expect_exit(0);
    third.await_size(2);
    let mut fourth = venue.host(&format!("-n 1 {options}"));
    fourth.await_size(3);
    fourth.operate("resize 4").expect_exit(0);
    third.finish();
    fourth.finish();
}
