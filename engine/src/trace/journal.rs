//! The spans that have begun, and those that have ended but are not in the file yet.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use super::file::Share;
use crate::Rank;
use crate::call::{Signature, digest};
use crate::thread::lock;

/// A call never waits for the file. Beyond so many unwritten spans, new ones are dropped.
pub(super) const BACKLOG_MAX: usize = 1 << 15;
/// A member that is killed loses the spans of so long.
const INTERVAL: Duration = Duration::from_millis(100);
/// For how long a call that has failed waits for the file, since its program may be about to die.
const LAST_WORDS: Duration = Duration::from_millis(250);

/// What a span shows. Those that are frequent are put into words by the writing thread.
#[derive(Clone)]
pub(crate) enum Event {
    Call(u64, Signature),
    Chunk(usize),
    Wait(Rank),
    /// A name, and what is shown when the span is selected.
    Text(String, Option<String>),
}

pub(super) struct Label {
    pub(super) id: u64,
    pub(super) name: String,
    pub(super) parent: Option<Arc<Label>>,
}

#[derive(Clone)]
pub(super) struct Entry {
    pub(super) track: Arc<Label>,
    pub(super) event: Event,
    /// In nanoseconds since 1970. An instant ends as it starts.
    pub(super) start: u64,
    pub(super) end: Option<u64>,
}

pub(super) struct Journal {
    /// One moment by both clocks. The system's is shared between hosts, but it may be set back.
    origin: (Instant, Duration),
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// By their starts.
    open: BTreeMap<u64, Entry>,
    ended: Vec<Entry>,
    dropped: u64,
    /// The last time that was given out, and the last that is in the file.
    latest: u64,
    written: u64,
    /// Somebody waits for the file to catch up with this time.
    awaited: u64,
    is_closing: bool,
    is_closed: bool,
}

/// A row of the timeline. Its spans must nest.
#[derive(Clone)]
pub(crate) struct Track {
    journal: Arc<Journal>,
    label: Arc<Label>,
}

/// It ends when it is dropped.
pub(crate) struct Span {
    journal: Arc<Journal>,
    start: u64,
}

impl Journal {
    pub(super) fn new() -> Self {
        // A thread may be preempted between the two clocks, but hardly every time.
        let sample = |_| {
            let (before, time) = (Instant::now(), SystemTime::UNIX_EPOCH.elapsed());
            (before.elapsed(), (before, time.unwrap_or_default()))
        };
        let (_, origin) = (0..5).map(sample).min().expect("there are samples");
        Self { origin, state: Mutex::default(), changed: Condvar::new() }
    }

    pub(super) fn track(self: &Arc<Self>, id: u64, name: String) -> Track {
        Track { journal: Arc::clone(self), label: Arc::new(Label { id, name, parent: None }) }
    }

    /// Returns whether all that has happened so far was written in time.
    pub(super) fn flush(&self, patience: Duration) -> bool {
        let (mut state, now) = self.stamp();
        state.awaited = now;
        self.changed.notify_all();
        let is_done = |state: &State| state.written >= now || state.is_closed;
        is_done(&self.wait(state, patience, is_done))
    }

    /// The same, after ending every span. `drain` then returns.
    pub(super) fn close(&self, patience: Duration) -> bool {
        let (mut state, _) = self.stamp();
        while let Some((_, entry)) = state.open.pop_last() {
            state.latest += 1;
            let end = Some(state.latest);
            self.add(&mut state, Entry { end, ..entry });
        }
        state.is_closing = true;
        drop(state);
        self.flush(patience)
    }

