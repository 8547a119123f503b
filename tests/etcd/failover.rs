//! Sessions with an etcd whose members, or the ways to them, fail.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ringfold_engine::store::Outage;

use crate::cluster::Cluster;
use crate::relay::Relay;
use crate::session::{HANG, LONG_LEASE, SHORT_LEASE, eventually, far, put, written};

/// Sessions on every member count and watch while `harm` is done, and for a lease after it.
fn count_through(harm: impl FnOnce(&mut Cluster, &dyn Fn())) {
    let mut cluster = Cluster::start();
    let (site, lease) = (cluster.site(), Duration::from_secs(5));
    let mut watchers: Vec<_> = (0..12).map(|_| site.open_for(lease)).collect();
    for (index, watcher) in watchers.iter_mut().enumerate() {
        watcher.write(put(&format!("held/{index}"), "").leased());
        watcher.watch("n");
        watcher.0.attend();
    }
    let (end, is_over, total) = (far() + HANG, AtomicBool::new(false), AtomicUsize::new(0));
    let count = || {
        let (mut session, mut counts) = (site.open_for(lease), Vec::new());
        while !is_over.load(Relaxed) && Instant::now() < end {
            counts.push(session.count("n"));
            total.fetch_add(1, Relaxed);
            thread::sleep(Duration::from_millis(20));
        }
        counts
    };
    let go_on = || {
        let goal = total.load(Relaxed) + 20;
        eventually("counting go on", || (total.load(Relaxed) > goal).then_some(()));
    };
    let counts: Vec<_> = thread::scope(|scope| {
        let counters = [(); 4].map(|()| scope.spawn(count));
        go_on();
        harm(&mut cluster, &go_on);
        go_on();
        thread::sleep(lease + Duration::from_secs(2));
        is_over.store(true, Relaxed);
        counters.into_iter().flat_map(|counter| counter.join().unwrap()).collect()
    });
    let (first, rest) = watchers.split_first_mut().unwrap();
    let orders: Vec<Vec<_>> =
        rest.iter_mut().map(|it| counts.iter().map(|_| it.next()).collect()).collect();
    assert!(orders.iter().all(|order| *order == orders[0]));
    first.expect_counts("n", counts);
    assert_eq!(site.open().watch("held/").len(), watchers.len());
}

#[test]
#[ignore = "needs etcd"]
fn sessions_lose_nothing_when_one_leader_after_another_is_killed() {
    count_through(|cluster, go_on| {
        for _ in 0..3 {
            cluster.kill_leader();
            go_on();
            cluster.restart();
            // Long enough for every session to renew its lease. One that missed the gaps between
            // three elections would have met a single long outage, and would be right to give up.
            thread::sleep(Duration::from_secs(3));
        }
    });
}

#[test]
#[ignore = "needs etcd"]
fn sessions_lose_nothing_when_the_leader_falls_silent() {
    count_through(|cluster, _| cluster.freeze(cluster.leader()));
}

#[test]
#[ignore = "needs etcd"]
fn sessions_lose_nothing_when_a_follower_falls_silent() {
    count_through(|cluster, _| cluster.freeze((cluster.leader() + 1) % 3));
}

