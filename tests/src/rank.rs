//! A test's view from inside one of its processes.

use std::fmt::Debug;
use std::path::PathBuf;

use ringfold::{Error, ErrorKind, Group, Result};
use rustix::process::{Signal, set_parent_process_death_signal};

use crate::job::{post, wait_until};

/// One process of a job. Processes keep in step, apart from ringfold, by posting notes.
pub struct Rank {
    /// Which one.
    pub index: usize,
    folder: PathBuf,
}

impl Rank {
    pub(crate) fn current() -> Self {
        set_parent_process_death_signal(Some(Signal::KILL)).unwrap();
        let variable = |name| std::env::var(name).unwrap();
        let rank = Self {
            index: variable("TEST_RANK").parse().unwrap(),
            folder: variable("TEST_FOLDER").into(),
        };
        rank.post_text(&format!("pid-{}", rank.index), &std::process::id().to_string());
        rank
    }

    /// Joins the job's group.
    pub fn init(&self) -> Group {
        ringfold::init().unwrap()
    }

    /// Posts a note.
    pub fn post(&self, note: &str) {
        self.post_text(note, "");
    }

    /// Posts a note with a text.
    pub fn post_text(&self, note: &str, text: &str) {
        post(&self.folder, note, text);
    }

    /// Waits for a note, and returns its text.
    pub fn wait_for(&self, note: &str) -> String {
        wait_until(|| std::fs::read_to_string(self.folder.join(note)).ok())
    }

    /// Whether a note has been posted.
    pub fn sees(&self, note: &str) -> bool {
        self.folder.join(note).exists()
    }

    /// Fails if the condition never comes true.
    pub fn wait_until(&self, condition: impl Fn() -> bool) {
        wait_until(|| condition().then_some(()));
    }

    /// Returns once ranks `0..size` have all called it with this name.
    pub fn meet(&self, name: &str, size: usize) {
        self.post(&format!("{name}-{}", self.index));
        (0..size).for_each(|rank| drop(self.wait_for(&format!("{name}-{rank}"))));
    }

    /// Sends this very thread a signal. A stop that another thread took would let this one run on for a while.
    #[allow(unsafe_code)]
    pub fn raise(&self, signal: Signal) {
        // SAFETY: no handler of ours runs.
        assert_eq!(unsafe { libc::raise(signal.as_raw()) }, 0);
    }

    /// How errors should name a rank of this job.
    pub fn name_of(&self, rank: usize) -> String {
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        format!("rank {rank} ({host}, pid {})", self.wait_for(&format!("pid-{rank}")))
    }
}

/// Asserts that a call failed in this way, with all of these in its message.
#[track_caller]
pub fn assert_error<T: Debug>(result: Result<T>, kind: ErrorKind, parts: &[&str]) -> Error {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    parts
        .iter()
        .for_each(|part| assert!(error.to_string().contains(part), "{part:?} is not in: {error}"));
    error
}
