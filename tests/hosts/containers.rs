//! Who shares memory with whom.

use std::fs;

use ringfold::{ErrorKind, Op, Transport};
use ringfold_tests::{assert_error, oracle, with_hosts};
use rustix::process::{DumpableBehavior, Signal, set_dumpable_behavior};

use crate::{exercise, join_and_exercise};

const SHARE_DEV_SHM: &str = "mount --bind /run/hosts/shm /dev/shm";
const FILL_DEV_SHM: &str =
    "mount -o remount,size=4k /dev/shm; head -c 4096 /dev/zero >/dev/shm/ballast";

#[test]
#[ignore = "needs root"]
fn a_tiny_full_or_absent_dev_shm_does_not_matter() {
    with_hosts(3, |hosts| {
        hosts.on(1, "mount -o remount,size=4k /dev/shm");
        hosts.on(2, FILL_DEV_SHM);
        hosts.on(3, "mount -t tmpfs tmpfs /dev; test ! -e /dev/shm");
        let placement = [1, 1, 2, 2, 3, 3];
        hosts.job(&placement).run(|_| drop(join_and_exercise(&placement)));
    });
}

#[test]
#[ignore = "needs root"]
fn ranks_that_may_not_trace_each_other_share_memory() {
    with_hosts(1, |hosts| {
        let powerless = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"];
        hosts.job(&[1, 1]).under(0, &powerless).under(1, &powerless).run(|rank| {
            set_dumpable_behavior(DumpableBehavior::NotDumpable).unwrap();
            let mut group = join_and_exercise(&[1, 1]);
            let peer = rank.wait_for(&format!("pid-{}", 1 - rank.index));
            let denied = fs::File::open(format!("/proc/{peer}/mem")).unwrap_err();
            assert_eq!(denied.kind(), std::io::ErrorKind::PermissionDenied);
            let mut shared = group.alloc::<f32>(100_000).unwrap();
            oracle::allreduce(&mut group, &mut shared, Op::Sum);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn one_hostname_does_not_make_ranks_local() {
    with_hosts(2, |hosts| {
        hosts.on_each("hostname twin");
        let placement = [1, 2, 1, 2];
        hosts.job(&placement).run(|_| assert_eq!(join_and_exercise(&placement).local_size(), 2));
    });
}

#[test]
#[ignore = "needs root"]
fn two_hostnames_and_pid_namespaces_do_not_keep_the_containers_of_a_pod_apart() {
    with_hosts(2, |hosts| {
        let setup = r#"hostname sidecar; mount -t tmpfs tmpfs /dev/shm; exec "$@""#;
        let container = [
            "unshare",
            "--uts",
            "--ipc",
            "--mount",
            "--pid",
            "--kill-child",
            "sh",
            "-ec",
            setup,
            "sh",
        ];
        let placement = [1, 1, 2];
        hosts.job(&placement).under(1, &container).run(|_| drop(join_and_exercise(&placement)));
    });
}

#[test]
#[ignore = "needs root"]
fn containers_with_a_common_dev_shm_share_memory_and_leave_nothing_in_it() {
    with_hosts(4, |hosts| {
        (1..=3).for_each(|host| drop(hosts.on(host, SHARE_DEV_SHM)));
        hosts.job(&[1, 4, 2, 3, 2, 4]).run(|_| {
            let _group = join_and_exercise(&[1, 4, 1, 1, 1, 4]);
            assert_eq!(fs::read_dir("/dev/shm").unwrap().count(), 0);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn newcomers_in_other_containers_come_to_share_memory_through_a_common_dev_shm() {
    with_hosts(3, |hosts| {
        hosts.on_each(SHARE_DEV_SHM);
        let job = hosts.job(&[1, 2]).newcomers(2).set("MAX_SIZE", 4);
        job.under(2, &["on", "h3"]).under(3, &["on", "h2"]).run(|rank| {
            let mut group = rank.init();
            if rank.index < 2 {
                group.resize(4).unwrap();
            }
            let others = (0..4).filter(|&peer| peer != group.rank());
            others.for_each(|peer| assert_eq!(group.transport(peer), Some(Transport::Shm)));
            exercise(&mut group);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_common_dev_shm_that_is_full_still_serves_large_buffers() {
    with_hosts(2, |hosts| {
        hosts.on_each(SHARE_DEV_SHM);
        hosts.on(1, FILL_DEV_SHM);
        hosts.job(&[1, 2]).set("TRANSPORT", "shm").run(|_| {
            let mut group = join_and_exercise(&[1, 1]);
            let mut shared = group.alloc::<f32>(4 << 20).unwrap();
            oracle::allreduce(&mut group, &mut shared, Op::Sum);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn a_common_dev_shm_that_takes_no_file_means_tcp_and_a_warning() {
    with_hosts(2, |hosts| {
        hosts.on_each(SHARE_DEV_SHM);
        hosts.on(1, "mount -o remount,nr_inodes=1 /dev/shm");
        hosts.job(&[1, 2]).set("LOG", "warn").run_with(
            |_| drop(join_and_exercise(&[1, 2])),
            |running| {
                running.wait_for_exit(0);
                let log = running.log(0);
                assert!(log.contains("/dev/shm") && log.contains("No space left"), "{log}");
            },
        );
    });
}

#[test]
#[ignore = "needs root"]
fn a_death_in_another_container_is_named_and_leaves_nothing() {
    with_hosts(2, |hosts| {
        hosts.on_each(SHARE_DEV_SHM);
        hosts.job(&[1, 2]).victim(1).run(|rank| {
            let mut group = join_and_exercise(&[1, 1]);
            rank.meet("done", 2);
            if rank.index == 1 {
                rank.raise(Signal::KILL);
            }
            let parts = ["rank 1 (h2, ", "crashed"];
            assert_error(group.barrier(), ErrorKind::PeerLost, &parts);
            assert_eq!(fs::read_dir("/dev/shm").unwrap().count(), 0);
        });
    });
}

#[test]
#[ignore = "needs root"]
fn containers_with_no_network_meet_at_a_socket_in_dev_shm() {
    with_hosts(2, |hosts| {
        hosts.on_each(SHARE_DEV_SHM);
        let job = |placement: &[usize]| {
            let job = hosts.job(placement).set("COORDINATOR", "unix:/dev/shm/job");
            (0..placement.len()).fold(job, |job, rank| job.under(rank, &["unshare", "--net"]))
        };
        // A coordinator that is killed leaves its socket, which the next one replaces.
        job(&[1]).set("SIZE", 2).victim(0).run_with(
            |rank| drop(rank.init()),
            |running| {
                running.wait_until(|| fs::metadata("/run/hosts/shm/job").ok());
                running.signal(0, Signal::KILL);
            },
        );
        job(&[1, 2, 2]).run(|_| drop(join_and_exercise(&[1, 1, 1])));
        assert_eq!(hosts.on(1, "ls -A /dev/shm"), "");
    });
}
