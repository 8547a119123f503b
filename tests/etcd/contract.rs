//! What every store promises.

use std::time::{Duration, Instant};
use std::{fs, thread};

use ringfold_engine::store::{Event, Server};
use rustix::process::Signal;

use crate::cluster::Cluster;
use crate::session::{SHORT_LEASE, Session, Site, eventually, far, gone, put, written};

macro_rules! on_both_stores {
    ($($test:ident,)*) => {
        mod embedded {$(
            #[test]
            fn $test() {
                let server = super::Server::private().unwrap();
                super::$test(&super::Site::new(&server.address()).with("secret", &server.secret()));
            }
        )*}

        mod etcd {$(
            #[test]
            #[ignore = "needs etcd"]
            fn $test() {
                super::$test(&super::Cluster::start().site());
            }
        )*}
    };
}

on_both_stores! {
    a_swap_happens_only_at_the_expected_revision,
    a_write_can_depend_on_another_key,
    a_watch_reports_what_exists_and_then_each_change_under_its_prefix,
    a_watch_begins_before_the_next_request,
    many_clients_count_with_none_lost_or_doubled,
    large_values_arrive_whole_and_too_large_ones_are_refused,
    a_wake_ends_a_wait_even_if_it_comes_first,
    leased_keys_go_with_the_session_that_wrote_them_last,
    an_idle_session_keeps_its_keys,
    leased_keys_go_when_their_process_is_killed,
    a_stopped_process_loses_its_keys_and_learns_so,
    settling_does_not_wait_for_the_living,
    sessions_block_signals_and_leave_no_thread_or_descriptor,
}

fn a_swap_happens_only_at_the_expected_revision(site: &Site) {
    let (mut one, mut other) = (site.open(), site.open());
    assert_eq!(one.get("k"), (0, vec![]));
    assert_eq!(one.try_write(put("k", "no").expecting(1)), None);
    let first = one.write(put("k", "first").expecting(0));
    assert_eq!(other.get("k"), (first, b"first".into()));
    assert_eq!(other.try_write(put("k", "no").expecting(0)), None);
    let second = other.write(put("k", "").expecting(first));
    assert_eq!(one.try_write(put("k", "no").expecting(first)), None);
    assert_eq!(one.get("k"), (second, vec![]));
    let third = one.write(put("k", "third"));
    assert!(0 < first && first < second && second < third);
    assert_eq!(other.get("k"), (third, b"third".into()));
    assert_eq!([one.get(""), one.get("kk")], [(0, vec![]), (0, vec![])]);
}

fn a_write_can_depend_on_another_key(site: &Site) {
    let (mut one, mut other) = (site.open(), site.open());
    let first = one.write(put("k", "first").provided("guard", 0));
    let guard = other.write(put("guard", "as it was"));
    assert_eq!(one.try_write(put("k", "no").provided("guard", 0)), None);
    assert_eq!(one.try_write(put("k", "no").provided("guard", first)), None);
    let second = one.write(put("k", "second").provided("guard", guard));
    assert_eq!(other.get("k"), (second, b"second".into()));
    assert_eq!(other.get("guard"), (guard, b"as it was".into()));
}

fn a_watch_reports_what_exists_and_then_each_change_under_its_prefix(site: &Site) {
    let (mut writer, mut watcher) = (site.open(), site.open());
    let mut write = |key: &str, value: &str| written(key, writer.write(put(key, value)), value);
    let outside = ["a", "a.", "a0", "b/"];
    outside.iter().for_each(|key| drop(write(key, "outside")));
    write("a/1", "overwritten");
    let present = [write("a/", ""), write("a/1", "one"), write("a/\u{10ffff}\n", "odd")];
    assert_eq!(watcher.watch("a/"), present);
    assert_eq!(watcher.watch("none/"), []);
    assert_eq!(site.open().watch("").len(), outside.len() + present.len());
    let changes: Vec<_> = (0..60)
        .map(|step| {
            write(outside[step % 4], "outside");
            write(&format!("a/{}", step % 7), ["", "same", "same"][step % 3])
        })
        .collect();
    changes.into_iter().for_each(|change| assert_eq!(watcher.next(), change));
    watcher.idle(Duration::from_millis(100));
}

fn a_watch_begins_before_the_next_request(site: &Site) {
    for key in (0..20).map(|round| format!("{round}/")) {
        let mut session = site.open();
        session.0.watch(&key);
        let revisions = ["1", "2"].map(|value| session.write(put(&key, value)));
        assert_eq!(session.next(), Event::Synced(key.clone()));
        assert_eq!(session.next(), written(&key, revisions[0], "1"));
        assert_eq!(session.next(), written(&key, revisions[1], "2"));
    }
}

fn many_clients_count_with_none_lost_or_doubled(site: &Site) {
    let mut sessions: Vec<_> = (0..32).map(|_| site.open()).collect();
    sessions.iter_mut().for_each(|session| assert_eq!(session.watch("n"), []));
    let counts: Vec<_> = thread::scope(|scope| {
        let count = |session| scope.spawn(move || thrice(session));
        let counters: Vec<_> = sessions.iter_mut().map(count).collect();
        counters.into_iter().flat_map(|counter| counter.join().unwrap()).collect()
    });
    let seen = |session: &mut Session| counts.iter().map(|_| session.next()).collect::<Vec<_>>();
    let orders: Vec<_> = sessions[1..].iter_mut().map(seen).collect();
    assert!(orders.iter().all(|order| *order == orders[0]));
    sessions[0].expect_counts("n", counts);
}

fn thrice(session: &mut Session) -> [Event; 3] {
    [(); 3].map(|()| session.count("n"))
}

