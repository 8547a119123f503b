//! Carries the ranks' output to our own streams, with a label on each line.
//!
//! Each destination has a thread that does blocking writes. A reader that stalls thus holds up the
//! ranks that write to it, as it would without a launcher, and nothing else.

mod lines;
mod relay;

use std::io::{self, IsTerminal, PipeReader, PipeWriter};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::process::Child;
use std::thread;

use rustix::fs::fstat;

use relay::{Source, Stream};

/// The reading ends of the ranks' standard output and error.
pub(super) struct Pipes {
    stdout: Vec<Source>,
    stderr: Vec<Source>,
    /// Whether our streams end at a terminal, though they are none themselves.
    watched: bool,
}

impl Pipes {
    pub(super) fn new(watched: bool) -> Self {
        Self { stdout: Vec::new(), stderr: Vec::new(), watched }
    }

    pub(super) fn take_from(&mut self, rank: usize, child: &mut Child) {
        if let (Some(stdout), Some(stderr)) = (child.stdout.take(), child.stderr.take()) {
            self.add(Some(rank), stdout.into(), stderr.into());
        }
    }

    /// With no rank, the writer is another host's launcher, whose lines have their labels already.
    pub(super) fn add(&mut self, rank: Option<usize>, stdout: OwnedFd, stderr: OwnedFd) {
        // Somebody may be waiting for a prompt, even through `| tee`. A log prefers whole lines.
        let prompts = self.watched || (rank == Some(0) && io::stdin().is_terminal());
        self.stdout.push(Source::new(rank, stdout, prompts || io::stdout().is_terminal()));
        self.stderr.push(Source::new(rank, stderr, prompts || io::stderr().is_terminal()));
    }

    pub(super) fn relay(mut self) -> io::Result<Output> {
        // Two writers to one pipe or terminal would cut into each other's lines.
        let identity = |fd: BorrowedFd<'_>| fstat(fd).map(|stat| (stat.st_dev, stat.st_ino));
        if identity(io::stdout().as_fd())? == identity(io::stderr().as_fd())? {
            self.stdout.append(&mut self.stderr);
        }
        let (finishing, finish) = io::pipe()?;
        let (done, running) = io::pipe()?;
        for (stream, sources) in [(Stream::Stdout, self.stdout), (Stream::Stderr, self.stderr)] {
            let (finishing, running) = (finishing.try_clone()?, running.try_clone()?);
            thread::Builder::new().spawn(move || {
                relay::run(sources, stream, &finishing);
                drop(running);
            })?;
        }
        rustix::io::ioctl_fionbio(&done, true)?;
        Ok(Output { finish: Some(finish), done })
    }
}

/// The running threads; readable once they are done. Both pipes speak only by being closed.
pub(super) struct Output {
    finish: Option<PipeWriter>,
    done: PipeReader,
}

impl Output {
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
