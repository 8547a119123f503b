//! A call that goes on in the background.

#![allow(unsafe_code)]

use std::mem::ManuallyDrop;
use std::sync::{Arc, Mutex, OnceLock};

use ringfold_transport::fork::Generation;

use super::check_process;
use crate::Result;
use crate::device::Gpu;
use crate::execute::Work;
use crate::lane::{Caller, Lane, Task};
use crate::thread::lock;

/// Any thread may ask for its result, as often as it likes. Once there is one, nothing uses the
/// call's memory any more.
pub struct Request {
    generation: Generation,
    ticket: Arc<Ticket>,
    gpu: Option<&'static Gpu>,
    /// A forked child must not drop this.
    lane: ManuallyDrop<Arc<Lane>>,
}

/// Shared with the task, which lets go of it when it ends.
#[derive(Default)]
struct Ticket {
    outcome: OnceLock<Result<()>>,
    keep: Mutex<Option<Box<dyn Send>>>,
}

impl Request {
    /// # Safety
    /// The work's memory is the call's until there is a result.
    pub(super) unsafe fn start(lane: Arc<Lane>, work: Work) -> Result<Self> {
        // SAFETY: the caller's promise.
        Self::submit(lane, None, async |caller: Caller| unsafe { caller.call(work) }.await)
    }

    /// For any series of calls, whose memory may be this GPU's.
    pub(crate) fn submit<S: Future<Output = ()> + Send + 'static>(
        lane: Arc<Lane>,
        gpu: Option<&'static Gpu>,
        script: impl FnOnce(Caller) -> S,
    ) -> Result<Self> {
        let ticket = Arc::<Ticket>::default();
        let stub = Arc::clone(&ticket);
        let script = |caller| {
            let script = script(caller);
            async {
                script.await;
                Ok(())
            }
        };
        lane.submit(Task::new(script, move |outcome| drop(stub.outcome.set(outcome))))?;
        Ok(Self { generation: Generation::current(), ticket, gpu, lane: ManuallyDrop::new(lane) })
    }

    /// The result, if there is one yet. It never waits.
    pub fn test(&self) -> Option<Result<()>> {
        self.outcome().filter(|outcome| !self.may_linger(outcome) || self.lane.is_drained())
    }

    /// The error, as soon as there is one. A GPU may then still be using the call's memory.
    pub fn failure(&self) -> Option<crate::Error> {
        self.outcome()?.err()
    }

    /// Drives the call, and those before it, on this thread.
    pub fn wait(&self) -> Result<()> {
        loop {
            match self.outcome() {
                Some(outcome) if self.may_linger(&outcome) => {
                    return outcome.map_err(|error| self.lane.settle(error));
                }
                Some(outcome) => return outcome,
                None => self.lane.attend(|| self.ticket.outcome.get().is_some()),
            }
        }
    }

    fn outcome(&self) -> Option<Result<()>> {
        let outcome = self.ticket.outcome.get().cloned();
        outcome.or_else(|| check_process(self.generation).err().map(Err))
    }

    /// Whether a GPU may still be running through the call.
    fn may_linger(&self, outcome: &Result<()>) -> bool {
        outcome.is_err() && self.gpu.is_some() && self.generation.is_current()
    }

    /// Lets the call go on unwatched. `keep` is dropped when it is over, perhaps with the lane held.
    /// For a call on device memory, that is in a later one, or when the group is dropped.
    pub fn abandon(self, keep: Box<dyn Send>) {
        match self.gpu {
            _ if !self.generation.is_current() => {}
            Some(gpu) if self.test().is_none() => gpu.abandon(self, keep),
            Some(_) => {}
            None => *lock(&self.ticket.keep) = Some(keep),
        }
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        if self.generation.is_current() {
            // SAFETY: not used again.
            unsafe { ManuallyDrop::drop(&mut self.lane) }
        }
    }
}