    /// Writes until it is closed. Says on `losses` when it has not kept up.
    pub(super) fn drain(&self, losses: &Track, mut share: Share) -> io::Result<()> {
        let is_due = |it: &State| it.awaited > it.written || it.ended.len() >= BACKLOG_MAX / 2;
        let mut ended = Vec::new();
        loop {
            let mut state = self.wait(lock(&self.state), INTERVAL, is_due);
            if state.latest == state.written {
                continue;
            }
            std::mem::swap(&mut state.ended, &mut ended);
            let open: Vec<_> = state.open.values().cloned().collect();
            let (latest, is_last) = (state.latest, state.is_closing);
            let dropped = std::mem::take(&mut state.dropped);
            drop(state);
            if dropped > 0 {
                let event = Event::Text(format!("{dropped} spans were dropped"), None);
                ended.push(Entry { end: Some(latest), ..losses.entry(event, latest) });
            }
            let outcome = share.write(ended.drain(..), &open);
            let mut state = lock(&self.state);
            (state.written, state.is_closed) = (latest, is_last || outcome.is_err());
            self.changed.notify_all();
            if state.is_closed {
                return outcome;
            }
        }
    }

    /// No two stamps are equal, so the order of spans does not depend on their places in the file.
    fn stamp(&self) -> (MutexGuard<'_, State>, u64) {
        let mut state = lock(&self.state);
        let now = self.time(Instant::now()).max(state.latest + 1);
        state.latest = now;
        (state, now)
    }

    fn time(&self, moment: Instant) -> u64 {
        (self.origin.1 + moment.saturating_duration_since(self.origin.0)).as_nanos() as u64
    }

    fn add(&self, state: &mut State, entry: Entry) {
        if state.is_closed || state.ended.len() >= BACKLOG_MAX {
            return state.dropped += 1;
        }
        state.ended.push(entry);
        if state.ended.len() == BACKLOG_MAX / 2 {
            self.changed.notify_all();
        }
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State>,
        patience: Duration,
        is_over: impl Fn(&State) -> bool,
    ) -> MutexGuard<'a, State> {
        let waited = self.changed.wait_timeout_while(state, patience, |state| !is_over(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Track {
    pub(super) fn child(&self, salt: u64, name: String) -> Self {
        let id = digest([self.label.id, salt].into_iter().chain(name.bytes().map(u64::from)));
        let label = Arc::new(Label { id, name, parent: Some(Arc::clone(&self.label)) });
        Self { journal: Arc::clone(&self.journal), label }
    }

    pub(crate) fn begin(&self, event: Event) -> Span {
        let (mut state, start) = self.journal.stamp();
        state.open.insert(start, self.entry(event, start));
        Span { journal: Arc::clone(&self.journal), start }
    }

    /// The start of a span that may yet be `record`ed.
    pub(crate) fn now(&self) -> u64 {
        self.journal.stamp().1
    }

    /// Adds a span that ends now.
    pub(crate) fn record(&self, event: Event, start: u64) {
        let (mut state, now) = self.journal.stamp();
        self.journal.add(&mut state, Entry { end: Some(now), ..self.entry(event, start) });
    }

    /// Marks an instant, and has the file catch up, unless that is stuck.
    pub(crate) fn fail(&self, why: String) {
        let (mut state, now) = self.journal.stamp();
        let event = Event::Text("failed".into(), Some(why));
        self.journal.add(&mut state, Entry { end: Some(now), ..self.entry(event, now) });
        let is_stuck = state.awaited > state.written
            && Duration::from_nanos(now - state.awaited) >= LAST_WORDS;
        drop(state);
        if !is_stuck {
            self.journal.flush(LAST_WORDS);
        }
    }

    fn entry(&self, event: Event, start: u64) -> Entry {
        Entry { track: Arc::clone(&self.label), event, start, end: None }
    }
}

impl Span {
    /// Ends it at a moment that is past. It is left out if it began less than `least` ago.
    pub(crate) fn end_at(self, moment: Instant, least: Duration) {
        let (mut state, now) = self.journal.stamp();
        let end = self.journal.time(moment).clamp(self.start + 1, now);
        let entry = state.open.remove(&self.start);
        if let Some(entry) = entry.filter(|_| Duration::from_nanos(now - self.start) >= least) {
            self.journal.add(&mut state, Entry { end: Some(end), ..entry });
        }
    }
}

impl Drop for Span {
    fn drop(&mut self) {
        let (mut state, now) = self.journal.stamp();
        if let Some(entry) = state.open.remove(&self.start) {
            self.journal.add(&mut state, Entry { end: Some(now), ..entry });
        }
    }
}
