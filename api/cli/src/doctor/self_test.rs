//! Real jobs of two ranks, one for each way that this host offers. Nothing leaves the host.

use std::error::Error;
use std::process::ExitCode;

use ringfold::{Call, Group, Op, Transport};
use ringfold_transport::random_name;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::report::Check;
use super::{Doctor, Part, limits};
use crate::launch::probe::{self, Probe, Silence};

const RANKS: usize = 2;
/// One in a flag's cache line, one in a slot, and one of several messages with a ragged end.
const COUNTS: [usize; 3] = [1, 1000, 140_009];
/// The settings that shape how data moves begin so. The rest place a rank in the user's own job.
const KEPT: [&str; 8] =
    ["ALLREDUCE_", "BARRIER_", "BROADCAST_", "CUDA_", "GPU", "RDMA_", "REPRODUCIBLE", "TCP_"];

/// One job.
#[derive(Deserialize, Serialize)]
pub(super) enum Trial {
    Shm,
    Tcp,
    /// From a port to itself.
    Rdma {
        port: String,
    },
    /// On the memory of each rank's GPU.
    Cuda {
        ordinals: [usize; RANKS],
    },
}

/// Which way the data took, where the job's name does not say it all.
type Way = Option<String>;
/// A rank's answer.
type Outcome = Result<Way, String>;
type Exercise = fn(&mut Group) -> Result<Way, Box<dyn Error>>;

pub(super) fn check(doctor: &Doctor, trials: &[Trial]) -> Check {
    let (mut check, mut facts, mut is_rdma_stuck) = (Check::default(), Vec::new(), false);
    for trial in trials {
        let name = trial.name();
        if trial.uses_rdma() && is_rdma_stuck {
            check.info(format!("{name}: not tried, since another port did not answer"));
            continue;
        }
        let outcome = trial.run(doctor);
        facts.push(json!({"job": name, "passed": matches!(outcome, Ok(Ok(_)))}));
        is_rdma_stuck |= trial.uses_rdma() && matches!(outcome, Err(Silence::Late(_)));
        match outcome {
            Ok(Ok(way)) => {
                let way = way.map(|way| format!("; {way}")).unwrap_or_default();
                check.ok(format!("{name}: {RANKS} ranks got the right results{way}"));
            }
            Ok(Err(why)) => check.problem(format!("{name}: {why}"), trial.fix()),
            Err(silence @ Silence::Unborn(_)) => {
                check.problem(format!("{name}: a rank {silence}"), limits::TO_START_PROCESSES);
            }
            Err(silence) => check.problem(format!("{name}: a rank {silence}"), trial.fix()),
        }
    }
    if trials.is_empty() {
        check.info("no transport is left to try");
    }
    check.fact("jobs", facts);
    check
}

impl Trial {
    pub(super) fn uses_rdma(&self) -> bool {
        matches!(self, Self::Rdma { .. })
    }

    fn name(&self) -> String {
        match self {
            Self::Shm => "shm".into(),
            Self::Tcp => "tcp".into(),
            Self::Rdma { port } => format!("rdma {port}"),
            Self::Cuda { .. } => "cuda".into(),
        }
    }

    fn fix(&self) -> String {
        let otherwise = match self {
            Self::Shm => {
                "let the sandbox pass descriptors over Unix sockets, or set RINGFOLD_TRANSPORT=rdma,tcp"
            }
            Self::Tcp => "let the firewall pass loopback",
            Self::Rdma { port } => &format!(
                "try the port with `ib_write_bw`, or leave it out with RINGFOLD_RDMA_DEVICES=^{port}"
            ),
            Self::Cuda { .. } => {
                "see in `nvidia-smi` that two processes can have a GPU, and try RINGFOLD_CUDA_IPC=0"
            }
        };
        format!("mend any problem above; failing that, {otherwise}")
    }