fn large_values_arrive_whole_and_too_large_ones_are_refused(site: &Site) {
    let (mut writer, mut watcher) = (site.open(), site.open());
    watcher.watch("big/");
    let mut all = Vec::new();
    for index in 0..6 {
        let value: Vec<_> = (0..1_000_000u32).map(|at| (at % 257 + index) as u8).collect();
        let key = format!("big/{index}");
        let revision = writer.write(put(&key, &value));
        assert!(watcher.get(&key) == (revision, value.clone()));
        all.push(written(&key, revision, value));
    }
    assert!(all.iter().all(|event| watcher.next() == *event));
    assert!(site.open().watch("big/") == all);

    for bytes in [1_100_000, 5_000_000] {
        let deadline = far();
        site.open().0.write(put("big/huge", vec![1; bytes]), deadline).unwrap_err();
        assert!(Instant::now() < deadline);
    }
    assert_eq!(watcher.get("big/huge").0, 0);
}

fn a_wake_ends_a_wait_even_if_it_comes_first(site: &Site) {
    let mut session = site.open();
    let (waker, deadline) = (session.0.waker(), far());
    assert_eq!(session.0.next_event(Instant::now()).unwrap(), None);
    waker.wake();
    session.get("a request does not use the wake up");
    assert_eq!(session.0.next_event(deadline).unwrap(), None);
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(100));
            waker.wake();
        });
        assert_eq!(session.0.next_event(deadline).unwrap(), None);
    });
    assert!(Instant::now() < deadline);
    drop(session);
    waker.wake();
}

fn leased_keys_go_with_the_session_that_wrote_them_last(site: &Site) {
    let (mut first, mut second, mut watcher) = (site.open(), site.open(), site.open());
    ["mine", "taken", "kept"].iter().for_each(|key| _ = first.write(put(key, "1").leased()));
    first.write(put("lasting", "1"));
    second.write(put("taken", "2").leased());
    second.write(put("kept", "2"));
    assert_eq!(second.try_write(put("mine", "2").expecting(0).leased()), None);
    assert_eq!(watcher.watch("").len(), 4);
    drop(first);
    assert_eq!(watcher.next(), gone("mine"));
    assert_eq!(watcher.get("taken").1, b"2");
    drop(second);
    assert_eq!(watcher.next(), gone("taken"));
    let again = watcher.write(put("mine", "3").expecting(0));
    assert_eq!(watcher.next(), written("mine", again, "3"));
    assert_eq!([watcher.get("kept").1, watcher.get("lasting").1], [b"2", b"1"]);
}

fn an_idle_session_keeps_its_keys(site: &Site) {
    let [mut attending, mut absent] = ["attending", "absent"].map(|key| {
        let mut session = site.open_for(SHORT_LEASE);
        session.write(put(key, key).leased());
        session
    });
    attending.0.attend();
    attending.idle(SHORT_LEASE * 3 / 2);
    assert_eq!(attending.get("absent").1, b"absent");
    assert_eq!(absent.get("attending").1, b"attending");
}

fn hold_a_key() -> Session {
    let mut session = Site::inherited().open_for(SHORT_LEASE);
    session.0.attend();
    session.write(put("held", "").leased());
    session
}

fn leased_keys_go_when_their_process_is_killed(site: &Site) {
    site.job(1).victim(0).run_with(
        |_| drop(hold_a_key().outage()),
        |job| {
            let mut watcher = site.open();
            eventually("the key", || (watcher.get("held").0 > 0).then_some(()));
            assert_eq!(watcher.watch("held").len(), 1);
            job.signal(0, Signal::KILL);
            assert_eq!(watcher.next(), gone("held"));
        },
    );
}

fn a_stopped_process_loses_its_keys_and_learns_so(site: &Site) {
    site.job(1).run_with(
        |rank| {
            let mut session = hold_a_key();
            rank.post("held");
            assert!(!session.outage().is_final());
            session.0.write(put("held", "late"), far()).unwrap_err();
        },
        |job| {
            let mut watcher = site.open();
            job.wait_for("held");
            assert_eq!(watcher.watch("held").len(), 1);
            job.signal(0, Signal::STOP);
            assert_eq!(watcher.next(), gone("held"));
            job.resume(0);
            job.wait_for_exit(0);
            assert_eq!(watcher.get("held").0, 0);
        },
    );
}

fn settling_does_not_wait_for_the_living(site: &Site) {
    let mut sessions = Vec::new();
    for count in 0..5 {
        let mut session = site.open();
        session.0.settle(far()).unwrap();
        assert_eq!(session.watch("").len(), count);
        session.write(put(&count.to_string(), "").leased());
        sessions.push(session);
    }
}

fn sessions_block_signals_and_leave_no_thread_or_descriptor(site: &Site) {
    site.job(1).run(|_| {
        let list = |folder| -> Vec<_> {
            fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
        };
        let (threads, files) = (list("/proc/self/task"), list("/proc/self/fd"));
        for _ in 0..20 {
            let mut session = Site::inherited().open();
            session.watch("a");
            session.watch("b");
            session.write(put("a", "").leased());
            for task in list("/proc/self/task").iter().filter(|task| !threads.contains(task)) {
                // One of the last session's may be just leaving.
                let Ok(status) = fs::read_to_string(task.join("status")) else { continue };
                let blocked = status.lines().find_map(|line| line.strip_prefix("SigBlk:\t"));
                let blocked = u64::from_str_radix(blocked.unwrap(), 16).unwrap();
                assert!(blocked & (1 << (libc::SIGINT - 1)) != 0 || status.contains("Threads:\t0"));
            }
        }
        assert_eq!(list("/proc/self/fd"), files);
        eventually("the threads end", || (list("/proc/self/task") == threads).then_some(()));
    });
}
