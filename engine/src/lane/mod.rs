//! Who runs the calls, and when.
//!
//! A [`Lane`] is one ordered series of calls on a channel of its own: a group's collectives, a
//! gradient set's steps, or what one rank sends to another. A blocking call runs on the caller's
//! thread. Asynchronous work is a [`Task`] in the lane's queue, which the member's one [`Runner`]
//! thread drives until a thread that waits for it takes over.
//!
//! | Scope | Files |
//! |---|---|
//! | An epoch | `era` holds its lanes, and ends them. |
//! | A group in an epoch | `circle` opens its lanes. |
//! | A lane | This file decides which thread drives it, and `gpu` adds what device memory needs. |
//! | A series of calls | `task` |
//! | A call | `driver` sees it through, and `interrupt` lets Ctrl-C end it. |
//!
//! Locks are taken in this order: a lane's crew, its desk, whatever a task locks, the era, the runner.

#![allow(unsafe_code)]

mod circle;
mod driver;
mod era;
mod gpu;
mod interrupt;
mod task;

use std::collections::VecDeque;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError};
use std::time::Duration;

pub(crate) use self::circle::Circle;
use self::driver::Pulse;
pub(crate) use self::era::{Era, Terms};
pub use self::interrupt::interrupt_with;
use self::task::Crew;
pub(crate) use self::task::{Caller, Runner, Task};
use crate::device::Station;
use crate::execute::{Brief, Pace, Work};
use crate::membership::{Alarm, Cause, Fault, Intercom, LaneId, Ledger, MemberId, Plea, View};
use crate::plan::{Tree, Tuning};
use crate::thread::lock;
use crate::trace::Track;
use crate::{Error, Rank, Result};

pub(crate) struct Lane {
    pub(crate) id: LaneId,
    /// That of its group.
    view: Arc<View>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) alarm: Arc<Alarm>,
    intercom: Intercom,
    runner: Arc<Runner>,
    pace: Pace,
    timeout: Duration,
    /// What its errors start with.
    label: Arc<str>,
    /// Those that have been submitted and have not ended.
    tasks: AtomicUsize,
    desk: Mutex<Desk>,
    /// Tells of each call and task that ends, and of an attendant that leaves.
    moved: Condvar,
    /// Whoever holds it drives the lane.
    crew: Mutex<Crew>,
    /// Its row of the trace, if there is one.
    pub(crate) track: Option<Track>,
    /// From its first call on device memory.
    pub(crate) station: OnceLock<Arc<Station>>,
}

#[derive(Default)]
struct Desk {
    queue: VecDeque<Task>,
    /// A waiting thread drives the lane, so the runner keeps away.
    is_attended: bool,
    /// The threads that wait for `moved`.
    onlookers: usize,
    /// What later tasks get.
    halted: Option<Error>,
}

impl Lane {
    /// Whether the short cut has finished a call. If not, [`Self::call`] must follow with the same one.
    ///
    /// # Safety
    /// That of [`Self::call`].
    #[inline(always)]
    pub(crate) unsafe fn hasten(&self, brief: &Brief) -> bool {
        // SAFETY: the caller's promise.
        self.is_idle() && unsafe { lock(&self.crew).driver.hasten(self, brief) }
    }

    /// Runs a call on this thread, after the tasks before it.
    ///
    /// # Safety
    /// The work's memory is ours until this returns. Nobody submits a task meanwhile.
    pub(crate) unsafe fn call(self: &Arc<Self>, work: &Work) -> Result<()> {
        if !self.is_idle() {
            self.attend(|| self.is_idle());
        }
        // SAFETY: the caller's promise.
        unsafe { lock(&self.crew).driver.call(self, work) }
    }

