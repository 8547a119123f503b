//! The engine's group, shared between Python's threads.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, TryLockError};
use std::thread::sleep;
use std::time::{Duration, Instant};

use ringfold_engine::{AbortHandle, Gauge, Group, Place, Result};

use crate::error::invalid;
use crate::wait;

/// A thread looks so often whether the group is free. A mutex's own wait could not be interrupted.
const TURN_INTERVAL: Duration = Duration::from_micros(100);
const TURN_INTERVAL_MAX: Duration = Duration::from_millis(5);
/// `close` lets another thread's call go on for so long, and after aborting it waits for so long.
const CLOSE_PATIENCE: [Duration; 2] = [Duration::from_millis(100), Duration::from_secs(2)];

pub(super) struct Core {
    /// Locked only with the GIL released.
    engine: Mutex<Option<Group>>,
    is_closed: AtomicBool,
    pub(super) abort: AbortHandle,
    pub(super) place: Place,
    pub(super) gauge: Gauge,
}

impl Core {
    pub(super) fn new(engine: Group) -> Self {
        let (abort, gauge, place) = (engine.abort_handle(), engine.gauge(), Place::of(&engine));
        Self { engine: Mutex::new(Some(engine)), is_closed: false.into(), abort, place, gauge }
    }

    /// Waits for this thread's turn.
    #[inline]
    pub(super) fn with<T>(&self, work: impl FnOnce(&mut Group) -> Result<T>) -> Result<T> {
        if self.place.is_inherited() {
            // The lock may be held by a thread that the child does not have.
            return Err(invalid("this group belongs to the process that this one was forked from"));
        }
        let mut interval = TURN_INTERVAL;
        while !self.is_closed.load(Relaxed) {
            match self.try_lock().as_deref_mut() {
                Some(Some(engine)) => return work(engine),
                Some(None) => break,
                None if wait::is_interrupted() => return Err(wait::interruption()),
                None => sleep(interval),
            }
            interval = TURN_INTERVAL_MAX.min(interval * 2);
        }
        Err(invalid("this group has been closed"))
    }

    /// For work that may change the membership.
    pub(super) fn changing<T>(&self, work: impl FnOnce(&mut Group) -> Result<T>) -> Result<T> {
        self.with(|engine| {
            let outcome = work(engine);
            self.place.refresh(engine);
            outcome
        })
    }

    /// If even an abort does not free the group, the last thread to use it drops it.
    pub(super) fn close(&self) {
        if self.is_closed.swap(true, Relaxed) || self.place.is_inherited() {
            return;
        }
        for patience in CLOSE_PATIENCE {
            let deadline = Instant::now() + patience;
            while Instant::now() < deadline {
                match self.try_lock() {
                    Some(mut engine) => return *engine = None,
                    None => sleep(TURN_INTERVAL),
                }
            }
            self.abort.abort();
        }
    }

    #[inline]
    fn try_lock(&self) -> Option<MutexGuard<'_, Option<Group>>> {
        match self.engine.try_lock() {
            Ok(engine) => Some(engine),
            Err(TryLockError::Poisoned(poisoned)) => Some(poisoned.into_inner()),
            Err(TryLockError::WouldBlock) => None,
        }
    }
}
