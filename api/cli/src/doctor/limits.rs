//! What the kernel allows a process that is started from here.

use ringfold_engine::host::cpu_quota;
use ringfold_transport::rdma::PINNED_BYTES;
use ringfold_transport::shm::LOCAL_RANKS_MAX;
use rustix::process::{Resource, Rlimit, getrlimit};
use rustix::thread::{CapabilitySet, capabilities, sched_getaffinity};

use super::report::{Check, size};

pub(super) const TO_START_PROCESSES: &str =
    "raise `ulimit -n`, `ulimit -u` or the cgroup's pids.max, and see that /proc is mounted";

/// A rank links to at most 4 log n others, which is this many on 256 hosts.
const REMOTE_PEERS: u64 = 32;
/// A full host has a rank for each of so many GPUs.
const LOCAL_RANKS: u64 = 8;

/// A rank's descriptors: its own, for each local peer, and for each peer on another host.
const DESCRIPTORS: [u64; 3] = [16, 3, 2];

pub(super) fn locked_memory(has_rdma: bool) -> Check {
    let (mut check, limit) = (Check::default(), getrlimit(Resource::Memlock));
    let is_exempt =
        capabilities(None).is_ok_and(|it| it.effective.contains(CapabilitySet::IPC_LOCK));
    let bytes_max = limit.current.filter(|_| !is_exempt);
    check.fact("limit_bytes", bytes_max);
    let Some(bytes) = bytes_max else {
        check.ok("unlimited");
        return check;
    };
    let (shown, links) = (size(bytes), bytes / PINNED_BYTES as u64);
    let room = format!("{shown} holds {links} RDMA links of a rank");
    if !has_rdma {
        check.ok(format!("{shown}, which only RDMA would need"));
    } else if links >= REMOTE_PEERS {
        check.info(format!("{room}; an allocated buffer that does not fit beside them is copied"));
    } else {
        check.problem(
            format!("{room}, and any more fall back to TCP"),
            raise(limit, &MEMLOCK, None),
        );
    }
    check
}

pub(super) fn cpu() -> Check {
    let (mut check, quota) = (Check::default(), cpu_quota());
    let cpus = sched_getaffinity(None).unwrap_or_default().count();
    check.fact("cpus", cpus);
    check.fact("quota_cpus", quota);
    match quota.filter(|&quota| quota < f64::from(cpus)) {
        None => check.ok(format!("{cpus} usable, which no quota holds back")),
        Some(quota @ 1.0..) => check.info(format!(
            "{cpus} usable, within a quota of {quota}; ranks that outnumber that sleep between \
             messages, and small calls take longer"
        )),
        Some(quota) => check.problem(
            format!("a quota of {quota} CPUs stops even one busy rank, and all its peers wait"),
            "allow a CPU for each rank: --cpus in Docker, limits.cpu in Kubernetes, or cpu.max",
        ),
    }
    check
}

pub(super) fn descriptors() -> Check {
    let (mut check, limit) = (Check::default(), getrlimit(Resource::Nofile));
    check.fact("soft_limit", limit.current);
    check.fact("hard_limit", limit.maximum);
    let [own, local, remote] = DESCRIPTORS;
    let soft = limit.current.unwrap_or(u64::MAX);
    let beside_local = own + remote * REMOTE_PEERS;
    let needed = beside_local + local * (LOCAL_RANKS - 1);
    if soft >= needed {
        let ranks = ((soft - beside_local) / local + 1).min(LOCAL_RANKS_MAX as u64);
        check.ok(format!("{soft} a process, enough for a job with {ranks} ranks on this host"));
    } else {
        let text = format!("{soft} a process, but a rank of a large job needs {needed}");
        check.problem(text, raise(limit, &NOFILE, Some(4096)));
    }
    check
}

/// What a limit is called by `ulimit`, by Docker and limits.conf, and by systemd.
struct Names(&'static str, &'static str, &'static str);

const MEMLOCK: Names = Names("-l", "memlock", "LimitMEMLOCK");
const NOFILE: Names = Names("-n", "nofile", "LimitNOFILE");

/// A user can go as far as the hard limit. `None` is no limit at all.
fn raise(limit: Rlimit, Names(flag, name, unit): &Names, wanted: Option<u64>) -> String {
    let value = |unlimited: &str| wanted.map_or(unlimited.into(), |it| it.to_string());
    let (in_shell, in_docker, in_unit) = (value("unlimited"), value("-1"), value("infinity"));
    if limit.maximum.unwrap_or(u64::MAX) >= wanted.unwrap_or(u64::MAX) {
        return format!("run `ulimit {flag} {in_shell}`");
    }
    format!(
        "raise the hard limit: `* - {name} {in_shell}` in /etc/security/limits.conf, \
         --ulimit {name}={in_docker} in Docker, or {unit}={in_unit} in a systemd unit such as slurmd's"
    )
}
