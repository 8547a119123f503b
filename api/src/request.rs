//! Making a [`Call`] in the background.

#![allow(unsafe_code)]

use std::fmt;
use std::mem::ManuallyDrop;

use crate::run::Outputs;
use crate::{Call, Failure, Group, Result};

impl Group {
    /// Starts a call, and returns at once. The request gives the memory back.
    ///
    /// A group's collectives run in the order in which they were made, started or not.
    ///
    /// The first collective on device memory of each epoch waits for the other ranks, to set up.
    ///
    /// The call must own its memory. A borrow would end if the request were forgotten, while the
    /// call went on:
    ///
    /// ```compile_fail,E0597
    /// # let mut group = ringfold::init().unwrap();
    /// let mut data = [1f32];
    /// std::mem::forget(group.start(ringfold::Call::allreduce(&mut data, ringfold::Op::Sum)));
    /// ```
    pub fn start<M: Send + 'static>(&mut self, call: Call<M>) -> Result<Request<M>, Failure<M>> {
        let mut memory = Box::new(call.memory);
        let outputs = Outputs(call.terms.errand(&mut memory));
        // A panic leaks it, as the engine may have begun.
        let loan = ManuallyDrop::new(Loan { outputs, memory });
        // SAFETY: the memory is left alone until the call has ended: see `wait` and `drop`.
        let started = unsafe { self.engine.start(&loan.outputs.0) };
        let loan = ManuallyDrop::into_inner(loan);
        match started {
            Ok(engine) => Ok(Request(Some((engine, loan)))),
            Err(error) => Err(Failure { error, memory: loan.end() }),
        }
    }
}

/// A call that has been started, with its memory `M`. It may move to another thread, and fails if
/// its group is dropped first.
///
/// Dropping it does not wait, and does not cancel the call, whose memory is freed when it ends.
#[must_use = "only `wait` gives the result, or the error"]
pub struct Request<M: Send + 'static>(Option<(ringfold_engine::Request, Loan<M>)>);

impl<M: Send + 'static> Request<M> {
    /// Whether the call has ended, well or not. If so, [`wait`](Self::wait) returns at once.
    pub fn test(&self) -> bool {
        self.0.as_ref().is_none_or(|(engine, _)| engine.test().is_some())
    }

    /// Waits for the call to end, and gives its memory back, also if it has failed.
    pub fn wait(mut self) -> Result<M, Failure<M>> {
        // The loan stays in `self` meanwhile, so that a panic abandons it.
        let outcome = self.0.as_ref().map(|(engine, _)| engine.wait());
        let (outcome, (_, loan)) = outcome.zip(self.0.take()).expect("only this and drop take it");
        let memory = loan.end();
        match outcome {
            Ok(()) => Ok(memory),
            Err(error) => Err(Failure { error, memory }),
        }
    }
}

impl<M: Send + 'static> Drop for Request<M> {
    fn drop(&mut self) {
        if let Some((engine, loan)) = self.0.take() {
            engine.abandon(Box::new(loan));
        }
    }
}

impl<M: Send + 'static> fmt::Debug for Request<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Request").field("ended", &self.test()).finish_non_exhaustive()
    }
}

/// Memory that the engine has until its call ends.
struct Loan<M> {
    /// Comes first, so that it is dropped first.
    outputs: Outputs,
    memory: Box<M>,
}

// SAFETY: the pointers of `outputs` lead into `memory`, and move with it.
unsafe impl<M: Send> Send for Loan<M> {}
// SAFETY: a shared reference gives access to nothing.
unsafe impl<M> Sync for Loan<M> {}

impl<M> Loan<M> {
    fn end(self) -> M {
        drop(self.outputs);
        *self.memory
    }
}
