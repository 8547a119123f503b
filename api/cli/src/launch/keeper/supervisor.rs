//! The course of a job: when to wait, when to ask processes to end, and when to kill them.

use std::collections::HashSet;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use super::ranks::Ranks;
use super::start::Starter;
use crate::launch::channel::{Channel, Exit, Order, Report, Task};
use crate::launch::output::Output;
use crate::launch::staff::Serial;
use crate::launch::sys::{self, Signals};
use crate::launch::{Outcome, children};

/// After a failure, how long the other ranks have to notice it and print errors of their own.
const SETTLE: Duration = Duration::from_secs(1);
/// After the last rank, how long its helpers (a `tee`, say) have to finish by themselves.
const LINGER: Duration = Duration::from_millis(250);
/// Once we have been told to stop, how long a reader has to take the rest of the output.
const DRAIN: Duration = Duration::from_secs(2);

pub(super) struct Supervisor<'a> {
    ranks: Ranks,
    starter: Starter<'a>,
    /// `None` once the workers are gone.
    output: Option<Output>,
    /// Whether the front may yet ask for a newcomer.
    is_open: bool,
    grace: Duration,
    /// `None` once the front is dead, or has given the job up.
    front: Option<&'a Channel>,
    deaths: &'a Signals,
    interrupt: Option<i32>,
    terminate_at: Option<Instant>,
    /// Set as soon as the job is ending, and never put off.
    kill_at: Option<Instant>,
}

impl<'a> Supervisor<'a> {
    pub(super) fn new(
        ranks: Ranks,
        starter: Starter<'a>,
        output: Output,
        grace: Duration,
        front: &'a Channel,
        deaths: &'a Signals,
    ) -> Self {
        // Keeps the sums below from overflowing.
        let grace = grace.min(Duration::from_secs(u32::MAX.into()));
        let (front, output) = (Some(front), Some(output));
        let (interrupt, terminate_at, kill_at) = (None, None, None);
        Self {
            ranks,
            starter,
            output,
            is_open: true,
            grace,
            front,
            deaths,
            interrupt,
            terminate_at,
            kill_at,
        }
    }

    pub(super) fn run(mut self) -> Outcome {
        self.await_ranks();
        self.await_leftovers();
        self.ranks.stop(Signal::KILL);
        let survivors = children::kill_all(&[], |pid, status| self.ranks.record(pid, status));
        self.await_output();

        let (failed, stopped) = self.ranks.verdict();
        let survivor = |pid: Pid| (self.ranks.host().to_owned(), pid.as_raw_pid());
        Outcome {
            failed,
            stopped,
            interrupt: self.interrupt,
            survivors: survivors.into_iter().map(survivor).collect(),
            ..Outcome::default()
        }
    }

    fn await_ranks(&mut self) {
        loop {
            self.ranks.reap(self.deaths);
            if self.ranks.any_failed() && self.kill_at.is_none() {
                self.report(&Report::Failing);
                self.begin_grace(SETTLE);
            }
            for (serial, exit) in self.ranks.take_exits() {
                self.report(&Report::Gone(serial, exit));
            }
            if (self.ranks.all_ended() && !self.expects_more()) || is_past(self.kill_at) {
                return;
            }
            if is_past(self.terminate_at) {
                self.terminate_at = None;
                self.ranks.stop(Signal::TERM);
            }
            self.wait(self.deaths.as_fd(), self.next_deadline());
        }
    }

    /// What the ranks left behind gets one SIGTERM and the rest of the grace period. It may be the
    /// real program, saving a checkpoint, whose wrapper script died at once.
    fn await_leftovers(&mut self) {
        self.begin_grace(LINGER);
        let mut terminated: HashSet<Pid> = self.ranks.terminated_groups().collect();
        loop {
            self.ranks.reap(self.deaths);
            if !children::any() || is_past(self.kill_at) {
                return;
            }
            self.terminate_at.take_if(|at| *at <= Instant::now());
            if self.terminate_at.is_none() {
                for pid in children::list() {
                    let group = sys::group_of(pid).and_then(Pid::from_raw);
                    let group_knows = group.is_some_and(|it| terminated.contains(&it));
                    if !group_knows && terminated.insert(pid) {
                        children::signal_with_group(pid, Signal::TERM);
                    }
                }
            }
            // An adoption raises no signal, so look again from time to time.
            let deadline = self.next_deadline().map(|at| at.min(Instant::now() + LINGER));
            self.wait(self.deaths.as_fd(), deadline);
        }
    }

