//! What can go wrong in a launcher. A rank's failure is part of an [`Outcome`](super::Outcome).

use std::fmt::Display;
use std::io;

use serde::{Deserialize, Serialize};

use super::outcome::{Status, signal_name};

#[derive(Clone, Debug, thiserror::Error, Deserialize, Serialize)]
pub(crate) enum Error {
    #[error("cannot start {program:?}: {}", io::Error::from_raw_os_error(*errno))]
    Program { program: String, errno: i32 },

    #[error("the keeper of the ranks (pid {pid}) {status}, so every rank was killed")]
    KeeperLost { pid: u32, status: Status },

    #[error("on {host}: {error}")]
    Elsewhere { host: String, error: Box<Error> },

    /// `fate` completes the sentence.
    #[error("the launcher on {host} {fate}")]
    HostLost { host: String, fate: String },

    /// The launchers never made up a job.
    #[error("{0}")]
    Meeting(String),

    #[error("received {} before the job had started", signal_name(*.0))]
    Interrupted(i32),

    /// A reader that has stalled holds up the report too.
    #[error("the launcher on {host} had not reported after the grace period, so it was cut off")]
    Unreported { host: String, signal: i32 },

    /// A bad option, setting or host file.
    #[error("{0}")]
    Usage(String),

    #[error("cannot {action}: {reason}")]
    System { action: String, reason: String },
}

impl Error {
    /// For `map_err`; `action` completes "cannot ...".
    pub(crate) fn while_trying<E: Display>(action: &str) -> impl FnOnce(E) -> Self {
        move |reason| Self::System { action: action.to_owned(), reason: reason.to_string() }
    }

    pub(super) fn on(self, host: &str) -> Self {
        Self::Elsewhere { host: host.to_owned(), error: self.into() }
    }

    pub(super) fn host_lost(host: &str, fate: impl Display) -> Self {
        Self::HostLost { host: host.to_owned(), fate: fate.to_string() }
    }

    pub(crate) fn usage(why: impl Display) -> Self {
        Self::Usage(why.to_string())
    }

    /// Follows the shell: 127 for a program that is missing, 126 for one that cannot be executed.
    pub(crate) fn exit_code(&self) -> u8 {
        match self {
            Self::Program { errno: libc::ENOENT, .. } => 127,
            Self::Program { .. } => 126,
            Self::Elsewhere { error, .. } => error.exit_code(),
            Self::Interrupted(signal) | Self::Unreported { signal, .. } => {
                Status::Killed(*signal).exit_code()
            }
            Self::Usage(_) => 2,
            Self::KeeperLost { .. }
            | Self::HostLost { .. }
            | Self::Meeting(_)
            | Self::System { .. } => 1,
        }
    }
}
