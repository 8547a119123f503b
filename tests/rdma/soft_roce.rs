//! Tests that need the cables of `tests/with-soft-roce`, or that pull them.

use std::time::{Duration, Instant};

use ringfold::{ErrorKind, Op, Options, Transport};
use ringfold_tests::{Job, Rank, assert_error, oracle};
use rustix::process::{Resource, Rlimit, setrlimit};
use rustix::thread::{CapabilitySet, capabilities, set_capabilities};

use crate::assert_path;
use crate::network::{self, Change};

/// A rank for each list of devices.
fn job(transports: &str, devices: &[&str]) -> Job {
    assert!(network::is_emulated(), "this test is only for the guest");
    let job = Job::new(devices.len()).set("TRANSPORT", transports).set("LOG", "warn");
    devices.iter().enumerate().fold(job, |job, (rank, list)| job.set_on(rank, "RDMA_DEVICES", list))
}

/// Asserts that two ranks work over this transport, and give the same reason for it.
fn assert_agreed(rank: &Rank, transport: Transport, parts: &[&str]) {
    let (mut group, peer) = (rank.init(), 1 - rank.index);
    let mut buffer = group.alloc::<u32>(100_000).unwrap();
    oracle::allreduce(&mut group, &mut buffer, Op::Sum);
    assert_path(&group, peer, transport, parts);
    let path = group.path(peer).unwrap().to_string();
    rank.post_text(&format!("path-{}", rank.index), &path);
    assert_eq!(rank.wait_for(&format!("path-{peer}")), path);
}

fn run_and_expect_warning(job: Job, body: impl FnOnce(Rank), ranks: &[usize], text: &str) {
    job.run_with(body, |running| {
        for &rank in ranks {
            running.wait_for_exit(rank);
            assert!(running.log(rank).contains(text), "{text:?} is not in the log of rank {rank}");
        }
    });
}

