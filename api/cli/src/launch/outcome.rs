//! How a job ended, as an exit code and in words.

use std::fmt::{self, Display, Formatter};
use std::io::{self, Write};
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use super::Error;

/// How many ranks, or hosts, the report names in one place.
const LISTED_MAX: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
pub(crate) enum Status {
    Exited(i32),
    Killed(i32),
}

/// A rank that did not exit with 0.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub(crate) struct Ending {
    pub(crate) rank: usize,
    pub(crate) host: String,
    pub(crate) pid: i32,
    pub(crate) status: Status,
    /// The kernel had counted an out-of-memory kill, during this job, by the time the rank ended.
    pub(crate) out_of_memory: bool,
    /// The lower it is, the less the death looks like an answer to a lost peer.
    pub(crate) precedence: u8,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(crate) struct Outcome {
    /// What befell launchers. It comes before any rank's failure, which it may well have caused.
    pub(crate) errors: Vec<Error>,
    /// The ranks that failed by themselves, the first of them first.
    pub(crate) failed: Vec<Ending>,
    /// The ranks that ended because we told them to.
    pub(crate) stopped: Vec<Ending>,
    /// The first signal that told the launcher to stop.
    pub(crate) interrupt: Option<i32>,
    /// The host whose launcher got that signal, if it is another.
    pub(crate) interrupted_on: Option<String>,
    /// The hosts and pids of processes that outlasted SIGKILL.
    pub(crate) survivors: Vec<(String, i32)>,
    /// It is about one host, and the job may have gone on without that.
    pub(crate) is_partial: bool,
}

impl Outcome {
    /// 0 if every rank exited with 0, and otherwise the status of whatever ended the job.
    pub(crate) fn exit_code(&self) -> u8 {
        if let Some(error) = self.errors.first() {
            return error.exit_code();
        }
        let killed = self.stopped.iter().any(|ending| matches!(ending.status, Status::Killed(_)));
        match (self.failed.first(), self.interrupt, self.stopped.first()) {
            (Some(first), ..) => first.status.exit_code(),
            (None, Some(signal), _) if killed => Status::Killed(signal).exit_code(),
            (None, _, Some(first)) => first.status.exit_code(),
            (None, _, None) => u8::from(!self.survivors.is_empty()),
        }
    }

    /// Says on standard error what went wrong, if anything did.
    pub(crate) fn report(&self) {
        let mut stderr = io::stderr();
        // Having been told to stop, we must not hang on a reader that has stopped reading.
        let patience = Timespec { tv_sec: 1, tv_nsec: 0 };
        let mut fds = [PollFd::new(&stderr, PollFlags::OUT)];
        if self.interrupt.is_none() || poll(&mut fds, Some(&patience)) != Ok(0) {
            let _ = stderr.write_all(self.to_string().as_bytes());
        }
    }
}

impl From<Error> for Outcome {
    fn from(error: Error) -> Self {
        Self { errors: vec![error], ..Self::default() }
    }
}

impl Display for Outcome {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(signal) = self.interrupt {
            let who = self.interrupted_on.as_ref().map(|host| format!("the launcher on {host} "));
            writeln!(f, "ringfold: {}received {}", who.unwrap_or_default(), signal_name(signal))?;
        }
        for error in self.errors.iter().take(LISTED_MAX) {
            writeln!(f, "ringfold: {error}")?;
        }
        if self.errors.len() > LISTED_MAX {
            writeln!(f, "ringfold: and errors on {} more hosts", self.errors.len() - LISTED_MAX)?;
        }
        if !self.errors.is_empty() {
            list(f, "also failed", &self.failed)?;
        } else if let [first @ Ending { rank, host, pid, status, .. }, later @ ..] =
            &self.failed[..]
        {
            let hint = first.hint();
            writeln!(
                f,
                "ringfold: rank {rank} ({host}, pid {pid}) failed first: it {status}{hint}"
            )?;
            list(f, "failed afterwards", later)?;
        }
        list(f, "stopped by the launcher", &self.stopped)?;
        for (host, pid) in &self.survivors {
            writeln!(f, "ringfold: still there after SIGKILL: pid {pid} on {host}")?;
        }
        Ok(())
    }
}

