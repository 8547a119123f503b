//! The ranks of a benchmark: jobs that the command starts of itself, or a launcher's.

use std::fs::{self, File};
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::{env, io, process};

use ringfold::{Group, Options};
use ringfold_engine::settings::Settings;
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Failed, TRANSPORT_VARIABLE, TRANSPORTS, explain, fail, refuse, set, transports};
use crate::launch::{Gpus, Job};
use crate::run::parse_ranks;

pub(super) const RANKS_DEFAULT: usize = 2;
const IPC_VARIABLE: &str = "RINGFOLD_CUDA_IPC";

#[derive(clap::Args)]
pub(super) struct Ranks {
    /// How many ranks to start, unless a launcher has started them [default: 2]
    #[arg(short = 'n', long, value_name = "N", value_parser = parse_ranks)]
    ranks: Option<usize>,

    /// Transports to set side by side, each in a job of its own; one only under a launcher [default: shm,tcp]
    #[arg(long, value_name = "LIST", value_delimiter = ',', value_parser = TRANSPORTS)]
    transport: Vec<String>,

    /// Print JSON instead of a table
    #[arg(long)]
    pub(super) json: bool,

    /// Where rank 0 leaves its figures for the `bench` that started the job
    #[arg(long, hide = true)]
    report_to: Option<PathBuf>,
}

impl Ranks {
    /// Of a job that we start.
    pub(super) fn count(&self) -> usize {
        self.ranks.unwrap_or(RANKS_DEFAULT)
    }

    /// Runs our own command line, which starts with `command`, as a job on each transport.
    pub(super) fn start<Run: DeserializeOwned>(
        &self,
        command: &[&str],
    ) -> Result<Vec<Run>, Failed> {
        let start =
            |it: &String| job(command, None, self.count(), Gpus::None, &[(TRANSPORT_VARIABLE, it)]);
        transports(&self.transport).iter().map(start).collect()
    }

    /// The same for `bench --device cuda`. Unless the user has chosen, it sets staging beside the
    /// best path.
    pub(super) fn start_on_gpus<Run: DeserializeOwned>(&self) -> Result<Vec<Run>, Failed> {
        let start = |env: &[(&str, &str)]| job(&["bench"], None, self.count(), Gpus::Auto, env);
        if !self.transport.is_empty() || set(TRANSPORT_VARIABLE).is_some() {
            let transports = transports(&self.transport);
            return transports.iter().map(|it| start(&[(TRANSPORT_VARIABLE, it)])).collect();
        }
        let is_open = self.count() > 1 && set(IPC_VARIABLE).is_none();
        let staged = is_open.then_some(&[(IPC_VARIABLE, "0")][..]);
        [&[][..]].into_iter().chain(staged).map(start).collect()
    }

    /// Those with which a rank joins its job.
    pub(super) fn options(&self, settings: &Settings) -> Result<Options, Failed> {
        check_count(self.ranks, settings)?;
        match &self.transport[..] {
            _ if self.is_handed_over() => Ok(Options::new()),
            [] => Ok(Options::new()),
            [only] => Ok(Options::new().set("transport", only)),
            _ => Err(refuse(format!(
                "under a launcher, --transport takes one transport; to allow several, set {TRANSPORT_VARIABLE}"
            ))),
        }
    }

    /// Whether a `bench` started this job, and will report on it.
    pub(super) fn is_handed_over(&self) -> bool {
        self.report_to.is_some()
    }

    /// Gives the figures to the `bench` that started this job, and says whether one did.
    pub(super) fn hand_over(&self, group: &Group, run: &impl Serialize) -> Result<bool, Failed> {
        if let Some(path) = self.report_to.as_ref().filter(|_| group.rank() == 0) {
            leave(path, run)?;
        }
        Ok(self.is_handed_over())
    }
}

/// Refuses an `-n` that is not the size of the launcher's job.
pub(super) fn check_count(ranks: Option<usize>, settings: &Settings) -> Result<(), Failed> {
    match ranks.zip(settings.size) {
        Some((ranks, size)) if ranks != size => Err(refuse(format!(
            "-n is {ranks}, but the launcher started {size}; under a launcher, leave it out"
        ))),
        _ => Ok(()),
    }
}

/// Leaves a job's figures where `--report-to` says.
pub(super) fn leave(path: &Path, run: &impl Serialize) -> Result<(), Failed> {
    fs::write(path, serde_json::to_vec(run).map_err(fail)?)
        .map_err(|error| fail(format!("cannot write {}: {error}", path.display())))
}

/// Runs our own command line, which starts with `command`, as a job with one more `option`.
pub(super) fn job<Run: DeserializeOwned>(
    command: &[&str],
    option: Option<&str>,
    ranks: usize,
    gpus: Gpus,
    env: &[(&str, &str)],
) -> Result<Run, Failed> {
    let cannot = |error: io::Error| fail(format!("cannot start the ranks: {error}"));
    // A file with no name of its own, so that nothing is left behind however we end.
    let figures = memfd_create("figures", MemfdFlags::CLOEXEC).map_err(|it| cannot(it.into()))?;
    let report_to = format!("--report-to=/proc/{}/fd/{}", process::id(), figures.as_raw_fd());
    let words = command.iter().chain(&option).map(Into::into).chain([report_to.into()]);
    let job = Job {
        args: words.chain(env::args_os().skip(1 + command.len())).collect(),
        env: env.iter().map(|&(name, value)| (name.into(), value.into())).collect(),
        gpus,
        label: false,
        ..Job::new(env::current_exe().map_err(cannot)?, ranks)
    };
    let outcome = job.run().map_err(|error| explain(error.exit_code(), error))?;
    outcome.report();
    match (outcome.exit_code(), outcome.interrupt) {
        (0, None) => serde_json::from_reader(io::BufReader::new(File::from(figures)))
            .map_err(|error| fail(format!("cannot read rank 0's figures: {error}"))),
        (0, Some(signal)) => Err(Failed(128 + signal as u8)),
        (code, _) => Err(Failed(code)),
    }
}
