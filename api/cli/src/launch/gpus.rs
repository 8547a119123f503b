//! Which GPU each slot has.
//!
//! Slots take the GPUs in turn, so a worker's is the one that `LOCAL_RANK` would lead it to. The
//! driver is asked by a probe, so that no launcher holds a GPU. The probe is the front's child, and so
//! no part of the job: the keeper would wait for it to go, and a stuck driver may not let it.

use std::env;
use std::ffi::{OsStr, OsString};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Command, ExitCode};
use std::time::{Duration, Instant};

use ringfold_transport::pci::{self, Address};

use super::probe::{self, Probe};
use super::{Error, Gpus, Job, remark};

pub(crate) const SUBCOMMAND: &str = "list-gpus";

/// A driver with no persistence daemon takes seconds for each GPU. A broken one can take for ever.
const PROBE_WITHIN: Duration = Duration::from_secs(30);
/// The kernel's driver, a container's share of it, and WSL's.
const SIGNS_OF_A_DRIVER: [&str; 3] = ["/proc/driver/nvidia", "/dev/nvidiactl", "/dev/dxg"];
const VISIBLE: &str = "CUDA_VISIBLE_DEVICES";

/// The addresses of the GPUs by ordinal, or why there are none.
pub(super) type Survey = Result<Vec<String>, String>;

/// The probe.
pub(crate) fn main() -> ExitCode {
    let survey: Survey =
        pci::visible_gpus().map(|all| all.iter().map(Address::to_string).collect());
    probe::answer(&survey)
}

/// Asks the driver, if the job calls for that. `sleep` waits for a descriptor until a deadline, and
/// may give the job up.
pub(super) fn survey(
    job: &Job,
    mut sleep: impl FnMut(BorrowedFd<'_>, Instant) -> Result<(), Error>,
) -> Result<Survey, Error> {
    if job.gpus == Gpus::None || (job.gpus == Gpus::Auto && !may_have_a_driver(job)) {
        return Ok(Ok(Vec::new()));
    }
    let mut command = Probe::command(SUBCOMMAND);
    command.envs(job.env.iter().cloned());
    let answer = match Probe::start(command, PROBE_WITHIN) {
        Ok(mut probe) => loop {
            sleep(probe.as_fd(), probe.deadline)?;
            if let Some(answer) = probe.take() {
                break answer;
            }
        },
        Err(silence) => Err(silence),
    };
    Ok(answer.unwrap_or_else(|silence| {
        let why = format!("the probe of CUDA's driver {silence}");
        if job.gpus == Gpus::Auto {
            remark(format!("{why}, so no worker is given a GPU; --gpus none does not ask it"));
        }
        Err(why)
    }))
}

/// The GPUs that this host's workers can see.
pub(super) struct Allotment<'a> {
    job: &'a Job,
    /// By ordinal.
    addresses: Vec<Address>,
    /// The one that the user wants all workers to have.
    chosen: Option<usize>,
}

impl<'a> Allotment<'a> {
    pub(super) fn new(job: &'a Job, survey: &Survey) -> Result<Self, Error> {
        let found: Result<Vec<Address>, _> = survey.clone().and_then(|all| match &all[..] {
            [] => Err("CUDA's driver shows none".into()),
            all => all.iter().map(|address| address.parse()).collect(),
        });
        let addresses = match job.gpus {
            Gpus::Auto | Gpus::None => found.unwrap_or_default(),
            Gpus::Isolated => found.map_err(Error::while_trying("find a GPU"))?,
        };
        // A launcher that is itself a worker has inherited that worker's GPU, and no wish of the user.
        let inherited = env::var_os("RINGFOLD_WORKER").and(env::var_os("RINGFOLD_GPU"));
        let given = variable(job, "RINGFOLD_GPU")
            .filter(|it| !it.is_empty() && Some(it) != inherited.as_ref());
        let chosen = given.filter(|_| !addresses.is_empty()).map(|text| {
            let (ordinal, count) =
                (text.to_str().and_then(|it| it.trim().parse().ok()), addresses.len());
            ordinal.filter(|&ordinal| ordinal < count).ok_or_else(|| {
                let last = count - 1;
                Error::Usage(format!("RINGFOLD_GPU is {text:?}, but the GPUs here are 0 to {last}"))
            })
        });
        Ok(Self { job, addresses, chosen: chosen.transpose()? })
    }

    fn ordinal(&self, slot: usize) -> Option<usize> {
        self.chosen.or(slot.checked_rem(self.addresses.len()))
    }

    /// The NUMA node of each of the first slots' GPUs.
    pub(super) fn nodes(&self, slots: usize) -> Vec<Option<usize>> {
        let nodes: Vec<_> = self.addresses.iter().map(|gpu| gpu.locate().node).collect();
        (0..slots).map(|slot| nodes[self.ordinal(slot)?]).collect()
    }

    pub(super) fn apply(&self, slot: usize, command: &mut Command) {
        let Some(mut ordinal) = self.ordinal(slot) else { return };
        let mut visible = &self.addresses[..];
        if self.job.gpus == Gpus::Isolated {
            command.env(VISIBLE, self.name(ordinal));
            (visible, ordinal) = (&visible[ordinal..=ordinal], 0);
        }
        let addresses: Vec<_> = visible.iter().map(Address::to_string).collect();
        command.env("RINGFOLD_GPU", ordinal.to_string());
        // Workers that share a GPU may well not use it, and must not all crowd onto its NIC.
        match self.chosen.is_some() || self.job.ranks > self.addresses.len() {
            true => command.env_remove("RINGFOLD_GPU_PCI"),
            false => command.env("RINGFOLD_GPU_PCI", addresses.join(",")),
        };
    }

    /// What the driver calls a GPU before any is hidden: a number, or the id of a GPU or of a part.
    fn name(&self, ordinal: usize) -> OsString {
        let inherited = variable(self.job, VISIBLE);
        let entry =
            inherited.iter().flat_map(|it| it.as_bytes().split(|&byte| byte == b',')).nth(ordinal);
        entry.map_or(ordinal.to_string().into(), |entry| OsStr::from_bytes(entry).into())
    }
}

/// As the workers will have it.
fn variable(job: &Job, name: &str) -> Option<OsString> {
    let given = job.env.iter().rfind(|(given, _)| given == name);
    given.map(|(_, value)| value.clone()).or_else(|| env::var_os(name))
}

/// Spares a host with no GPU the start of a process.
fn may_have_a_driver(job: &Job) -> bool {
    let libraries = variable(job, "LD_LIBRARY_PATH");
    SIGNS_OF_A_DRIVER.iter().any(|sign| Path::new(sign).exists())
        || libraries.iter().flat_map(env::split_paths).any(|it| it.join("libcuda.so.1").exists())
}