#[test]
#[ignore = "needs etcd"]
fn a_write_whose_answer_is_lost_happens_once_and_says_what_it_did() {
    let cluster = Cluster::start();
    let relay = Relay::to(cluster.endpoint(0));
    let (mut session, mut other) = (relay.site().open(), cluster.site().open());
    other.watch("");
    for write in [put("k", "ours").expecting(0), put("k", "ours")] {
        let caught = relay.catch_a_write();
        thread::scope(|scope| {
            let writing = scope.spawn(|| session.try_write(write));
            let caught = caught.recv_timeout(HANG).unwrap();
            relay.deliver(&caught.request);
            // The key itself no longer shows what became of the write.
            let later = other.write(put("k", "theirs"));
            drop(caught);
            assert_eq!(other.next(), written("k", writing.join().unwrap().unwrap(), "ours"));
            assert_eq!(other.next(), written("k", later, "theirs"));
            assert_eq!(other.get("k").0, later);
        });
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_write_that_was_declined_stays_so_when_a_late_copy_arrives() {
    let cluster = Cluster::start();
    let relay = Relay::to(cluster.endpoint(0));
    let (mut session, mut holder) = (relay.site().open(), cluster.site().open());
    holder.write(put("k", "held").leased());
    let caught = relay.catch_a_write();
    let late = thread::spawn(move || caught.recv_timeout(HANG).unwrap().request.clone());
    assert_eq!(session.try_write(put("k", "ours").expecting(0)), None);
    drop(holder);
    eventually("the key go", || (session.get("k").0 == 0).then_some(()));
    relay.deliver(&late.join().unwrap());
    assert_eq!(session.get("k").0, 0);
}

#[test]
#[ignore = "needs etcd"]
fn a_watch_catches_up_unless_what_it_missed_has_been_compacted() {
    let cluster = Cluster::start();
    let relay = Relay::to(cluster.endpoint(0));
    let (mut watcher, mut writer) = (relay.site().open(), cluster.site().open());
    watcher.watch("");
    let seen = writer.write(put("k", "seen"));
    assert_eq!(watcher.next(), written("k", seen, "seen"));

    relay.set_down(true);
    let missed = ["1", "2"].map(|value| written("k", writer.write(put("k", value)), value));
    cluster.control(&format!("compact {seen}"));
    relay.set_down(false);
    assert_eq!([watcher.next(), watcher.next()], missed);

    relay.set_down(true);
    let [_, last] = ["3", "4"].map(|value| writer.write(put("k", value)));
    cluster.control(&format!("compact {last}"));
    relay.set_down(false);
    assert!(matches!(watcher.outage(), Outage::Compacted));
}

#[test]
#[ignore = "needs etcd"]
fn a_session_whose_lease_was_revoked_can_write_nothing() {
    let cluster = Cluster::start();
    let (mut writer, mut waiter) = (cluster.site().open(), cluster.site().open());
    writer.write(put("k", "before"));
    waiter.write(put("held", "").leased());
    for receipt in cluster.control("get --prefix --keys-only /").lines() {
        receipt
            .split_once("/sessions/")
            .map(|(_, id)| cluster.control(&format!("lease revoke {id}")));
    }
    assert!(matches!(writer.0.write(put("k", "after"), far()), Err(Outage::Expired)));
    assert!(matches!(waiter.outage(), Outage::Expired));
    assert_eq!(cluster.site().open().get("k").1, b"before");
}

#[test]
#[ignore = "needs etcd"]
fn with_all_of_etcd_down_every_wait_ends_and_a_patient_session_outlasts_it() {
    let mut cluster = Cluster::start();
    let site = cluster.site();
    let [mut patient, mut attending, mut writing, mut asking] =
        [(); 4].map(|()| site.open_for(SHORT_LEASE));
    patient.write(put("held", "").leased());
    patient.watch("k");
    attending.0.attend();
    writing.0.attend();
    assert!(attending.0.local_ip().unwrap().is_loopback());
    cluster.kill(0);
    cluster.kill(1);
    cluster.freeze(2);

    let soon = || Instant::now() + Duration::from_secs(3);
    let end = far();
    let outages = [
        asking.0.get("k", soon()).unwrap_err(),
        site.connect(LONG_LEASE, soon()).err().unwrap(),
        writing.0.write(put("k", "lost"), end).unwrap_err(),
        attending.outage(),
    ];
    assert!(Instant::now() < end);
    for outage in outages {
        let names_one = (0..3).any(|member| outage.to_string().contains(&cluster.endpoint(member)));
        assert!(names_one && !outage.is_final(), "{outage}");
    }
    drop((asking, writing, attending));

    cluster.kill(2);
    cluster.restart();
    let revision = site.open().write(put("k", "back"));
    assert_eq!(patient.next(), written("k", revision, "back"));
    patient.idle(SHORT_LEASE * 2);
    assert_ne!(patient.get("held").0, 0);
}
