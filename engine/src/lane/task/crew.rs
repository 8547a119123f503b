//! Takes a lane's tasks through their calls.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Release;

use super::{Task, Wish};
use crate::Result;
use crate::execute::Work;
use crate::lane::Lane;
use crate::lane::driver::{BUG, Driver, Pulse, Wait};
use crate::membership::Cause;
use crate::thread::lock;

/// All that the thread which drives a lane has to itself.
pub(in crate::lane) struct Crew {
    pub(in crate::lane) driver: Driver,
    head: Head,
}

/// The task at the head of the queue.
#[derive(Default)]
struct Head {
    task: Option<Task>,
    /// Its call in flight.
    work: Option<Work>,
    is_lingering: bool,
}

impl Crew {
    pub(in crate::lane) fn new(driver: Driver) -> Self {
        Self { driver, head: Head::default() }
    }

    /// Never waits. `Done` means that there is no task.
    pub(in crate::lane) fn pump(&mut self, lane: &Lane) -> Pulse {
        self.head.pump(&mut self.driver, lane)
    }

    pub(in crate::lane) fn work_until(&mut self, lane: &Lane, is_done: impl Fn() -> bool) {
        let _ = self.driver.persist(lane, |driver| {
            Ok(match self.head.pump(driver, lane) {
                _ if is_done() => Pulse::Done,
                // Another thread is about to submit the task, and will stir the lane.
                Pulse::Done => Pulse::Blocked(Wait::Stir(None)),
                pulse => pulse,
            })
        });
    }
}

impl Head {
    fn pump(&mut self, driver: &mut Driver, lane: &Lane) -> Pulse {
        if self.task.is_none() {
            self.task = lock(&lane.desk).queue.pop_front();
        }
        match self.advance(driver, lane) {
            Ok(pulse) => pulse,
            Err(error) => self.end(Err(error), lane),
        }
    }

    fn advance(&mut self, driver: &mut Driver, lane: &Lane) -> Result<Pulse> {
        let Some(task) = &mut self.task else { return Ok(Pulse::Done) };
        let has_called = self.work.is_some();
        let pulse = match &self.work {
            Some(work) => driver.step(lane, work)?,
            None if self.is_lingering && driver.upholds_last_call(lane) => Pulse::Done,
            None => driver.check(lane)?,
        };
        if !matches!(pulse, Pulse::Done) {
            return Ok(pulse);
        }
        self.work = None;
        let wish = catch_unwind(AssertUnwindSafe(|| task.resume()));
        lane.tell_onlookers();
        self.is_lingering = matches!(wish, Ok(Wish::Linger(_)));
        match wish.unwrap_or_else(|_| Wish::Fail(Cause::Failed(BUG.into()))) {
            // SAFETY: promised to `Caller::call`. The task ends only when the call is done or cancelled.
            Wish::Call(work) => unsafe { driver.begin(lane, self.work.insert(work)) }?,
            Wish::Pause(until) if !has_called => return Ok(Pulse::Blocked(Wait::Stir(until))),
            Wish::Linger(until @ Some(_)) => return Ok(Pulse::Blocked(Wait::Stir(until))),
            Wish::Pause(_) | Wish::Spin | Wish::Linger(None) => {}
            Wish::Inspect(look) => {
                look(&mut driver.links.as_mut().expect("it has peers").executor.channel);
            }
            Wish::Fail(cause) => driver.give_up(lane, cause),
            Wish::End(outcome) => return Ok(self.end(outcome, lane)),
        }
        Ok(Pulse::More)
    }

    fn end(&mut self, outcome: Result<()>, lane: &Lane) -> Pulse {
        (self.work, self.is_lingering) = (None, false);
        self.task.take().expect("only a task ends").end(outcome);
        lane.tasks.fetch_sub(1, Release);
        lane.tell_onlookers();
        Pulse::More
    }
}
