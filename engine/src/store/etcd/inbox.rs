//! Where a session's threads leave what they learn for its owner.

use std::collections::VecDeque;
use std::io;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Instant;

use ringfold_transport::control::Closed;

use crate::store::{Event, Outage, Waker};

/// A session that lets this much pile up unread is ended, as it is by the embedded store.
const BYTES_MAX: usize = 64 << 20;

pub(super) struct Inbox {
    state: Mutex<State>,
    /// A watch has begun, or the session has ended.
    settled: Condvar,
    waker: Waker,
}

#[derive(Default)]
struct State {
    events: VecDeque<Event>,
    bytes: usize,
    /// Those that have yet to read the keys that exist.
    watches_starting: usize,
    is_attended: bool,
    /// A wake may have been the owner's, so it is reported even if events came with it.
    is_woken: bool,
    has_ended: bool,
    /// Why, until the owner has been told.
    outage: Option<Outage>,
}

impl Inbox {
    pub(super) fn new() -> io::Result<Self> {
        Ok(Self { state: Mutex::default(), settled: Condvar::new(), waker: Waker::standalone()? })
    }

    pub(super) fn post(&self, events: Vec<Event>) -> Result<(), Outage> {
        let mut state = self.state();
        for event in events {
            if matches!(event, Event::Synced(_)) {
                state.watches_starting -= 1;
                self.settled.notify_all();
            }
            state.bytes += weight(&event);
            state.events.push_back(event);
        }
        self.waker.wake();
        if state.bytes > BYTES_MAX { Err(Closed::Overflow.into()) } else { Ok(()) }
    }

    /// The first reason stands.
    pub(super) fn fail(&self, outage: Outage) {
        let mut state = self.state();
        if !std::mem::replace(&mut state.has_ended, true) {
            state.outage = Some(outage);
        }
        self.settled.notify_all();
        self.waker.wake();
    }

    pub(super) fn next(&self, deadline: Instant) -> Result<Option<Event>, Outage> {
        loop {
            let mut state = self.state();
            if let Some(event) = state.events.pop_front() {
                state.bytes -= weight(&event);
                return Ok(Some(event));
            }
            state.check()?;
            if std::mem::take(&mut state.is_woken) {
                return Ok(None);
            }
            drop(state);
            if !self.waker.sleep(deadline.saturating_duration_since(Instant::now()))? {
                return Ok(None);
            }
            self.state().is_woken = true;
        }
    }

    pub(super) fn expect_watch(&self) {
        self.state().watches_starting += 1;
    }

    pub(super) fn wait_for_watches(&self, deadline: Instant) -> Result<(), Outage> {
        let time = deadline.saturating_duration_since(Instant::now());
        let is_pending = |state: &mut State| state.watches_starting > 0 && !state.has_ended;
        let waited = self.settled.wait_timeout_while(self.state(), time, is_pending);
        let (mut state, wait) = waited.unwrap_or_else(PoisonError::into_inner);
        if wait.timed_out() { Err(Outage::Deadline) } else { state.check() }
    }

    pub(super) fn attend(&self) {
        self.state().is_attended = true;
    }

    pub(super) fn is_attended(&self) -> bool {
        self.state().is_attended
    }

    pub(super) fn check(&self) -> Result<(), Outage> {
        self.state().check()
    }

    pub(super) fn waker(&self) -> Waker {
        self.waker.clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        crate::thread::lock(&self.state)
    }
}

impl State {
    fn check(&mut self) -> Result<(), Outage> {
        match self.has_ended {
            true => Err(self.outage.take().unwrap_or(Closed::ByPeer.into())),
            false => Ok(()),
        }
    }
}

fn weight(event: &Event) -> usize {
    size_of::<Event>()
        + match event {
            Event::Change(change) => change.key.len() + change.value.as_ref().map_or(0, Vec::len),
            Event::Synced(prefix) => prefix.len(),
        }
}
