//! Ranks that come late, never, or from another job.

use std::io::{Read, Write};
use std::net::TcpListener;

use ringfold::ErrorKind;
use ringfold_tests::{assert_error, with_hosts};

use crate::join_and_exercise;

#[test]
#[ignore = "needs root"]
fn ranks_wait_for_the_coordinators_name_and_then_for_the_coordinator() {
    with_hosts(3, |hosts| {
        hosts.job(&[1, 2, 3]).set("COORDINATOR", "head:29400").set("LOG", "debug").run_with(
            |rank| {
                if rank.index == 0 {
                    rank.wait_for("go");
                }
                join_and_exercise(&[1, 2, 3]);
            },
            |running| {
                running.wait_until(|| running.log(2).find("failed to lookup"));
                hosts.on_switch("echo 198.18.0.1 head >>/run/hosts/names");
                running.wait_until(|| running.log(2).find("refused"));
                running.post("go");
            },
        );
    });
}

#[test]
#[ignore = "needs root"]
fn rank_0_waits_for_its_own_name() {
    with_hosts(2, |hosts| {
        hosts.job(&[1, 2]).set("COORDINATOR", "head:29400").set("LOG", "debug").run_with(
            |_| drop(join_and_exercise(&[1, 2])),
            |running| {
                running.wait_until(|| running.log(0).find("failed to lookup"));
                hosts.on_switch("echo 198.18.0.1 head >>/run/hosts/names");
            },
        );
    });
}

#[test]
#[ignore = "needs root"]
fn the_deadline_names_what_never_came() {
    with_hosts(2, |hosts| {
        let job = hosts.job(&[1]).set("SIZE", 3).set("TIMEOUT", "1s");
        for (coordinator, parts) in [
            ("h1:29400", ["rank 1, rank 2 did not join", "h1:29400"]),
            ("head:29400", ["failed to lookup", "head:29400"]),
            ("h2:29400", ["198.18.0.2:29400: Connection refused", "that is another host"]),
        ] {
            let job = job.clone().set("COORDINATOR", coordinator);
            job.run(|_| drop(assert_error(ringfold::init(), ErrorKind::Timeout, &parts)));
        }
    });
}

#[test]
#[ignore = "needs root"]
fn two_jobs_with_one_secret_and_one_port_range_do_not_mix() {
    with_hosts(2, |hosts| {
        // Processes 0 to 2 are one job, and 3 to 7 the other.
        let placement = [1, 1, 2, 2, 1, 2, 1, 2];
        let mut job = hosts.job(&placement).set("SIZE", 3).set("PORTS", "30000-30003");
        for process in 3..8 {
            job = job.set_on(process, "RANK", process - 3).set_on(process, "SIZE", 5);
            job = job.set_on(process, "COORDINATOR", "h2:29400");
        }
        job.run(|rank| {
            let (first, second) = placement.split_at(3);
            let mut group = join_and_exercise(if rank.index < 3 { first } else { second });
            rank.meet("both-formed", 8);
            crate::exercise(&mut group);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn another_setting_on_one_host_is_refused_everywhere() {
    with_hosts(2, |hosts| {
        hosts.job(&[1, 1, 2]).set_on(2, "TCP_STREAMS", 4).run(|_| {
            let parts = ["RINGFOLD_TCP_STREAMS is 4 on rank 2 (h2, ", "1 on rank 0 (h1, "];
            assert_error(ringfold::init(), ErrorKind::Mismatch, &parts);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn another_version_is_refused_with_both_named() {
    with_hosts(2, |hosts| {
        hosts.job(&[1, 2]).run(|rank| {
            let ours = env!("CARGO_PKG_VERSION");
            if rank.index == 1 {
                assert_error(ringfold::init(), ErrorKind::Mismatch, &["h1:29400", "9.8.7", ours]);
                return rank.post("refused");
            }
            // A later release, whose greeting is longer. Every release starts it like this.
            let listener = TcpListener::bind("198.18.0.1:29400").unwrap();
            let (mut caller, _) = listener.accept().unwrap();
            let mut greeting = [0; 4 + 100];
            caller.read_exact(&mut greeting[..4 + 8 + 4]).unwrap();
            greeting[0] = 100;
            greeting[16..21].copy_from_slice(b"9.8.7");
            caller.write_all(&greeting).unwrap();
            rank.wait_for("refused");
        });
    });
}
