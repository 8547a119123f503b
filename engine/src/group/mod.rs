//! A rank's side of a group: it checks a call, numbers it and sees it through.

#![allow(unsafe_code)]

mod change;
mod drive;
mod state;
mod tree;
mod views;
mod vote;

use std::mem::ManuallyDrop;
use std::sync::Arc;

use ringfold_transport::Tag;
use ringfold_transport::fork::Generation;

pub use self::change::Change;
use self::drive::Driver;
pub use self::state::Part;
use crate::execute::{self, Work};
use crate::membership::{Alarm, Cause, Fault, Ledger, Lodging, Path, Tenure, View};
use crate::settings::Settings;
use crate::store::Server;
use crate::{Call, Errand, Error, ErrorKind, Rank, Result};

/// Dropping it leaves the group. In a forked child it is inert.
pub struct Group {
    generation: Generation,
    /// A child must not drop this: its threads and mappings are not there.
    state: ManuallyDrop<Box<State>>,
}

struct State {
    shared: Shared,
    host_ranks: Vec<Rank>,
    /// The number of the next call.
    next: u64,
    /// The error that broke the group.
    broken: Option<Error>,
    /// Whether this rank's model is the job's: it is a founder, or has had a `sync_state`.
    holds_state: bool,
    settings: Settings,
    /// A group of one that has no coordinator has none, nor has a rank that is out of its group.
    /// It comes before the driver, so that it says goodbye before the links close.
    tenure: Option<Tenure>,
    /// A group of one has none.
    driver: Option<Driver>,
    lodging: Option<Lodging>,
    server: Option<Server>,
}

/// What the calling thread shares with the agent.
struct Shared {
    view: Arc<View>,
    ledger: Arc<Ledger>,
    alarm: Arc<Alarm>,
}

impl Shared {
    fn own_fault(&self, from: u64, cause: Cause) -> Fault {
        Fault { from, culprit: self.view.me(), cause }
    }

    /// Why a call fails, once the alarm is raised for it.
    #[cold]
    fn verdict(&self, number: u64) -> Error {
        let fault =
            self.alarm.fault(number).unwrap_or_else(|| self.own_fault(number, Cause::Aborted));
        fault.explain(&self.view, &self.ledger)
    }
}

impl Group {
    /// Our rank.
    pub fn rank(&self) -> Rank {
        self.view().rank
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.view().members.len()
    }

    /// The ranks of our host, ours among them, whether or not they use its shared memory.
    pub fn host_ranks(&self) -> &[Rank] {
        &self.state.host_ranks
    }

    /// The number of the current view.
    pub fn epoch(&self) -> u64 {
        self.view().epoch
    }

    /// What carries data to another rank.
    pub fn path(&self, peer: Rank) -> Option<Path> {
        let tenure =
            self.state.tenure.as_ref().filter(|_| peer != self.rank() && peer < self.size());
        tenure.map(|tenure| tenure.agent.path(self.view(), peer))
    }

    fn view(&self) -> &View {
        &self.state.shared.view
    }

