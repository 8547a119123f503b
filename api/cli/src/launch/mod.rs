//! Starts the ranks of a job on this host, and sees that none of their processes outlives it.
//!
//! ```text
//! front          the process that the user started: holds the store, takes the signals
//! └─ keeper      in a session of its own: starts, stops and reaps the ranks, labels their output
//!    ├─ rank 0   each leads a process group
//!    └─ rank 1
//! ```
//!
//! There are two processes because neither can act on its own SIGKILL. Both adopt orphans, each
//! notices the other's death as the end of the socket between them, and the survivor kills
//! whatever is left.
//!
//! The separate session keeps a signal sent to the front's process group away from the ranks, so
//! they get it once, from us. It also lets rank 0 read the terminal: job control, and with it
//! SIGTTIN, applies only within the terminal's own session.
//!
//! A job has one such pair on each host, and the fronts find each other in the store: see
//! [`meeting`]. Users start them, or [`ssh`] does from one host. As the job changes size, [`staff`]
//! says which workers to start and stop.

mod channel;
mod children;
pub(crate) mod desk;
mod error;
mod front;
pub(crate) mod gpus;
pub(crate) mod hosts;
mod inbox;
pub(crate) mod keeper;
pub(crate) mod meeting;
mod outcome;
mod output;
mod place;
pub(crate) mod probe;
pub(crate) mod signals;
pub(crate) mod ssh;
mod staff;
#[allow(unsafe_code)]
mod sys;

use std::ffi::OsString;
use std::fmt::Display;
use std::io::{self, Write};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::time::Duration;

use ringfold_engine::RANKS_MAX;
use ringfold_engine::settings::{Environment, IGNORE};
use serde::{Deserialize, Serialize};

pub(crate) use error::Error;
pub(crate) use front::DescriptorLimit;
pub(crate) use outcome::Outcome;
use place::Place;
pub(crate) use place::host_name;
pub(crate) use staff::Terms;

/// Whether ranks are tied to CPUs.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, Deserialize, Serialize)]
pub(crate) enum Bind {
    /// An equal share for each rank, unless ranks outnumber CPUs
    #[default]
    Auto,
    /// Every rank may use every CPU that the launcher may
    None,
    /// Only CPUs beside the rank's GPU, even if that leaves others idle
    Gpu,
}

/// Whether workers are given GPUs.
#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, Deserialize, Serialize)]
pub(crate) enum Gpus {
    /// One each, if there are any, named in RINGFOLD_GPU; the others stay visible
    #[default]
    Auto,
    /// One each, which is the only one that the worker sees
    Isolated,
    /// The launcher does not look for any
    None,
}

/// What to run, and how.
#[derive(Clone, Deserialize, Serialize)]
pub(crate) struct Job {
    pub(crate) program: OsString,
    pub(crate) args: Vec<OsString>,
    /// How many this launcher brings to the job.
    pub(crate) ranks: usize,
    /// The most that it runs at once.
    pub(crate) slots: usize,
    /// How many slots the CPUs are divided between. Any others are not bound.
    pub(crate) shares: usize,
    pub(crate) terms: Terms,
    /// Where this launcher serves the operator's routes.
    pub(crate) http: Option<SocketAddr>,
    /// Set for every rank, as if the user had exported it.
    pub(crate) env: Vec<(OsString, OsString)>,
    pub(crate) bind: Bind,
    pub(crate) gpus: Gpus,
    /// The time from a failure, or a signal to stop, until SIGKILL.
    pub(crate) grace: Duration,
    /// Whether output is relayed with `[rank] ` before each line, or the ranks inherit our streams.
    pub(crate) label: bool,
}

impl Job {
    /// A job with the defaults of `ringfold run`.
    pub(crate) fn new(program: impl Into<OsString>, ranks: usize) -> Self {
        Self {
            program: program.into(),
            args: Vec::new(),
            ranks,
            slots: RANKS_MAX,
            shares: ranks,
            terms: Terms::default(),
            http: None,
            env: Vec::new(),
            bind: Bind::Auto,
            gpus: Gpus::Auto,
            grace: Duration::from_secs(10),
            label: true,
        }
    }

    /// Runs the job with a store of its own, and returns once all of its processes are gone.
    ///
    /// Meanwhile this process's signals go to the job, so run one at a time, and start no other
    /// after an [`Outcome`] with an `interrupt`. The caller may have other threads.
    pub(crate) fn run(&self) -> Result<Outcome, Error> {
        meeting::run_alone(self)
    }
}

/// Reports on a job, and gives the status to exit with.
pub(crate) fn conclude(answer: Result<Outcome, Error>) -> ExitCode {
    let outcome = answer.unwrap_or_else(Outcome::from);
    outcome.report();
    outcome.exit_code().into()
}

/// Warns of mistyped variables, on behalf of every process that we go on to start. It must come
/// before any thread does.
pub(crate) fn warn_of_typos() {
    if let Some(names) = Environment::current().warn() {
        sys::export(IGNORE, &names);
    }
}

/// Unlike `eprintln!`, this survives a closed stream, and writes the line in one piece.
pub(crate) fn remark(text: impl Display) {
    let _ = io::stderr().write_all(format!("ringfold: {text}\n").as_bytes());
}
