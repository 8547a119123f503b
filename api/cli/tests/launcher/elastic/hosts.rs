//! Several launchers. They are all on this host, and meet at a Unix socket.

use rustix::process::{Signal, kill_process};

use super::elastic;
use crate::harness::{Running, await_gone, eventually};
use crate::meeting::{Venue, start};

impl Venue {
    pub(super) fn host(&self, options: &str) -> Running {
        start(elastic(&format!("--coordinator {} {options}", self.0), ""))
    }

    /// Each is admitted before the next comes.
    pub(super) fn hosts<const N: usize>(&self, ranks: usize, options: &str) -> [Running; N] {
        std::array::from_fn(|index| {
            let host = self.host(&format!("-n {ranks} {options}"));
            host.await_size((index + 1) * ranks);
            host
        })
    }
}

fn finish<const N: usize>(hosts: [&mut Running; N]) {
    hosts[0].touch("stop");
    hosts.into_iter().for_each(|host| _ = host.finish());
}

#[test]
fn launchers_share_a_growth_between_them_and_start_none_too_many() {
    let venue = Venue::new();
    let [mut a, mut b, mut c] = [(); 3].map(|()| venue.host("-n 1 --slots 2 --size 3"));
    a.await_size(3);
    for (size, started) in [(5, 5), (3, 5), (6, 8)] {
        b.operate(&format!("resize {size}")).expect_exit(0);
        a.await_size(size);
        assert_eq!(a.started() + b.started() + c.started(), started);
    }
    b.operate("resize 7").expect_exit(1).expect_stderr("slots for 6 workers");
    finish([&mut a, &mut b, &mut c]);
}

#[test]
fn hosts_are_admitted_up_to_the_maximum_and_a_spare_one_stands_in_for_a_lost_one() {
    let venue = Venue::new();
    let _coordinator = venue.apart();
    let [first, mut second] = venue.hosts(2, "--min 2 --max 4");
    let mut spare = venue.host("-n 2 --min 2 --max 4");
    eventually("the spare host", || {
        spare.operate("status").child.wait().unwrap().success().then_some(())
    });
    venue.host("-n 2 --min 1").expect_exit(2).expect_stderr("has --min 2 --max 4, but");
    assert_eq!(spare.started(), 0);
    first.signal(Signal::KILL);
    spare.await_size(4);
    first.await_no_processes();
    finish([&mut second, &mut spare]);
}

#[test]
fn a_job_below_its_minimum_waits_for_a_new_host() {
    let venue = Venue::new();
    let _coordinator = venue.apart();
    let [mut kept, lost] = [(); 2].map(|()| venue.host("-n 1 --min 2"));
    kept.await_size(2);
    lost.signal(Signal::KILL);
    eventually("the loss", || (kept.status()["size"] == 1).then_some(()));
    let mut new = venue.host("-n 1 --min 2");
    new.await_size(2);
    finish([&mut kept, &mut new]);
}

#[test]
fn restarts_are_counted_across_launchers_and_outlast_any_of_them() {
    let venue = Venue::new();
    let _coordinator = venue.apart();
    let [first, mut second] = venue.hosts(1, "--slots 2 --min 1 --max-restarts 2");
    kill_process(first.await_size(2)[0], Signal::KILL).unwrap();
    eventually("a replacement", || (first.started() == 2).then_some(()));
    first.await_size(2);
    first.signal(Signal::KILL);
    eventually("another", || (second.started() == 2).then_some(()));
    kill_process(second.await_size(2)[0], Signal::KILL).unwrap();
    second.await_size(1);
    assert_eq!(second.finish().started(), 2);
}

#[test]
fn a_host_with_notice_leaves_with_no_error_and_no_signal_for_anyone() {
    let venue = Venue::new();
    let _coordinator = venue.apart();
    let [mut leaving, mut staying] = venue.hosts(2, "--min 2 --grace 30m");
    leaving.signal(Signal::TERM);
    leaving.expect_exit(0).expect_no_stderr("broken").await_no_processes();
    assert_eq!(leaving.read("stdout").matches("detached").count(), 2);
    staying.await_size(2);
    assert_eq!(staying.finish().read("stderr"), "");
}

#[test]
fn a_host_that_cannot_be_spared_stays_until_relieved_or_until_its_grace_ends() {
    let venue = Venue::new();
    let _coordinator = venue.apart();
    let [mut first] = venue.hosts(1, "--min 1 --grace 30m");
    first.signal(Signal::TERM);
    first.await_stderr("to leave the job");
    first.await_size(1);
    let mut relief = venue.host("-n 1 --min 1 --grace 1s");
    first.expect_exit(0).expect_no_stderr("broken");
    relief.await_size(1);
    relief.signal(Signal::TERM);
    relief.expect_exit(143).await_no_processes();
}

#[test]
fn the_launcher_that_holds_the_store_gives_up_its_workers_but_serves_on() {
    let venue = Venue::new();
    let [mut holder, mut other] = venue.hosts(1, "--min 1 --grace 30m");
    let worker = holder.await_size(2)[0];
    holder.signal(Signal::TERM);
    await_gone(worker);
    other.await_size(1);
    finish([&mut other, &mut holder]);
}

#[test]
fn training_goes_on_when_the_launcher_that_holds_the_store_had_left_and_is_killed() {
    let venue = Venue::new();
    let quick = |ranks| {
        start(
            elastic(&format!("--coordinator {} -n {ranks} --min 1", venue.0), "")
                .after("export RINGFOLD_LIVENESS=3s"),
        )
    };
    let holder = quick(1);
    let worker = holder.await_size(1)[0];
    let mut other = quick(2);
    other.await_size(3);
    holder.signal(Signal::TERM);
    await_gone(worker);
    other.await_size(2);
    other.hold();
    holder.signal(Signal::KILL);
    other.await_stderr("has lost the coordinator");
    other.await_stdout("\n", other.read("stdout").lines().count() + 4);
    other.finish();
}

#[test]
fn a_launcher_that_was_only_suspended_takes_its_place_again() {
    let venue = Venue::new();
    let _coordinator = venue.apart();
    let options = format!("--coordinator {} -n 1 --slots 2 --min 2", venue.0);
    let host = || start(elastic(&options, "").after("export RINGFOLD_LIVENESS=3s"));
    let [mut awake, mut asleep] = [host(), host()];
    awake.await_size(2);
    asleep.signal(Signal::STOP);
    // Only once it counts as lost are its slots known to be missing.
    awake.operate("resize 4").expect_exit(1);
    asleep.signal(Signal::CONT);
    // A size of 4 would not show this: it may start a newcomer for the old request as it wakes.
    asleep.await_stderr("has the coordinator again");
    eventually("a resize", || {
        awake.operate("resize 4").child.wait().unwrap().success().then_some(())
    });
    asleep.await_size(4);
    finish([&mut awake, &mut asleep]);
}

#[test]
fn a_second_job_at_one_coordinator_ignores_what_the_first_left_there() {
    let venue = Venue::new();
    let _coordinator = venue.apart();
    for _ in 0..2 {
        let [mut host] = venue.hosts(1, "--slots 3 --min 1");
        host.operate("resize 3").expect_exit(0);
        assert_eq!(host.finish().started(), 3);
    }
}
