//! A question that is put to a process of its own, since a driver may crash on it or never return.

use std::fmt;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::{ChildStdout, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Resource, Signal, WaitOptions, getrlimit, kill_process, waitpid};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::inbox::background;
use super::{channel, sys};

/// All that a pipe holds.
const READ_BYTES: usize = 64 << 10;

/// This program, with a subcommand that ends in [`answer`]. Readable when it may have answered.
/// Dropping it kills the process, and does not wait: one that is stuck in a driver may never go.
pub(crate) struct Probe {
    pid: Pid,
    stdout: ChildStdout,
    heard: Vec<u8>,
    patience: Duration,
    pub(super) deadline: Instant,
}

/// Why there is no answer.
pub(crate) enum Silence {
    Unborn(io::Error),
    Crashed,
    Late(Duration),
}

impl Probe {
    pub(crate) fn command(subcommand: &str) -> Command {
        let mut command = Command::new("/proc/self/exe");
        // The terminal's signals are for us, so that they cannot be taken for a crash.
        command.arg0("ringfold").arg(subcommand).process_group(0);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
        command
    }

    pub(crate) fn start(command: Command, patience: Duration) -> Result<Self, Silence> {
        let spawned = sys::spawn_rank(command, None, getrlimit(Resource::Nofile));
        let mut child = spawned.map_err(Silence::Unborn)?;
        let (pid, stdout) = (Pid::from_child(&child), child.stdout.take().expect("it is piped"));
        Ok(Self { pid, stdout, heard: Vec::new(), patience, deadline: Instant::now() + patience })
    }

    /// Never blocks.
    pub(super) fn take<T: DeserializeOwned>(&mut self) -> Option<Result<T, Silence>> {
        // In this order, so that we look once more after having been suspended.
        let now = Instant::now();
        if channel::wait(&[self.as_fd()], Some(now)) {
            let mut chunk = vec![0; READ_BYTES];
            let Ok(bytes @ 1..) = self.stdout.read(&mut chunk) else {
                return Some(Err(Silence::Crashed));
            };
            self.heard.extend(&chunk[..bytes]);
        }
        // A preloaded library may print too.
        let whole = self.heard.iter().rposition(|&byte| byte == b'\n').unwrap_or(0);
        let lines: Vec<_> = self.heard.drain(..whole).collect();
        let mut lines = lines.split(|&byte| byte == b'\n');
        let answer = lines.find_map(|line| serde_json::from_slice(line).ok());
        answer.map(Ok).or((self.deadline <= now).then_some(Err(Silence::Late(self.patience))))
    }

    /// Waits for whichever of `probes` is the next to answer or fail, and removes it. There must
    /// be one.
    pub(crate) fn next<T: DeserializeOwned>(probes: &mut Vec<Self>) -> Result<T, Silence> {
        loop {
            for index in 0..probes.len() {
                if let Some(answer) = probes[index].take() {
                    probes.remove(index);
                    return answer;
                }
            }
            let fds: Vec<_> = probes.iter().map(Self::as_fd).collect();
            channel::wait(&fds, probes.iter().map(|probe| probe.deadline).min());
        }
    }
}

impl AsFd for Probe {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stdout.as_fd()
    }
}

impl Drop for Probe {
    fn drop(&mut self) {
        let pid = self.pid;
        let _ = kill_process(pid, Signal::KILL);
        let _ = background(move || _ = waitpid(Some(pid), WaitOptions::empty()));
    }
}

impl fmt::Display for Silence {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unborn(error) => write!(f, "could not be started: {error}"),
            Self::Crashed => write!(f, "crashed"),
            Self::Late(patience) => write!(f, "did not answer within {patience:?}"),
        }
    }
}

/// The probe's side: one line of JSON.
pub(crate) fn answer(answer: &impl Serialize) -> ExitCode {
    let line = format!("\n{}\n", serde_json::json!(answer));
    io::stdout().write_all(line.as_bytes()).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