/// For this thread and those that it starts. Root is exempt unless it gives that up.
fn limit_locked_memory(bytes: u64) {
    setrlimit(Resource::Memlock, Rlimit { current: Some(bytes), maximum: Some(bytes) }).unwrap();
    let mut sets = capabilities(None).unwrap();
    sets.effective.remove(CapabilitySet::IPC_LOCK);
    set_capabilities(None, sets).unwrap();
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
fn with_no_settings_ranks_spread_over_the_ports_and_meet_on_one_rail() {
    job("rdma", &[""; 3]).run(|rank| {
        let group = rank.init();
        for peer in (0..3).filter(|&peer| peer != rank.index) {
            let rail = peer.min(rank.index);
            let end = format!("rxe{rail}:1 (RoCE, GID 1, 198.18.0.{})", rail + 1);
            assert_path(&group, peer, Transport::Rdma, &[&format!("{end} to {end}, MTU 4096")]);
        }
    });
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
fn settings_override_what_would_be_found() {
    let job = job("rdma", &["^rxe0,^rxe1,^rxe3", "rxe3:1"]).set_on(1, "RDMA_MTU", 512);
    let job =
        job.set("RDMA_GID_INDEX", 1).set("RDMA_TRAFFIC_CLASS", 106).set("RDMA_SERVICE_LEVEL", 3);
    job.run(|rank| assert_agreed(&rank, Transport::Rdma, &["rxe2:1", "to rxe3:1", "MTU 512"]));
    let job = job.set("TRANSPORT", "rdma,tcp").set_on(1, "RDMA_GID_INDEX", 9);
    job.run(|rank| assert_agreed(&rank, Transport::Tcp, &["on rank 1, no port has GID 9"]));
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
fn a_rail_that_leads_nowhere_is_passed_over() {
    job("rdma", &["rxe0,rxe2", "rxe3"])
        .run(|rank| assert_agreed(&rank, Transport::Rdma, &["from rxe2:1", "to rxe3:1"]));
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
fn ports_that_do_not_meet_mean_tcp_or_an_error_at_both_ends() {
    let parts = ["RDMA does not work from rxe0:1", "to rxe3:1"];
    let apart = job("rdma,tcp", &["rxe0", "rxe3"]).set("TCP_STREAMS", 2);
    let body = |rank| assert_agreed(&rank, Transport::Tcp, &parts);
    run_and_expect_warning(apart.clone(), body, &[0, 1], parts[0]);
    apart.set_on(1, "TRANSPORT", "rdma").run(|_| {
        assert_error(
            ringfold::init(),
            ErrorKind::PeerLost,
            &[parts[0], "rank 1 does not allow TCP"],
        );
    });
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
fn a_rank_without_a_port_means_tcp_or_an_error_at_both_ends() {
    let why = "rank 1 has no active port among RINGFOLD_RDMA_DEVICES";
    let body = |rank| assert_agreed(&rank, Transport::Tcp, &[why]);
    run_and_expect_warning(job("rdma,tcp", &["rxe0", "mlx5_0"]), body, &[0, 1], why);
    job("rdma", &["rxe0", "mlx5_0"])
        .run(|_| _ = assert_error(ringfold::init(), ErrorKind::Mismatch, &[why]));
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
fn low_locked_memory_on_one_rank_means_tcp_or_copies_and_the_log_says_how_to_fix_it() {
    let job = job("rdma,tcp", &["rxe0", "rxe1"]);
    let no_rings = |rank: Rank| {
        (rank.index == 1).then(|| limit_locked_memory(64 << 10));
        assert_agreed(&rank, Transport::Tcp, &["on rank 1", "limited to 64 KiB"]);
    };
    run_and_expect_warning(job.clone(), no_rings, &[0, 1], "raise `ulimit -l`");
    let no_buffer = |rank: Rank| {
        (rank.index == 1).then(|| limit_locked_memory(3600 << 10));
        assert_agreed(&rank, Transport::Rdma, &[]);
    };
    run_and_expect_warning(job, no_buffer, &[1], "raise `ulimit -l`");
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
#[allow(unsafe_code)]
fn hosts_of_several_ranks_reduce_in_two_levels_and_copy_nothing_for_rdma() {
    const ALGORITHMS: [&str; 3] = ["ring", "halving-doubling", "tree"];
    let job = job("shm,rdma", &["rxe0,rxe1"; 6]);
    job.set("COORDINATOR", "127.0.0.1:29400").run(|rank| {
        // Users share no memory, so each stands for a host.
        // SAFETY: it takes only a number.
        assert_eq!(unsafe { libc::setuid(1000 + rank.index as u32 / 2) }, 0);
        for algorithm in ALGORITHMS {
            let options = Options::new().set("allreduce_algorithm", algorithm);
            let mut group = ringfold::init_with(&options).unwrap();
            let mut buffer = group.alloc::<f32>(900_001).unwrap();
            oracle::allreduce(&mut group, &mut buffer, Op::Sum);
            assert_path(&group, rank.index ^ 1, Transport::Shm, &[]);
            let mut direct_bytes = 0;
            for path in (0..6).filter_map(|peer| group.path(peer)) {
                let Some(counters) = path.counters().filter(|it| it.direct_bytes > 0) else {
                    continue;
                };
                let is_on_our_rail = path.reason().contains(&format!("to rxe{}", rank.index % 2));
                assert!(is_on_our_rail && counters.copied_bytes == 0, "{path}: {counters:?}");
                direct_bytes += counters.direct_bytes;
            }
            assert!(direct_bytes >= 4 * 400_000, "{algorithm} sent {direct_bytes} bytes");
        }
    });
}

/// Two ranks make a call that begins just after rank 0's cable is pulled.
fn call_while_unplugged(rank: &Rank) -> ringfold::Result<()> {
    let mut group = rank.init();
    let mut buffer = group.alloc::<u32>(100_000).unwrap();
    oracle::allreduce(&mut group, &mut buffer, Op::Sum);
    oracle::fill(&mut buffer, rank.index, Op::Sum);
    rank.meet("warm", 2);
    rank.post("ready");
    rank.wait_for("unplugged");
    group.allreduce(&mut buffer, Op::Sum)?;
    oracle::assert_reduced(&buffer, 0..2, Op::Sum);
    Ok(())
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
fn a_link_that_is_down_for_two_seconds_ends_nothing() {
    job("rdma", &["rxe0", "rxe1"]).run_with(
        |rank| call_while_unplugged(&rank).unwrap(),
        |running| {
            running.wait_for("ready");
            let _cable = Change::unplug("port0");
            running.post("unplugged");
            std::thread::sleep(Duration::from_secs(2));
        },
    );
}

#[test]
#[ignore = "needs the Soft-RoCE guest; tests/tiers/rdma runs it"]
fn a_link_that_stays_down_fails_both_ends_though_heartbeats_still_pass() {
    job("rdma", &["rxe0", "rxe1"]).set("LIVENESS", "4s").run_with(
        |rank| {
            let began = Instant::now();
            let error = call_while_unplugged(&rank).unwrap_err().to_string();
            assert!(error.contains("RDMA port rxe0:1") && error.contains("down for 4s"), "{error}");
            assert!(began.elapsed() >= Duration::from_secs(4));
        },
        |running| {
            running.wait_for("ready");
            let _cable = Change::unplug("port0");
            running.post("unplugged");
            (0..2).for_each(|rank| _ = running.wait_for_exit(rank));
        },
    );
}
