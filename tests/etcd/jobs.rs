//! Whole jobs whose coordinator is etcd.

use std::thread::sleep;
use std::time::Duration;

use ringfold::{ErrorKind, Group, Op};
use ringfold_tests::{Job, Rank, assert_error, oracle};
use rustix::process::Signal;

use crate::cluster::Cluster;
use crate::session::{Site, eventually};

fn job(site: &Site, size: usize) -> Job {
    site.job(size).set("LIVENESS", "5s")
}

fn check(group: &mut Group, size: usize) {
    assert_eq!(group.size(), size);
    oracle::allreduce(group, &mut vec![0f32; 100_000], Op::Sum);
}

/// Has the test's own process do something, and waits for that.
fn ask(rank: &Rank, deed: &str) {
    rank.post(deed);
    rank.wait_for(&format!("{deed}-done"));
}

/// Trains, with an `update` each step, until some rank sees the note.
fn train_until(rank: &Rank, group: &mut Group, note: &str) {
    let (mut is_seen, size) = ([false], group.size());
    while !is_seen[0] {
        check(group, size);
        assert!(!group.update().unwrap().changed);
        sleep(Duration::from_millis(20));
        is_seen = [rank.sees(note)];
        group.allreduce(&mut is_seen, Op::Or).unwrap();
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_job_forms_grows_shrinks_and_outlives_rank_0_with_etcds_leader_killed_at_each_step() {
    let mut cluster = Cluster::start();
    job(&cluster.site(), 2).newcomers(2).victim(0).run_with(
        |rank| {
            match rank.index {
                1 => ask(&rank, "form"),
                2.. => drop(rank.wait_for("grow-done")),
                _ => {}
            }
            let mut group = rank.init();
            if rank.index < 2 {
                check(&mut group, 2);
                ask(&rank, "grow");
                assert_eq!(group.resize(4).unwrap().epoch, 2);
            }
            check(&mut group, 4);
            ask(&rank, "shrink");
            if group.resize(3).unwrap().detached {
                return;
            }
            check(&mut group, 3);
            ask(&rank, "crash");
            if rank.index == 0 {
                rank.raise(Signal::KILL);
            }
            assert_error(group.barrier(), ErrorKind::PeerLost, &[&rank.name_of(0)]);
            assert_eq!(group.recover().unwrap().epoch, 4);
            assert_eq!(group.rank() == 0, rank.index == 1);
            check(&mut group, 2);
        },
        |job| {
            for deed in ["form", "grow", "shrink", "crash"] {
                job.wait_for(deed);
                cluster.restart();
                cluster.kill_leader();
                job.post(&format!("{deed}-done"));
            }
        },
    );
}

#[test]
#[ignore = "needs etcd"]
fn with_all_of_etcd_down_a_group_trains_on_and_it_changes_again_when_etcd_is_back() {
    let mut cluster = Cluster::start();
    let address = cluster.address();
    job(&cluster.site(), 3).run_with(
        |rank| {
            let mut group = rank.init();
            check(&mut group, 3);
            rank.post("formed");
            train_until(&rank, &mut group, "down");
            let error = assert_error(group.resize(2), ErrorKind::CoordinatorLost, &["etcd://"]);
            rank.post_text("refused", &error.to_string());
            train_until(&rank, &mut group, "back");
            assert_eq!(group.resize(2).unwrap().detached, rank.index == 2);
            if rank.index < 2 {
                check(&mut group, 2);
            }
        },
        |job| {
            job.wait_for("formed");
            cluster.kill_all();
            job.post("down");
            let message = job.wait_for("refused");
            assert!(message.contains(&address) && message.contains("refused"), "{message}");
            cluster.restart();
            // The leases from before run out meanwhile, and must take no member with them.
            sleep(Duration::from_secs(8));
            job.post("back");
        },
    );
}

#[test]
#[ignore = "needs etcd"]
fn a_proposal_to_a_frozen_etcd_does_not_stop_the_training() {
    let cluster = Cluster::start();
    job(&cluster.site(), 2).set("LIVENESS", "10m").set("TIMEOUT", "20s").run_with(
        |rank| {
            let mut group = rank.init();
            rank.meet("formed", 2);
            ask(&rank, "freeze");
            for _ in 0..1000 {
                if rank.index == 1 {
                    _ = group.propose(3);
                }
                assert!(!group.update().unwrap().changed);
            }
            check(&mut group, 2);
        },
        |job| {
            job.wait_for("freeze");
            (0..3).for_each(|member| cluster.freeze(member));
            job.post("freeze-done");
        },
    );
}

#[test]
#[ignore = "needs etcd"]
fn a_job_is_not_misled_by_what_killed_jobs_have_left() {
    let cluster = Cluster::start();
    let site = cluster.site();
    let run_again = |size: usize| {
        job(&site, size).newcomers(1).run(|rank| {
            let mut group = rank.init();
            if rank.index < size {
                assert_eq!(group.epoch(), 1);
                assert!(!group.update().unwrap().changed);
                group.resize(size + 1).unwrap();
            }
            check(&mut group, size + 1);
        });
    };

    // One that has changed its view and asked for another size.
    job(&site, 3).victim(0).victim(1).run(|rank| {
        let mut group = rank.init();
        if !group.resize(2).unwrap().detached {
            group.propose(1).unwrap();
            sleep(Duration::from_millis(200));
            rank.meet("proposed", 2);
            rank.raise(Signal::KILL);
        }
    });
    run_again(2);

    // One that was forming, and lacked only a rank that the next job has.
    job(&site, 3).victim(0).victim(1).run_with(
        |rank| assert!(rank.index == 2 || ringfold::init().is_err()),
        |job| {
            let cards = || site.open().watch("join/").len();
            eventually("two cards", || (cards() == 2).then_some(()));
            (0..2).for_each(|rank| job.signal(rank, Signal::KILL));
        },
    );
    run_again(3);
}

#[test]
#[ignore = "needs etcd"]
fn two_jobs_form_at_once_in_one_etcd() {
    let cluster = Cluster::start();
    let place = |job: Job, index| {
        job.set_on(index, "RANK", index / 2).set_on(index, "SECRET", format!("job {}", index % 2))
    };
    (0..4).fold(job(&cluster.site(), 4).set("SIZE", 2), place).run(|rank| {
        let (mut group, mut indices) = (rank.init(), [1u8 << rank.index]);
        group.allreduce(&mut indices, Op::Sum).unwrap();
        assert_eq!(indices, [0b101 << (rank.index % 2)]);
    });
}