    /// The first failure is the outcome, and ends the other rank.
    fn run(&self, doctor: &Doctor) -> Result<Outcome, Silence> {
        let (name, secret) =
            random_name().and_then(|name| Ok((name, random_name()?))).map_err(Silence::Unborn)?;
        // A rank gives up before we do, since it can say what it was waiting for.
        let [timeout, liveness] =
            [doctor.timeout * 3 / 4, doctor.timeout / 2].map(|it| it.as_secs_f64().to_string());
        let start = |rank: usize| {
            let part = if let Self::Cuda { .. } = self { Part::RankOnGpu } else { Part::Rank };
            let mut command = doctor.command(part, is_kept);
            let mut set = |name, value: &str| _ = command.env(format!("RINGFOLD_{name}"), value);
            set("RANK", &rank.to_string());
            set("SIZE", &RANKS.to_string());
            // With such a coordinator, ranks listen on loopback only.
            set("COORDINATOR", &format!("unix:ringfold-{name}"));
            set("SECRET", &secret);
            set("TIMEOUT", &timeout);
            set("LIVENESS", &liveness);
            match self {
                Self::Shm => set("TRANSPORT", "shm"),
                Self::Tcp => set("TRANSPORT", "tcp"),
                Self::Rdma { port } => {
                    set("TRANSPORT", "rdma");
                    set("RDMA_DEVICES", port);
                }
                Self::Cuda { ordinals } => {
                    set("TRANSPORT", "shm,tcp");
                    set("GPU", &ordinals[rank].to_string());
                }
            }
            Probe::start(command, doctor.timeout)
        };
        let mut ranks = (0..RANKS).map(start).collect::<Result<Vec<_>, _>>()?;
        loop {
            let outcome: Outcome = Probe::next(&mut ranks)?;
            if outcome.is_err() || ranks.is_empty() {
                return Ok(outcome);
            }
        }
    }
}

fn is_kept(variable: &str) -> bool {
    let name = variable.trim_start_matches("RINGFOLD_");
    KEPT.iter().any(|start| name.starts_with(start))
}

/// The probe. Its answer gets it killed, so a rank that has passed leaves the group first. One
/// that has failed answers first, or its peer would report only that it had left.
pub(super) fn rank(exercise: Exercise) -> ExitCode {
    let mut group = match ringfold::init() {
        Ok(group) => group,
        Err(error) => return probe::answer(&Outcome::Err(error.to_string())),
    };
    let outcome = exercise(&mut group).and_then(|way| Ok(group.barrier().map(|()| way)?));
    if outcome.is_ok() {
        drop(group);
    }
    probe::answer(&outcome.map_err(|error| error.to_string()))
}

pub(super) fn on_host(group: &mut Group) -> Result<Way, Box<dyn Error>> {
    for count in COUNTS {
        let (ours, sums) = (values(group.rank(), count), sums(count));
        let (mut private, mut allocated) = (ours.clone(), group.alloc(count)?);
        allocated.copy_from_slice(&ours);
        for buffer in [&mut private[..], &mut allocated[..]] {
            group.allreduce(buffer, Op::Sum)?;
            compare("an allreduce", buffer, &sums)?;
        }
        let mut copy = ours;
        group.broadcast(&mut copy, 1)?;
        compare("a broadcast", &copy, &values(1, count))?;
    }
    let path = group.path(1 - group.rank()).filter(|it| it.transport() == Some(Transport::Rdma));
    // The reason ends with the route.
    Ok(path.and_then(|path| Some(path.reason().rsplit("; ").next()?.into())))
}

pub(super) fn on_gpu(group: &mut Group) -> Result<Way, Box<dyn Error>> {
    for count in COUNTS {
        let (mut on_host, mut on_gpu) = (values(group.rank(), count), group.alloc_device(count)?);
        on_gpu.copy_from_host(&on_host)?;
        group.run(Call::allreduce(&mut on_gpu, Op::Sum))?;
        on_gpu.copy_to_host(&mut on_host)?;
        compare("an allreduce", &on_host, &sums(count))?;
    }
    let way = match group.device_path() {
        Some("ipc") => "they used CUDA IPC",
        _ => "they staged through the host, and in a job RINGFOLD_LOG=info says why",
    };
    Ok(Some(way.into()))
}

/// Rank 0 has 1, 3, 5 and so on, and rank 1 has 2, 4, 6.
fn values(rank: usize, count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| 2 * index + 1 + rank as u32).collect()
}

fn sums(count: usize) -> Vec<u32> {
    (0..count as u32).map(|index| 4 * index + 3).collect()
}

fn compare(call: &str, found: &[u32], expected: &[u32]) -> Result<(), String> {
    if found == expected {
        return Ok(());
    }
    let wrong = found.iter().zip(expected).filter(|(found, expected)| found != expected).count();
    Err(format!("{call} got {wrong} of {} elements wrong", found.len()))
}
