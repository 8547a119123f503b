//! A member's share of the job's one file.
//!
//! It claims pages by appending blank ones, and from then on writes only whole pages of its own. So
//! the file is a trace at every moment, whoever is killed. With its share full, it writes over its
//! oldest page.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::{Duration, Instant};

use ringfold_transport::fork::Fd;
use rustix::fs::{FlockOperation, flock, fstat, tell};
use rustix::io::{Errno, pwrite, write};

use super::journal::Entry;
use super::page::{PAGE_BYTES, Page};

const SHARE_BYTES_MAX: usize = 32 << 20;
/// The shares of a large group are smaller, so that Perfetto can still open their sum.
const GROUP_BYTES_MAX: usize = 512 << 20;
/// However many members come and go, none claims pages beyond this.
const FILE_BYTES_MAX: usize = 2 * GROUP_BYTES_MAX;
const CLAIM_PAGES_MAX: usize = 64;
/// A member that holds the lock for so long is stopped.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

pub(super) struct Share {
    appender: Fd,
    /// Linux would append what is written at an offset through the other.
    writer: Fd,
    pages_max: usize,
    /// Where its pages are. The first shows the spans that have yet to end.
    offsets: Vec<u64>,
    /// The page that is being filled, and its place among those.
    page: Page,
    place: usize,
}

impl Share {
    /// For a member of a group of this size.
    pub(super) fn open(path: &Path, size: usize) -> io::Result<Self> {
        let adopt = |file: File| Fd::open(|| io::Result::Ok(OwnedFd::from(file)));
        Ok(Self {
            appender: adopt(File::options().append(true).create(true).open(path)?)?,
            writer: adopt(File::options().write(true).open(path)?)?,
            pages_max: SHARE_BYTES_MAX.min(GROUP_BYTES_MAX / size) / PAGE_BYTES,
            offsets: Vec::new(),
            page: Page::default(),
            place: 1,
        })
    }

    pub(super) fn write(
        &mut self,
        ended: impl Iterator<Item = Entry>,
        open: &[Entry],
    ) -> io::Result<()> {
        if self.offsets.is_empty() && !self.claim()? {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        let mut present = Page::default();
        let _ = open.iter().all(|entry| present.add(entry));
        // First, so that a span that has just ended is never there twice.
        self.put(0, &present)?;
        for entry in ended {
            if !self.page.add(&entry) {
                self.put(self.place, &self.page)?;
                let has_next = self.place + 1 < self.offsets.len() || self.claim()?;
                (self.page, self.place) =
                    (Page::default(), if has_next { self.place + 1 } else { 1 });
                self.page.add(&entry);
            }
        }
        self.put(self.place, &self.page)
    }

    fn put(&self, place: usize, page: &Page) -> io::Result<()> {
        whole(pwrite(&self.writer, &page.bytes(), self.offsets[place])?, PAGE_BYTES)
    }

    /// Returns whether it may have more pages.
    fn claim(&mut self) -> io::Result<bool> {
        let held = self.offsets.len();
        let bytes = held.clamp(2, CLAIM_PAGES_MAX).min(self.pages_max - held) * PAGE_BYTES;
        if bytes == 0 || fstat(&self.writer)?.st_size as usize + bytes > FILE_BYTES_MAX {
            return Ok(false);
        }
        let blank = Page::default().bytes().repeat(bytes / PAGE_BYTES);
        // Appends are atomic on NFS only under a lock. Other file systems may have none, and need none.
        let deadline = Instant::now() + LOCK_PATIENCE;
        let lock = || flock(&self.appender, FlockOperation::NonBlockingLockExclusive);
        while lock() == Err(Errno::WOULDBLOCK) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        let written = write(&self.appender, &blank);
        let _ = flock(&self.appender, FlockOperation::Unlock);
        whole(written?, bytes)?;
        let end = tell(&self.appender)?;
        self.offsets.extend((end - bytes as u64..end).step_by(PAGE_BYTES));
        Ok(true)
    }
}

fn whole(written: usize, bytes: usize) -> io::Result<()> {
    (written == bytes).then_some(()).ok_or_else(|| io::ErrorKind::StorageFull.into())
}
