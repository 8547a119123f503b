//! What passes through ssh, on the standard input and output of an agent.
//!
//! The program, its arguments, the environment and the secret all travel here, so no shell reads
//! them and no command line shows them. Both ends send heartbeats, since a connection that is cut
//! does not close.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::launch::channel::Order;
use crate::launch::{Job, Outcome};

/// An agent's first line is this and its release. What comes before it is a login script's.
pub(super) const GREETING: &str = "ringfold agent ";
pub(super) const RELEASE: &str = env!("CARGO_PKG_VERSION");
/// The most input or output in one message.
pub(super) const CHUNK_BYTES: usize = 32 << 10;

/// To an agent.
#[derive(Deserialize, Serialize)]
pub(super) enum Down {
    Beat,
    Setup(Box<Setup>),
    Order(Order),
    /// For rank 0, and empty at the end. No more comes before [`Up::InputTaken`], so that input
    /// which nobody reads holds up no order.
    Input(Vec<u8>),
    /// The reader of our standard output has left.
    CloseOutput,
}

/// From an agent.
#[derive(Deserialize, Serialize)]
pub(super) enum Up {
    Beat,
    /// It runs the store, which may be reached by these names.
    Serving(Vec<String>),
    Output(Vec<u8>),
    InputTaken,
    /// The last message: the verdict on the whole job, unless it is partial.
    Ended(Outcome),
}

/// It holds the secret, hence no `Debug`.
#[derive(Clone, Deserialize, Serialize)]
pub(super) struct Setup {
    pub(super) job: Job,
    pub(super) directory: PathBuf,
    pub(super) secret: String,
    pub(super) store: Store,
    pub(super) host: String,
    pub(super) order: usize,
    pub(super) hosts: usize,
    pub(super) size: usize,
    pub(super) timeout: Duration,
    pub(super) watched: bool,
}

#[derive(Clone, Deserialize, Serialize)]
pub(super) enum Store {
    /// The user named it.
    Given(String),
    /// The agent is to run it, for its own host alone.
    Private,
    /// The agent is to run it, on a free port. The user has a name for its host, unless that is a
    /// loopback one.
    Public(Option<String>),
    /// Another agent runs it.
    Served(Vec<String>),
}

/// The variables that every rank gets as they are here: our settings, but for those that differ
/// from rank to rank or from host to host, and whatever decides which program runs.
pub(super) fn carried_variables() -> impl Iterator<Item = (OsString, OsString)> {
    const OWN: [&str; 9] = [
        "RANK",
        "SIZE",
        "JOIN",
        "WORKER",
        "COORDINATOR",
        "SECRET",
        "SECRET_FILE",
        "ADVERTISE",
        "GPU_PCI",
    ];
    const OTHERS: [&str; 9] = [
        "PATH",
        "LD_LIBRARY_PATH",
        "PYTHONPATH",
        "VIRTUAL_ENV",
        "CONDA_PREFIX",
        "MASTER_ADDR",
        "MASTER_PORT",
        "OMP_NUM_THREADS",
        "PYTHONUNBUFFERED",
    ];
    std::env::vars_os().filter(|(name, _)| {
        let name = name.to_str().unwrap_or_default();
        name.strip_prefix("RINGFOLD_").map_or(OTHERS.contains(&name), |it| !OWN.contains(&it))
    })
}