    /// A pager may take as long as it likes, unless we have been told to stop.
    fn await_output(&mut self) {
        let Some(mut output) = self.output.take() else { return };
        output.finish();
        let mut deadline = None;
        while self.front.is_some() && !output.is_done() && !is_past(deadline) {
            if self.interrupt.is_some() {
                deadline.get_or_insert(Instant::now() + DRAIN);
            }
            self.wait(output.as_fd(), deadline);
        }
    }

    fn expects_more(&self) -> bool {
        self.is_open && self.kill_at.is_none()
    }

    fn report(&self, report: &Report) {
        let _ = self.front.map(|front| front.send(report));
    }

    fn perform(&mut self, serial: Serial, task: Task) {
        match task {
            Task::Start(slot) => {
                let Some(output) = self.output.as_ref().filter(|_| self.expects_more()) else {
                    return;
                };
                match self.starter.start(serial, slot, None, output) {
                    Ok((pid, label)) => self.ranks.add(serial, pid, label),
                    Err(error) => self.report(&Report::Gone(serial, Exit::NeverStarted(error))),
                }
            }
            Task::Rank(rank) => self.ranks.renumber(serial, rank),
            Task::Signal(signal) => {
                Signal::from_named_raw(signal)
                    .into_iter()
                    .for_each(|it| self.ranks.signal(serial, it));
            }
        }
    }

    fn begin_grace(&mut self, before_sigterm: Duration) {
        let now = Instant::now();
        self.terminate_at = Some(now + before_sigterm.min(self.grace / 2));
        self.kill_at.get_or_insert(now + self.grace);
    }

    fn next_deadline(&self) -> Option<Instant> {
        self.terminate_at.into_iter().chain(self.kill_at).min()
    }

    /// Sleeps until `event` is readable or the deadline comes, or acts on one word from the front.
    fn wait(&mut self, event: BorrowedFd<'_>, deadline: Option<Instant>) {
        let Some(front) = self.front.filter(|front| front.wait(event, deadline)) else { return };
        match front.receive() {
            Ok(Order::Signal(signal)) => self.pass_on(signal),
            Ok(Order::Worker(serial, task)) => self.perform(serial, task),
            Ok(Order::Finish) => self.is_open = false,
            Ok(Order::Fail) => {
                self.ranks.reap(self.deaths);
                self.ranks.note_failure();
                if self.kill_at.is_none() {
                    self.begin_grace(SETTLE);
                }
            }
            // Whoever killed the front will not wait for a grace period.
            Ok(Order::Kill) | Err(_) => {
                self.front = None;
                self.kill_at = Some(Instant::now());
            }
        }
    }

    fn pass_on(&mut self, signal: i32) {
        match Signal::from_named_raw(signal) {
            Some(signal @ (Signal::USR1 | Signal::USR2)) => self.ranks.notify(signal),
            Some(signal @ (Signal::STOP | Signal::CONT)) => self.ranks.signal_groups(signal),
            Some(Signal::INT) if self.interrupt.is_some() => self.kill_at = Some(Instant::now()),
            Some(signal) => {
                self.interrupt.get_or_insert(signal.as_raw());
                self.terminate_at = None;
                self.kill_at.get_or_insert(Instant::now() + self.grace);
                self.ranks.stop(signal);
            }
            None => {}
        }
    }
}

fn is_past(deadline: Option<Instant>) -> bool {
    deadline.is_some_and(|deadline| deadline <= Instant::now())
}