/// One line for each status among `endings`.
fn list(f: &mut Formatter<'_>, heading: &str, endings: &[Ending]) -> fmt::Result {
    let mut groups: Vec<(Status, Vec<usize>)> = Vec::new();
    for ending in endings {
        match groups.iter_mut().find(|(status, _)| *status == ending.status) {
            Some((_, ranks)) => ranks.push(ending.rank),
            None => groups.push((ending.status, vec![ending.rank])),
        }
    }
    for (status, mut ranks) in groups {
        ranks.sort_unstable();
        let noun = if ranks.len() == 1 { "rank" } else { "ranks" };
        let named: Vec<_> = ranks.iter().take(LISTED_MAX).map(usize::to_string).collect();
        write!(f, "ringfold: {heading}: {noun} {}", named.join(", "))?;
        if ranks.len() > LISTED_MAX {
            write!(f, " and {} more", ranks.len() - LISTED_MAX)?;
        }
        match status {
            Status::Exited(code) => writeln!(f, " (exit code {code})")?,
            Status::Killed(signal) => writeln!(f, " ({})", signal_name(signal))?,
        }
    }
    Ok(())
}

impl Ending {
    pub(super) fn hint(&self) -> &'static str {
        match (self.status.suggests_sigkill(), self.out_of_memory) {
            (false, _) => "",
            (true, false) => "; that may be the out-of-memory killer",
            (true, true) => "; the kernel's counters show that the out-of-memory killer struck",
        }
    }
}

impl Status {
    /// SIGKILL, or the code with which a wrapper script passes it on.
    pub(super) fn suggests_sigkill(self) -> bool {
        self.exit_code() == Self::Killed(libc::SIGKILL).exit_code()
    }

    pub(super) fn exit_code(self) -> u8 {
        match self {
            Self::Exited(code) => code as u8,
            Self::Killed(signal) => 128u8.saturating_add(signal as u8),
        }
    }
}

impl From<ExitStatus> for Status {
    fn from(status: ExitStatus) -> Self {
        status.signal().map_or(Self::Exited(status.code().unwrap_or(1)), Self::Killed)
    }
}

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Exited(code) => write!(f, "exited with code {code}"),
            Self::Killed(signal) => write!(f, "was killed by {}", signal_name(signal)),
        }
    }
}

/// Names the signals that can end a process.
pub(super) fn signal_name(signal: i32) -> String {
    macro_rules! one_of {
        ($($name:ident)*) => {
            match signal {
                $(libc::$name => stringify!($name).to_owned(),)*
                _ => format!("signal {signal}"),
            }
        };
    }
    one_of!(
        SIGHUP SIGINT SIGQUIT SIGILL SIGTRAP SIGABRT SIGBUS SIGFPE SIGKILL SIGUSR1 SIGSEGV SIGUSR2
        SIGPIPE SIGALRM SIGTERM SIGXCPU SIGXFSZ SIGVTALRM SIGPROF SIGIO SIGPWR SIGSYS
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_job_out_of_memory_is_reported_in_three_lines() {
        let ending = |rank, status| Ending {
            rank,
            host: "gpu-7".to_owned(),
            pid: 4411,
            status,
            out_of_memory: true,
            precedence: 0,
        };
        let later = (2..12).rev().map(|rank| ending(rank, Status::Exited(1)));
        let outcome = Outcome {
            failed: [ending(1, Status::Killed(9))].into_iter().chain(later).collect(),
            stopped: vec![ending(0, Status::Killed(15))],
            ..Outcome::default()
        };
        assert_eq!(outcome.exit_code(), 137);
        assert_eq!(
            outcome.to_string(),
            "ringfold: rank 1 (gpu-7, pid 4411) failed first: it was killed by SIGKILL; \
             the kernel's counters show that the out-of-memory killer struck\n\
             ringfold: failed afterwards: ranks 2, 3, 4, 5, 6, 7, 8, 9 and 2 more (exit code 1)\n\
             ringfold: stopped by the launcher: rank 0 (SIGTERM)\n"
        );
    }
}
