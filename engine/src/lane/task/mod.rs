//! Asynchronous work: a series of calls on one lane, written as an `async` block.
//!
//! There is no runtime. The block is resumed by whoever drives the lane, and stops at each thing
//! that it asks of its [`Caller`]. The lane's `crew` does that thing, on a thread that waits for the
//! task or else on that of the `runner`.

mod crew;
mod runner;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use ringfold_transport::Channel;

pub(super) use self::crew::Crew;
pub(crate) use self::runner::Runner;
use crate::Result;
use crate::execute::Work;
use crate::membership::Cause;
use crate::thread::lock;

enum Wish {
    Call(Work),
    /// To be resumed when the lane is stirred, or at this time.
    Pause(Option<Instant>),
    /// To be resumed as soon as the thread has looked round.
    Spin,
    /// Either of those, as part of its last call: what fails only later ones does not end it.
    Linger(Option<Instant>),
    /// To be shown the channel.
    Inspect(Box<dyn FnOnce(&mut Channel) + Send>),
    /// To break the lane, on every rank.
    Fail(Cause),
    End(Result<()>),
}

pub(crate) struct Task {
    script: Pin<Box<dyn Future<Output = Result<()>> + Send>>,
    caller: Caller,
    ending: Box<dyn FnOnce(Result<()>) + Send>,
}

/// A task's way to its lane.
#[derive(Clone, Default)]
pub(crate) struct Caller(Arc<Mutex<Option<Wish>>>);

impl Task {
    /// If the lane fails, the script is dropped where it stands, and `ending` gets the error.
    pub(crate) fn new<S: Future<Output = Result<()>> + Send + 'static>(
        script: impl FnOnce(Caller) -> S,
        ending: impl FnOnce(Result<()>) + Send + 'static,
    ) -> Self {
        let caller = Caller::default();
        Self { script: Box::pin(script(caller.clone())), caller, ending: Box::new(ending) }
    }

    fn resume(&mut self) -> Wish {
        match self.script.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
            Poll::Ready(outcome) => Wish::End(outcome),
            Poll::Pending => lock(&self.caller.0).take().expect("a script awaits only its caller"),
        }
    }

    pub(super) fn end(self, outcome: Result<()>) {
        drop(self.script);
        (self.ending)(outcome);
    }
}

impl Caller {
    /// Returns once the call is done.
    ///
    /// # Safety
    /// The work's memory is the call's until this returns, or the task ends.
    pub(crate) async unsafe fn call(&self, work: Work) {
        self.wish(Wish::Call(work)).await;
    }

    /// Returns when the lane is stirred, at this time, or for no reason.
    pub(crate) async fn pause(&self, until: Option<Instant>) {
        self.wish(Wish::Pause(until)).await;
    }

    /// Returns at once, unless the lane has failed.
    pub(crate) async fn spin(&self) {
        self.wish(Wish::Spin).await;
    }

    /// Pauses until this time, or else spins, in a task whose peers may already have gone on or left.
    pub(crate) async fn linger(&self, until: Option<Instant>) {
        self.wish(Wish::Linger(until)).await;
    }

    /// Asks something of the lane's channel, which it must have.
    pub(crate) async fn inspect<T: Send + 'static>(
        &self,
        question: impl FnOnce(&mut Channel) -> T + Send + 'static,
    ) -> T {
        let (tell, answer) = mpsc::channel();
        self.wish(Wish::Inspect(Box::new(move |channel| drop(tell.send(question(channel)))))).await;
        answer.try_recv().expect("the lane has a channel")
    }

    /// Never returns.
    pub(crate) async fn fail(&self, cause: Cause) {
        self.wish(Wish::Fail(cause)).await;
    }

    async fn wish(&self, wish: Wish) {
        let mut wish = Some(wish);
        poll_fn(|_| match wish.take() {
            None => Poll::Ready(()),
            wish => {
                *lock(&self.0) = wish;
                Poll::Pending
            }
        })
        .await;
    }
}
