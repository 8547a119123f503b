//! Carries the ranks' output to our own streams, with a label on each line.
//!
//! Each destination has a thread that does blocking writes. A reader that stalls thus holds up the
//! ranks that write to it, as it would without a launcher, and nothing else.

mod lines;
mod relay;

use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use rustix::fs::fstat;

pub(super) use self::lines::Label;
use self::relay::{Source, Stream};
use super::Error;
use super::inbox::{Mailer, background, inbox};

/// The running threads; readable once they are done. Both pipes speak only by being closed.
pub(super) struct Output {
    stdout: Mailer<Source>,
    stderr: Mailer<Source>,
    /// Whether our streams end at a terminal, though they are none themselves.
    watched: bool,
    finish: Option<PipeWriter>,
    done: PipeReader,
}

impl Output {
    pub(super) fn start(watched: bool) -> Result<Self, Error> {
        let cannot = |error: io::Error| Error::while_trying("relay the ranks' output")(error);
        let (finishing, finish) = io::pipe().map_err(cannot)?;
        let (done, running) = io::pipe().map_err(cannot)?;
        rustix::io::ioctl_fionbio(&done, true).map_err(|errno| cannot(errno.into()))?;
        let relay = |stream| {
            let (mailer, arrivals) = inbox()?;
            let finishing = finishing.try_clone().map_err(cannot)?;
            let running = running.try_clone().map_err(cannot)?;
            background(move || {
                relay::run(&arrivals, stream, &finishing);
                drop(running);
            })
            .map(|()| mailer)
        };
        // Two writers to one pipe or terminal would cut into each other's lines.
        let identity = |fd: BorrowedFd<'_>| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        let are_one = identity(io::stdout().as_fd()) == identity(io::stderr().as_fd());
        let stdout = relay(Stream::Stdout)?;
        let stderr = if are_one { stdout.clone() } else { relay(Stream::Stderr)? };
        Ok(Self { stdout, stderr, watched, finish: Some(finish), done })
    }

    /// With no label, the writer is another host's launcher, whose lines have theirs already.
    pub(super) fn add(&self, label: Option<&Label>, stdout: OwnedFd, stderr: OwnedFd) {
        // Somebody may be waiting for a prompt, even through `| tee`. A log prefers whole lines.
        let has_input = label.and_then(Label::rank) == Some(0);
        let prompts = self.watched || (has_input && io::stdin().is_terminal());
        let source = |pipe, is_terminal| Source::new(label.cloned(), pipe, prompts || is_terminal);
        self.stdout.send(source(stdout, io::stdout().is_terminal()));
        self.stderr.send(source(stderr, io::stderr().is_terminal()));
    }

    /// Asks the threads to end once the pipes are empty, even if a stranger holds one open.
    pub(super) fn finish(&mut self) {
        self.finish = None;
    }

    pub(super) fn is_done(&self) -> bool {
        rustix::io::read(&self.done, &mut [0]) == Ok(0)
    }
}

impl AsFd for Output {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.done.as_fd()
    }
}
