//! How a call learns that it must fail.

use std::sync::Mutex;
use std::sync::atomic::Ordering::{Acquire, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64};

use ringfold_transport::Waker;

use super::Fault;
use crate::thread::lock;

/// Checking it costs a call one load. That of the whole group lasts through all of a member's views.
pub(crate) struct Alarm {
    /// The number of the first call that must fail.
    fails_from: AtomicU64,
    /// In the order found. Each fails an earlier call than the one before it.
    faults: Mutex<Vec<Fault>>,
    aborted: AtomicBool,
    caller: Waker,
    agent: Waker,
}

/// For a group of one, in which nobody sleeps.
impl Default for Alarm {
    fn default() -> Self {
        Self::new(Waker::default(), Waker::default())
    }
}

impl Alarm {
    pub(super) fn new(caller: Waker, agent: Waker) -> Self {
        Self {
            fails_from: AtomicU64::new(u64::MAX),
            faults: Mutex::default(),
            aborted: AtomicBool::new(false),
            caller,
            agent,
        }
    }

    #[inline]
    pub(crate) fn is_raised(&self, number: u64) -> bool {
        self.fails_from.load(Acquire) <= number
    }

    pub(crate) fn raise(&self, fault: &Fault) {
        let mut faults = lock(&self.faults);
        if faults.last().is_none_or(|last| fault.from < last.from) {
            faults.push(fault.clone());
            self.fails_from.fetch_min(fault.from, Release);
            self.caller.wake();
        }
    }

    /// The first fault found that fails this call: later ones are usually its consequences.
    /// If the alarm is raised and there is none, this rank has aborted.
    pub(crate) fn fault(&self, number: u64) -> Option<Fault> {
        let faults = lock(&self.faults);
        faults.iter().find(|fault| fault.from <= number).cloned()
    }

    /// Takes no lock, so it is safe even in a signal handler.
    pub(crate) fn abort(&self) {
        self.aborted.store(true, SeqCst);
        self.fails_from.store(0, SeqCst);
        self.caller.wake();
        self.agent.wake();
    }

    pub(crate) fn is_aborted(&self) -> bool {
        self.aborted.load(SeqCst)
    }

    /// Lets the next `reset` clear an abort. Returns whether there was one.
    pub(crate) fn forgive_abort(&self) -> bool {
        self.aborted.swap(false, SeqCst)
    }

    /// Forgets the faults of the last view. An abort, even one at this moment, stands.
    pub(crate) fn reset(&self) {
        let mut faults = lock(&self.faults);
        faults.clear();
        self.fails_from.store(u64::MAX, SeqCst);
        if self.is_aborted() {
            self.fails_from.store(0, SeqCst);
        }
    }

    /// What wakes the thread that drives the lane.
    pub(crate) fn waker(&self) -> &Waker {
        &self.caller
    }
}
