//! One ssh process, and the threads that speak through it to its agent.

use std::io::{self, PipeWriter, Read, Write};
use std::process::{Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Rlimit, Signal};

use super::wire::{CHUNK_BYTES, Down, GREETING, RELEASE, Up};
use crate::launch::channel::Patient;
use crate::launch::inbox::{Mailer, background};
use crate::launch::meeting::BEATS_PER_PATIENCE;
use crate::launch::outcome::Status;
use crate::launch::output::Output;
use crate::launch::{Error, Outcome, channel, children, sys};

/// How much a login script may print.
const PREAMBLE_BYTES_MAX: usize = 1 << 20;
/// How often a launcher in the background tries its terminal again.
const TERMINAL_RETRY: Duration = Duration::from_millis(200);

pub(super) enum News {
    /// The agent is running.
    Greeted,
    Serving(Vec<String>),
    /// Like `Broken`, the last news.
    Ended(Outcome),
    Broken(Breach),
}

pub(super) enum Breach {
    /// ssh's status will say more.
    Closed,
    /// Completes "the launcher on HOST ...".
    Fate(String),
}

/// A message, and a token that is dropped once it has been written.
type Letter = (Down, Option<mpsc::Sender<()>>);

/// Dropping it kills ssh, on which the agent kills its ranks.
pub(super) struct Remote {
    ssh: Child,
    letters: mpsc::Sender<Letter>,
    /// Until [`Self::forward_input`] takes it.
    input_taken: Option<mpsc::Receiver<()>>,
}

/// How long an agent may be silent: before its greeting, and after.
#[derive(Clone, Copy)]
pub(super) struct Patience {
    pub(super) at_first: Duration,
    pub(super) later: Duration,
}

impl Remote {
    pub(super) fn start(
        mut command: Command,
        descriptors: Rlimit,
        patience: Patience,
        relay: &Output,
        (index, news): (usize, Mailer<(usize, News)>),
    ) -> Result<Self, Error> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let (relayed, output) = io::pipe().map_err(Error::while_trying("make a pipe"))?;
        let mut ssh =
            sys::spawn_detached(command, descriptors).map_err(Error::while_trying("start ssh"))?;
        let streams = ssh.stdin.take().zip(ssh.stdout.take()).zip(ssh.stderr.take());
        let ((down, up), stderr) = streams.expect("all three are pipes");
        relay.add(None, relayed.into(), stderr.into());

        let ((letters, unwritten), (taken, input_taken)) = (mpsc::channel(), mpsc::channel());
        let replies = letters.clone();
        let remote = Self { ssh, letters, input_taken: Some(input_taken) };
        background(move || {
            let tell = |what| _ = news.send((index, what));
            let mut up = Patient { stream: up, patience: Some(patience.at_first) };
            let last = await_greeting(&mut up).and_then(|()| {
                // Not sooner, or a login script could swallow what we write.
                let writing = background(move || write(down, &unwritten, patience.later));
                writing.map_err(|error| Breach::Fate(format!("was given up: {error}")))?;
                tell(News::Greeted);
                up.patience = Some(patience.later);
                read(&mut up, output, &replies, &taken, tell)
            });
            tell(last.map_or_else(News::Broken, News::Ended));
        })?;
        Ok(remote)
    }

    /// Never blocks. `token` is dropped once the message is on its way.
    pub(super) fn send(&self, message: Down, token: Option<mpsc::Sender<()>>) {
        let _ = self.letters.send((message, token));
    }

    /// Makes this agent's standard input a copy of ours.
    pub(super) fn forward_input(&mut self) -> Result<(), Error> {
        let (letters, Some(taken)) = (self.letters.clone(), self.input_taken.take()) else {
            return Ok(());
        };
        background(move || {
            sys::block_sigttin();
            let mut buffer = vec![0; CHUNK_BYTES];
            loop {
                use rustix::io::Errno;
                let length = match rustix::io::read(io::stdin(), &mut buffer) {
                    Err(Errno::IO | Errno::AGAIN | Errno::INTR) => {
                        std::thread::sleep(TERMINAL_RETRY);
                        continue;
                    }
                    read => read.unwrap_or(0),
                };
                let sent = letters.send((Down::Input(buffer[..length].to_vec()), None));
                if length == 0 || sent.is_err() || taken.recv().is_err() {
                    return;
                }
            }
        })
    }

    /// Lets ssh pass on the last of the agent's standard error. `None` if it has not ended in time.
    pub(super) fn await_exit(&mut self, deadline: Instant) -> Option<Status> {
        loop {
            match self.ssh.try_wait().ok()? {
                None if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
                status => return status.map(Status::from),
            }
        }
    }

    pub(super) fn kill(&mut self) {
        if let Ok(None) = self.ssh.try_wait() {
            // Its group has the `ProxyCommand`, if there is one.
            children::signal_with_group(Pid::from_child(&self.ssh), Signal::KILL);
            let _ = self.ssh.wait();
        }
    }
}

impl Drop for Remote {
    fn drop(&mut self) {
        self.kill();
    }
}

fn await_greeting(up: &mut Patient<ChildStdout>) -> Result<(), Breach> {
    let mut line = Vec::new();
    for _ in 0..PREAMBLE_BYTES_MAX {
        let mut byte = [0];
        up.read_exact(&mut byte).map_err(|error| breach(&error, up))?;
        if byte != *b"\n" {
            line.extend(byte);
            continue;
        }
        match line.strip_prefix(GREETING.as_bytes()) {
            None => line.clear(),
            Some(release) if release == RELEASE.as_bytes() => return Ok(()),
            Some(release) => {
                let theirs = release.escape_ascii();
                return Err(Breach::Fate(format!("is ringfold {theirs}, but this is {RELEASE}")));
            }
        }
    }
    Err(Breach::Fate("did not start: a login script there prints without end".into()))
}

fn read(
    up: &mut Patient<ChildStdout>,
    output: PipeWriter,
    letters: &mpsc::Sender<Letter>,
    input_taken: &mpsc::Sender<()>,
    tell: impl Fn(News),
) -> Result<Outcome, Breach> {
    let mut output = Some(output);
    loop {
        match channel::decode(&mut *up).map_err(|error| breach(&error, up))? {
            Up::Beat => {}
            Up::Serving(names) => tell(News::Serving(names)),
            Up::InputTaken => _ = input_taken.send(()),
            Up::Output(bytes) => {
                if output.take_if(|pipe| pipe.write_all(&bytes).is_err()).is_some() {
                    let _ = letters.send((Down::CloseOutput, None));
                }
            }
            Up::Ended(outcome) => return Ok(outcome),
        }
    }
}

fn breach(error: &io::Error, up: &Patient<ChildStdout>) -> Breach {
    match (error.kind(), up.patience) {
        (io::ErrorKind::TimedOut, Some(it)) => Breach::Fate(format!("was silent for {it:?}")),
        (io::ErrorKind::UnexpectedEof, _) => Breach::Closed,
        _ => Breach::Fate(format!(
            "cannot be understood ({error}); does something else print there?"
        )),
    }
}

fn write(mut down: ChildStdin, letters: &mpsc::Receiver<Letter>, patience: Duration) {
    loop {
        let (message, _token) = match letters.recv_timeout(patience / BEATS_PER_PATIENCE) {
            Ok(letter) => letter,
            Err(RecvTimeoutError::Timeout) => (Down::Beat, None),
            Err(RecvTimeoutError::Disconnected) => return,
        };
        if channel::encode(&message).and_then(|bytes| down.write_all(&bytes)).is_err() {
            return;
        }
    }
}
