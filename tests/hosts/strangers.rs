//! Callers that are not part of the job.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::time::Duration;

use ringfold::{ErrorKind, Options};
use ringfold_tests::{Running, artifacts, assert_error, sockets, stdout_of, with_hosts};

use crate::{exercise, join_and_exercise};

/// The coordinator's port, and a rank's.
const PORTS: [&str; 2] = ["h1:29400", "h1:30000"];

fn call(running: &Running, address: &str) -> TcpStream {
    running.wait_until(|| TcpStream::connect(address).ok())
}

/// Whether the other end hangs up within `patience`.
fn is_dropped(mut caller: &TcpStream, patience: Duration) -> bool {
    caller.set_read_timeout(Some(patience)).unwrap();
    let outcome = caller.read_to_end(&mut Vec::new());
    !outcome.is_err_and(|error| error.kind() == std::io::ErrorKind::WouldBlock)
}

#[test]
#[ignore = "needs root"]
fn junk_and_silence_on_every_port_hold_nobody_up_and_are_dropped() {
    with_hosts(2, |hosts| {
        // Rank 1 dials rank 0's host, as the coordinator, and rank 2's, as a peer.
        let job = hosts.job(&[1, 2, 1]).set("PORTS", "30000-30001").set("LIVENESS", "60s");
        job.run_with(
            |rank| {
                if rank.index == 1 {
                    rank.wait_for("besieged");
                }
                let mut group = join_and_exercise(&[1, 2, 1]);
                rank.post("formed");
                rank.wait_for("dropped");
                exercise(&mut group);
            },
            |running| {
                let mut silent = Vec::new();
                for address in PORTS.into_iter().chain(["h1:30001"]) {
                    for junk in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0xff; 4], &[1, 0, 0, 0, 7]] {
                        let mut caller = call(running, address);
                        caller.write_all(junk).unwrap();
                        assert!(is_dropped(&caller, Duration::from_secs(20)));
                    }
                    // More than are kept. The last stops halfway through a frame.
                    silent.push(Vec::from_iter((0..300).map(|_| call(running, address))));
                    silent.last().unwrap()[299].try_clone().unwrap().write_all(&[40, 0]).unwrap();
                }
                running.post("besieged");
                running.wait_for("formed");
                let newest = || silent.iter().map(|callers| &callers[299]);
                assert!(!newest().any(|caller| is_dropped(caller, Duration::from_millis(1))));
                assert!(newest().all(|caller| is_dropped(caller, Duration::from_secs(60))));
                running.post("dropped");
            },
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_wrong_secret_is_refused_and_does_not_take_the_rank() {
    with_hosts(2, |hosts| {
        hosts.job(&[1, 2]).run(|rank| {
            if rank.index == 1 {
                let outcome = ringfold::init_with(&Options::new().secret("hunter2"));
                let parts = ["h1:29400", "different secret", "RINGFOLD_SECRET"];
                let error = assert_error(outcome, ErrorKind::Mismatch, &parts);
                assert!(!error.to_string().contains("hunter2"));
            }
            join_and_exercise(&[1, 2]);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_job_that_turns_out_to_have_one_host_closes_its_ports_but_tells_its_user_its_status() {
    // The processes among the hosts only use the command.
    if std::env::var_os("TEST_HOSTS").is_none() {
        artifacts();
    }
    let command = std::env::current_exe().unwrap().with_file_name("../ringfold");
    with_hosts(1, |hosts| {
        hosts.job(&[1, 1]).set("PORTS", "30000-30001").run_with(
            |rank| {
                let _group = join_and_exercise(&[1, 1]);
                rank.wait_until(|| sockets::tcp().is_empty());
                if rank.index == 0 {
                    let ask = || {
                        let mut ask = Command::new(&command);
                        ask.args(["status", "--wait", "1m"]);
                        ask
                    };
                    // The first view, and the socket that replaces the port, come in the background.
                    rank.wait_until(|| ask().output().unwrap().status.success());
                    let status = stdout_of(&mut ask());
                    assert!(status.contains("shm  1 pair, among ranks 0-1"), "{status}");
                    rank.post("formed");
                }
                rank.wait_for("knocked");
            },
            |running| {
                running.wait_for("formed");
                PORTS.iter().for_each(|address| drop(TcpStream::connect(address).unwrap_err()));
                running.post("knocked");
            },
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_job_with_a_private_coordinator_listens_only_on_loopback_even_for_tcp() {
    with_hosts(1, |hosts| {
        for coordinator in ["unix:job", "localhost:29400", "127.0.0.1:29400"] {
            hosts.job(&[1, 1]).set("COORDINATOR", coordinator).set("TRANSPORT", "tcp").run(
                |rank| {
                    let _group = join_and_exercise(&[0, 1]);
                    let all = sockets::tcp();
                    assert!(all.iter().any(|socket| socket.remote.is_none()));
                    assert!(all.iter().all(|socket| socket.local.ip().is_loopback()), "{all:?}");
                    rank.meet("checked", 2);
                },
            );
        }
    });
}
