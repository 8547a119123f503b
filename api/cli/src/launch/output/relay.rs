//! The thread that copies many pipes to one stream.

use std::io::{self, PipeReader, Write};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::lines::{Label, Merged, Writer};
use crate::launch::inbox::Inbox;

/// How long an unfinished line waits for its end before it is shown as a prompt.
const PROMPT_AFTER: Duration = Duration::from_millis(100);
/// The default capacity of a pipe, so that one read empties it.
const READ_BYTES: usize = 64 << 10;

#[derive(Clone, Copy)]
pub(super) enum Stream {
    Stdout,
    Stderr,
}

pub(super) struct Source {
    pipe: OwnedFd,
    writer: Writer,
    shows_prompts: bool,
    prompt_at: Option<Instant>,
}

impl Source {
    pub(super) fn new(label: Option<Label>, pipe: OwnedFd, shows_prompts: bool) -> Self {
        Self { writer: Writer::new(label, pipe.as_raw_fd()), pipe, shows_prompts, prompt_at: None }
    }

    /// Reads once from a readable pipe, and says whether there may be more.
    fn read(&mut self, buffer: &mut [u8], merged: &mut Merged) -> bool {
        let read = rustix::io::retry_on_intr(|| rustix::io::read(&self.pipe, &mut *buffer));
        let Ok(length @ 1..) = read else { return false };
        self.writer.write(&buffer[..length], merged);
        let prompting = self.shows_prompts && self.writer.holds_any();
        self.prompt_at = prompting.then(|| Instant::now() + PROMPT_AFTER);
        true
    }
}

/// Returns once `finishing` is closed and every source has run dry.
pub(super) fn run(arrivals: &Inbox<Source>, stream: Stream, finishing: &PipeReader) {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let fd = match stream {
        Stream::Stdout => stdout.as_fd(),
        Stream::Stderr => stderr.as_fd(),
    };
    let mut sink = Sink { fd, warned: false, closed: false };
    let (mut sources, mut merged) = (Vec::new(), Merged::default());
    let mut buffer = vec![0; READ_BYTES];

    // When the sink closes, so do the pipes. The ranks then meet SIGPIPE, as `| head` intends.
    while !sink.closed {
        let Some((readable, finish)) = wait(&sources, arrivals, finishing) else { continue };
        let mut readable = readable.into_iter();
        sources.retain_mut(|source| {
            let readable = readable.next() == Some(true);
            let open = if readable { source.read(&mut buffer, &mut merged) } else { !finish };
            if !open {
                source.writer.close(&mut merged);
            } else if !readable && source.prompt_at.take_if(|at| *at <= Instant::now()).is_some() {
                source.writer.flush(&mut merged);
            }
            sink.write(&merged.take());
            open
        });
        sources.extend(std::iter::from_fn(|| arrivals.take()));
        if finish && sources.is_empty() {
            return;
        }
    }
}

/// Which sources are readable, and whether it is time to finish.
fn wait(
    sources: &[Source],
    arrivals: &Inbox<Source>,
    finishing: &PipeReader,
) -> Option<(Vec<bool>, bool)> {
    // `finishing` is polled first, so that whatever was written before it closed is seen as well.
    let fds = [finishing.as_fd()].into_iter().chain(sources.iter().map(|it| it.pipe.as_fd()));
    let fds = fds.chain([arrivals.as_fd()]);
    let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let prompt_at = sources.iter().filter_map(|source| source.prompt_at).min();
    let left = prompt_at.map(|at| at.saturating_duration_since(Instant::now()));
    poll(&mut fds, left.and_then(|left| left.try_into().ok()).as_ref()).ok()?;
    let mut ready = fds.iter().map(|fd| !fd.revents().is_empty());
    let finish = ready.next()?;
    Some((ready.collect(), finish))
}

struct Sink<'a> {
    fd: BorrowedFd<'a>,
    warned: bool,
    closed: bool,
}

impl Sink<'_> {
    fn write(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() && !self.closed {
            match rustix::io::write(self.fd, bytes) {
                Ok(length) => bytes = &bytes[length..],
                Err(Errno::INTR) => {}
                // Whoever shares the stream may have made it non-blocking.
                Err(Errno::AGAIN) => _ = poll(&mut [PollFd::new(&self.fd, PollFlags::OUT)], None),
                Err(Errno::PIPE) => self.closed = true,
                // A full disk or a lost terminal is no reason to end the training.
                Err(error) => {
                    if !std::mem::replace(&mut self.warned, true) {
                        let _ = writeln!(io::stderr(), "ringfold: output is being lost: {error}");
                    }
                    return;
                }
            }
        }
    }
}
