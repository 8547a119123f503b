//! The ways in which a group forms, and fails to.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use ringfold::{ErrorKind, Op, Options};
use ringfold_tests::{Job, Rank, artifacts, assert_error, on_each_transport, oracle, stdout_of};
use rustix::process::Signal;

/// Rank 0 picks a free port for the store. No other test can take it, as the address is ours.
fn tcp_coordinator(rank: &Rank) -> String {
    if rank.index == 0 {
        let [_, high, middle, low] = std::process::id().to_be_bytes();
        let listener = TcpListener::bind(format!("127.{}.{middle}.{low}:0", high + 1)).unwrap();
        let address = listener.local_addr().unwrap();
        // It would otherwise take connections that are meant for the store.
        drop(listener);
        rank.post_text("address", &address.to_string());
    }
    rank.wait_for("address")
}

#[test]
fn the_example_runs_under_the_launcher_and_alone() {
    let example = artifacts().join("examples/average");
    let launched = stdout_of(
        Command::new(artifacts().join("ringfold")).args(["run", "-n", "4", "--"]).arg(&example),
    );
    (0..4).for_each(|rank| {
        assert!(
            launched.contains(&format!("[{rank}] rank {rank} of 4: weight 1, mean gradient 1.5")),
            "{launched}"
        )
    });
    assert_eq!(
        stdout_of(Command::new(example).env_clear()),
        "rank 0 of 1: weight 1, mean gradient 0\n"
    );
}

#[test]
fn threads_of_one_process_form_a_group_configured_in_code() {
    for transport in ["shm", "tcp"] {
        let coordinator = format!("unix:threads-{}-{transport}", std::process::id());
        let options =
            Options::new().size(5).coordinator(coordinator).secret("s").set("transport", transport);
        std::thread::scope(|scope| {
            for (rank, options) in (0..5).map(|rank| (rank, options.clone().rank(rank))) {
                scope.spawn(move || {
                    let mut group = ringfold::init_with(&options).unwrap();
                    assert_eq!(
                        (group.rank(), group.size(), group.local_rank(), group.local_size()),
                        (rank, 5, rank, 5)
                    );
                    let mut shared = group.alloc::<f32>(70_001).unwrap();
                    oracle::allreduce(&mut group, &mut shared, Op::Sum);
                    oracle::allreduce(&mut group, &mut vec![0i64; 70_001], Op::Max);
                });
            }
        });
    }
}

#[test]
fn ranks_start_in_any_order_and_junk_on_the_port_delays_nobody() {
    Job::new(3).run(|rank| {
        let address = tcp_coordinator(&rank);
        let mut junk = Vec::new();
        match rank.index {
            0 => std::thread::sleep(Duration::from_millis(300)),
            1 => {
                while junk.len() < 20 {
                    junk.extend(
                        TcpStream::connect(&address)
                            .inspect_err(|_| std::thread::sleep(Duration::from_millis(10))),
                    );
                }
                junk[0].write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
                junk[1].write_all(&[4, 0, 0, 0, 1, 2, 3, 4]).unwrap();
                junk[2].write_all(&[40, 0]).unwrap();
            }
            _ => {}
        }
        let mut group = ringfold::init_with(&Options::new().coordinator(address)).unwrap();
        oracle::allreduce(&mut group, &mut [0u32; 5], Op::Sum);
    });
}

#[test]
fn two_groups_of_the_same_processes_do_not_mix() {
    for job in on_each_transport(3) {
        job.run(|rank| {
            let mut first = rank.init();
            let mut second = ringfold::init_with(&Options::new().rank(2 - rank.index)).unwrap();
            for count in [1, 5000, 90_000] {
                oracle::broadcast(&mut second, &mut vec![0u8; count], 0);
                oracle::allreduce(&mut first, &mut vec![0u64; count], Op::Sum);
            }
        });
    }
}

#[test]
fn a_missing_rank_is_listed_at_the_deadline() {
    Job::new(2).set("SIZE", 4).set_on(1, "TIMEOUT", "3s").run(|rank| match rank.index {
        0 => drop(assert_error(ringfold::init(), ErrorKind::PeerLost, &["rank 1", "gave up"])),
        _ => {
            rank.wait_for("pid-0");
            assert_eq!(
                assert_error(
                    ringfold::init(),
                    ErrorKind::Timeout,
                    &["rank 2, rank 3 did not join"]
                )
                .rank(),
                Some(2)
            );
        }
    });
}

#[test]
fn an_absent_coordinator_is_named_at_the_deadline() {
    Job::new(1).set("RANK", 1).set("SIZE", 2).set("TIMEOUT", "200ms").run(|_| {
        assert_error(ringfold::init(), ErrorKind::Timeout, &["unix:test-", "refused"]);
    });
}

#[test]
fn a_wrong_secret_is_refused_without_being_shown() {
    Job::new(2).set_on(1, "SECRET", "hunter2").victim(0).run_with(
        |rank| {
            let error = assert_error(ringfold::init(), ErrorKind::Mismatch, &["different secret"]);
            assert!(!error.to_string().contains("hunter2"));
            rank.post("refused");
        },
        |running| {
            running.wait_for("refused");
            running.signal(0, Signal::KILL);
        },
    );
}

#[test]
fn differing_settings_are_refused_on_every_rank_saying_which() {
    for (name, value) in [("LIVENESS", "7s"), ("ALLREDUCE_ALGORITHM", "ring")] {
        Job::new(3).set_on(2, name, value).run(|rank| {
            let error = assert_error(
                ringfold::init(),
                ErrorKind::Mismatch,
                &[name, value, &rank.name_of(2)],
            );
            assert_eq!(error.rank(), Some(2));
        });
    }
    Job::new(2)
        .set_on(1, "SIZE", 3)
        .run(|_| drop(assert_error(ringfold::init(), ErrorKind::Mismatch, &["RINGFOLD_SIZE"])));
    Job::new(2).set_on(0, "TRANSPORT", "shm").set_on(1, "TRANSPORT", "tcp").run(|_| {
        assert_error(
            ringfold::init(),
            ErrorKind::Mismatch,
            &["RINGFOLD_TRANSPORT", "shares no memory"],
        );
    });
}

#[test]
fn a_rank_claimed_twice_is_refused_once() {
    Job::new(4).set("SIZE", 3).set_on(3, "RANK", 1).run(|rank| {
        if rank.index == 2 {
            rank.wait_for("refused");
        }
        match ringfold::init() {
            Ok(mut group) => oracle::allreduce(&mut group, &mut [0u8; 3], Op::Sum),
            refused => {
                assert_error(refused, ErrorKind::InvalidArgument, &["already joined", "rank 1"]);
                rank.post("refused");
            }
        }
    });
}

#[test]
fn a_one_host_job_listens_on_no_port() {
    Job::new(2).run(|rank| {
        let _group = rank.init();
        let links = std::fs::read_dir("/proc/self/fd")
            .unwrap()
            .filter_map(|entry| std::fs::read_link(entry.unwrap().path()).ok());
        let ours: Vec<_> = links.map(|link| link.display().to_string()).collect();
        let tcp = std::fs::read_to_string("/proc/net/tcp").unwrap();
        let inodes = tcp
            .lines()
            .skip(1)
            .map(|line| format!("socket:[{}]", line.split_whitespace().nth(9).unwrap()));
        assert_eq!(inodes.filter(|inode| ours.contains(inode)).count(), 0);
        assert!(ours.iter().any(|link| link.starts_with("socket:")));
    });
}