    /// Lets another thread end this group's calls.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle { generation: self.generation, alarm: Arc::clone(&self.state.shared.alarm) }
    }

    /// A call with no buffers.
    #[inline]
    pub fn barrier(&mut self) -> Result<()> {
        // SAFETY: there are no elements.
        unsafe { self.call(&Call::BARRIER, std::ptr::null(), std::ptr::null_mut()) }
    }

    /// Runs a collective on this thread. A broadcast passes its buffer twice.
    ///
    /// # Safety
    /// Unless they are null or overlap in part, which is refused, `input` can be read and `output`
    /// written for the call's elements, and nothing else uses `output` until this returns.
    pub unsafe fn call(&mut self, call: &Call, input: *const u8, output: *mut u8) -> Result<()> {
        let state = self.usable()?;
        let work = crate::errand::flat(call, input, output, state.shared.view.members.len());
        // SAFETY: the caller's promise.
        unsafe { self.perform(work) }
    }

    /// Runs any call on this thread.
    ///
    /// # Safety
    /// That of [`Self::call`], for each of the errand's spans.
    pub unsafe fn run(&mut self, errand: &Errand) -> Result<()> {
        self.usable()?;
        // SAFETY: the caller's promise.
        unsafe { self.perform(errand.prepare(self.rank(), self.size())) }
    }

    unsafe fn perform(&mut self, work: Result<Work, String>) -> Result<()> {
        let work = work.map_err(|reason| self.refuse(reason))?;
        // SAFETY: the caller's promise.
        unsafe { self.state.call(&work) }.map_err(|error| self.state.break_with(error))
    }

    /// Fails the next call for a reason that a binding found, so that the peers are not left waiting.
    #[cold]
    pub fn refuse(&mut self, reason: String) -> Error {
        let state = match self.usable() {
            Ok(state) => state,
            Err(error) => return error,
        };
        state.declare(Cause::Refused(reason.clone()));
        let error = Error::invalid(reason).blaming(state.shared.view.rank);
        state.break_with(error)
    }

    #[inline]
    fn usable(&mut self) -> Result<&mut State> {
        self.check_process()?;
        match &self.state.broken {
            None => Ok(&mut self.state),
            Some(error) if error.kind() == ErrorKind::Detached => Err(error.clone()),
            Some(error) => Err(error.clone().prefixed("an earlier call broke the group: ")),
        }
    }

    #[inline]
    fn check_process(&self) -> Result<()> {
        let forked = "this group belongs to the process that this one was forked from";
        self.generation.is_current().then_some(()).ok_or_else(|| Error::invalid(forked))
    }
}

impl State {
    #[inline]
    unsafe fn call(&mut self, work: &Work) -> Result<()> {
        let (number, shared) = (self.next, &self.shared);
        let tag = Tag {
            epoch: shared.view.epoch as u32,
            sequence: number as u32,
            call: work.call.signature(),
        };
        shared.ledger.begin(number, &tag.call);
        if shared.alarm.is_raised(number) {
            return Err(shared.verdict(number));
        }
        if let (Some(driver), Some(tenure)) = (&mut self.driver, &mut self.tenure) {
            // SAFETY: the buffers are ours, and `drive` finishes or cancels the operation.
            let operation = &mut unsafe { driver.executor.start(work, tag) };
            driver.drive(operation, work, number, shared, &mut tenure.agent)?;
        } else {
            // SAFETY: the buffers are ours.
            unsafe { execute::alone(work) };
        }
        shared.ledger.finish(number);
        self.next += 1;
        Ok(())
    }

    #[cold]
    fn break_with(&mut self, error: Error) -> Error {
        tracing::info!("rank {}: {error}", self.shared.view.rank);
        if error.is_final() {
            // The others keep memory away from us until we have let go of it.
            (self.tenure, self.driver, self.lodging) = (None, None, None);
        }
        self.broken.insert(error).clone()
    }

    /// Fails our next call on every rank, unless they already know that it will.
    fn declare(&self, cause: Cause) {
        let fault = self.shared.own_fault(self.next, cause);
        self.tenure.iter().for_each(|tenure| tenure.agent.declare(fault.clone()));
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.generation.is_current() {
            // SAFETY: not used again.
            unsafe { ManuallyDrop::drop(&mut self.state) }
        }
    }
}

/// Ends a group's calls from another thread.
#[derive(Clone)]
pub struct AbortHandle {
    generation: Generation,
    alarm: Arc<Alarm>,
}

impl AbortHandle {
    /// Fails the call in progress and every later one, on all ranks, until they `recover`. It never
    /// blocks.
    pub fn abort(&self) {
        if self.is_live() {
            self.alarm.abort();
        }
    }

    /// False in a forked child.
    #[doc(hidden)]
    pub fn is_live(&self) -> bool {
        self.generation.is_current()
    }
}

impl std::fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AbortHandle").finish_non_exhaustive()
    }
}
