//! The timeline of `RINGFOLD_TRACE`.
//!
//! Lanes note spans in the member's `journal`. A thread takes them from there, packs them into
//! `page`s of Perfetto's format, and writes those to the one `file` that all members share.

mod file;
mod journal;
mod page;
#[cfg(test)]
mod tests;

use std::path::Path;
use std::sync::mpsc::Sender;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;
use std::{fs, io};

use rustix::fs::{Access, AtFlags, CWD, accessat};

use self::file::Share;
use self::journal::Journal;
pub(crate) use self::journal::{Event, Span, Track};
use crate::exit::{self, LastWord};
use crate::membership::{GroupId, MemberId, View};
use crate::thread::lock;
use crate::{Error, Result};

/// For how long a member that leaves waits for its file system.
const LINGER: Duration = Duration::from_secs(5);

/// One member's part of the timeline. It lasts through all of its views.
pub(crate) struct Trace {
    journal: Arc<Journal>,
    /// Shows the epochs, and holds the other tracks.
    member: Track,
    epoch: Mutex<Option<(Arc<View>, Span)>>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Trace {
    /// Makes the folder, so that a member that cannot fails before the others count on it.
    pub(crate) fn prepare(folder: &Path) -> Result<()> {
        let access = || accessat(CWD, folder, Access::WRITE_OK | Access::EXEC_OK, AtFlags::empty());
        fs::create_dir_all(folder).and_then(|()| Ok(access()?)).map_err(|why| cannot(folder, why))
    }

    /// `group` names the file. A member's track is named after its first rank.
    pub(crate) fn start(folder: &Path, group: MemberId, view: &View) -> Result<Arc<Self>> {
        let path = folder.join(format!("ringfold-{:016x}.pftrace", group.bits()));
        let share = Share::open(&path, view.members.len()).map_err(|why| cannot(folder, why))?;
        let journal = Arc::new(Journal::new());
        let name = view.members[view.rank].named(view.rank).to_string();
        let (member, source) = (journal.track(view.me().bits(), name), Arc::clone(&journal));
        let losses = member.child(0, "trace".into());
        let thread = crate::thread::spawn("ringfold-trace", move || {
            if let Err(error) = source.drain(&losses, share) {
                tracing::warn!("the trace stops here: cannot write to {path:?}: {error}");
            }
        })?;
        exit::register(&journal);
        Ok(Arc::new(Self { journal, member, epoch: None.into(), thread: Some(thread).into() }))
    }

    pub(crate) fn enter(&self, view: &Arc<View>) {
        let (mut epoch, size) = (lock(&self.epoch), view.members.len());
        let change = epoch.take().map(|(last, _)| {
            let gone = last.members.iter().enumerate();
            let gone = gone.filter(|(_, member)| view.rank_of(member.id).is_none());
            let gone: Vec<_> = gone.map(|(rank, it)| it.named(rank).to_string()).collect();
            let joined = size + gone.len() - last.members.len();
            let colon = if gone.is_empty() { "" } else { ": " };
            format!("{joined} joined, {} gone{colon}{}", gone.len(), gone.join(", "))
        });
        let name = format!("epoch {}: rank {} of {size}", view.epoch, view.rank);
        *epoch = Some((Arc::clone(view), self.member.begin(Event::Text(name, change))));
    }

    /// For the time that it takes to get to the next view.
    pub(crate) fn begin_change(&self, name: &str) -> Span {
        self.track(0, "membership".into()).begin(Event::Text(name.into(), None))
    }

    /// Lanes of one group that have one name share a track, from epoch to epoch.
    pub(crate) fn track(&self, group: GroupId, name: String) -> Track {
        self.member.child(group, name)
    }

    /// For good. A thread that is stuck on its file system is left to end by itself.
    pub(crate) fn close(&self) {
        if let Some(thread) = lock(&self.thread).take()
            && self.journal.close(LINGER)
        {
            let _ = thread.join();
        }
    }
}

impl Drop for Trace {
    fn drop(&mut self) {
        self.close();
    }
}

impl LastWord for Journal {
    fn say(&self, _done: Sender<()>) {
        self.flush(LINGER);
    }
}

fn cannot(folder: &Path, why: io::Error) -> Error {
    Error::system(&format!("write a trace in {folder:?} (RINGFOLD_TRACE)"), why)
}