    /// Queues a task. It will hear of its end, unless there is no thread, which fails the lane.
    pub(crate) fn submit(self: &Arc<Self>, task: Task) -> Result<()> {
        self.runner.start().inspect_err(|error| self.declare(Cause::Failed(error.to_string())))?;
        let mut desk = lock(&self.desk);
        if let Some(error) = desk.halted.clone() {
            drop(desk);
            task.end(Err(error));
            self.stir();
        } else {
            self.tasks.fetch_add(1, Release);
            desk.queue.push_back(task);
            let is_attended = desk.is_attended;
            drop(desk);
            if is_attended { self.stir() } else { self.runner.enlist(self) }
        }
        Ok(())
    }

    /// Returns once the condition holds, which only this lane's tasks can bring about. Meanwhile
    /// this thread drives them, unless another that waits already does.
    #[cold]
    pub(crate) fn attend(self: &Arc<Self>, is_done: impl Fn() -> bool) {
        let mut desk = lock(&self.desk);
        while !is_done() {
            if desk.is_attended {
                desk.onlookers += 1;
                let waited = self.moved.wait_timeout(desk, interrupt::limit(Duration::MAX));
                let (mut held, waited) = waited.unwrap_or_else(PoisonError::into_inner);
                held.onlookers -= 1;
                drop(held);
                if waited.timed_out() {
                    interrupt::check(self);
                }
                desk = lock(&self.desk);
                continue;
            }
            desk.is_attended = true;
            drop(desk);
            lock(&self.crew).work_until(self, &is_done);
            desk = lock(&self.desk);
            desk.is_attended = false;
            if desk.onlookers > 0 {
                self.moved.notify_all();
            }
            if !self.is_idle() {
                self.runner.enlist(self);
            }
        }
    }

    /// Has a task that is waiting look again.
    pub(crate) fn stir(&self) {
        self.alarm.waker().wake();
    }

    /// Fails our next call on every rank, unless they already know that it will.
    pub(crate) fn declare(&self, cause: Cause) {
        self.intercom.post(Plea::Declare(self.id, self.own_fault(self.ledger.unfinished(), cause)));
    }

    /// For a lane with no tasks.
    pub(crate) fn set_tree(&self, tree: Option<&Tree>) {
        lock(&self.crew).driver.links.iter_mut().for_each(|links| links.executor.set_tree(tree));
    }

    /// For a lane with no tasks.
    pub(crate) fn retune(&self, tuning: Tuning) {
        lock(&self.crew).driver.links.iter_mut().for_each(|links| links.executor.retune(tuning));
    }

    /// Fails what is in flight and all that comes later. Afterwards no call's memory is in use.
    fn halt(&self, cause: Cause) {
        let fault = self.own_fault(0, cause);
        let error = fault.explain(&self.view, &self.ledger).prefixed(&self.label);
        self.alarm.raise(&fault);
        lock(&self.desk).halted = Some(error.clone());
        let mut crew = lock(&self.crew);
        while !matches!(crew.pump(self), Pulse::Done) {}
        crew.driver.broken.get_or_insert(error);
    }

    #[inline]
    fn is_idle(&self) -> bool {
        self.tasks.load(Acquire) == 0
    }

    fn tell_onlookers(&self) {
        if lock(&self.desk).onlookers > 0 {
            self.moved.notify_all();
        }
    }

    /// The member that has this rank in the lane.
    fn member(&self, peer: Rank) -> MemberId {
        self.id.pair().map_or_else(|| self.view.members[peer].id, |pair| pair[peer])
    }

    fn rank_of(&self, member: MemberId) -> Option<Rank> {
        match self.id.pair() {
            Some(pair) => pair.iter().position(|&one| one == member),
            None => self.view.rank_of(member),
        }
    }

    fn own_fault(&self, from: u64, cause: Cause) -> Fault {
        Fault { from, culprit: self.view.me(), cause }
    }

    /// Why a call fails, once the alarm is raised for it.
    #[cold]
    fn verdict(&self, number: u64) -> Error {
        let fault =
            self.alarm.fault(number).unwrap_or_else(|| self.own_fault(number, Cause::Aborted));
        fault.explain(&self.view, &self.ledger).prefixed(&self.label)
    }
}
