//! The course of a job, as the launcher that started all the others sees it.

use std::os::fd::AsFd;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use super::remote::{Breach, News, Remote};
use super::wire::{Down, Setup, Store};
use crate::launch::channel::{self, Order};
use crate::launch::inbox::Inbox;
use crate::launch::outcome::Status;
use crate::launch::output::Output;
use crate::launch::signals::{Wish, Wishes};
use crate::launch::{Error, Outcome, remark, sys};

/// What ssh gets to end by itself, a message to be written, and an impatient user's reader to read.
const MOMENT: Duration = Duration::from_secs(2);
/// After the grace period of a signal, how long the agents have to report.
const REPORT_WITHIN: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Stage {
    LoggingIn,
    Greeted,
    Working,
    Done,
}

pub(super) struct Fleet {
    remotes: Vec<Remote>,
    setups: Vec<Setup>,
    stages: Vec<Stage>,
    wishes: Wishes,
    /// Whether every agent has its setup. Until then no rank can have started.
    is_launched: bool,
    /// The first verdict that is a failure, or else the first.
    verdict: Option<Outcome>,
    /// The same, of the hosts that left or were lost. It counts only if none saw the job through.
    partial: Option<Outcome>,
    interrupt: Option<i32>,
    give_up_at: Option<Instant>,
}

impl Fleet {
    pub(super) fn new(remotes: Vec<Remote>, setups: Vec<Setup>, wishes: Wishes) -> Self {
        let stages = vec![Stage::LoggingIn; remotes.len()];
        let (verdict, partial, interrupt, give_up_at) = Default::default();
        Self {
            remotes,
            setups,
            stages,
            wishes,
            is_launched: false,
            verdict,
            partial,
            interrupt,
            give_up_at,
        }
    }

    pub(super) fn run(mut self, news: &Inbox<(usize, News)>, mut output: Output) -> Outcome {
        while let Some(host) = self.awaited() {
            let is_late = self.give_up_at.is_some_and(|at| at <= Instant::now());
            if let Some(signal) = self.interrupt.filter(|_| is_late) {
                let host = self.setups[host].host.clone();
                self.judge(Error::Unreported { host, signal }.into());
                break;
            }
            channel::wait(&[news.as_fd(), self.wishes.as_fd()], self.give_up_at);
            while let Some(wish) = self.wishes.take() {
                self.grant(wish);
            }
            while let Some((host, news)) = news.take() {
                self.handle(host, news);
            }
        }
        self.await_output(&mut output);
        let mut verdict = self.verdict.or(self.partial).unwrap_or_default();
        if self.interrupt.is_some() {
            (verdict.interrupt, verdict.interrupted_on) = (self.interrupt, None);
        }
        verdict
    }

    /// A host whose news we need.
    fn awaited(&self) -> Option<usize> {
        let host = self.stages.iter().position(|&stage| stage != Stage::Done);
        host.filter(|_| self.is_launched || self.verdict.is_none())
    }

    fn handle(&mut self, host: usize, news: News) {
        match news {
            News::Greeted => {
                self.stages[host] = Stage::Greeted;
                if self.stages.iter().all(|&stage| stage == Stage::Greeted) {
                    self.set_up(0);
                    if let Store::Given(_) = self.setups[0].store {
                        self.launch();
                    }
                }
            }
            News::Serving(names) => {
                self.setups.iter_mut().for_each(|setup| setup.store = Store::Served(names.clone()));
                self.launch();
            }
            News::Ended(outcome) => {
                self.stages[host] = Stage::Done;
                self.judge(outcome);
            }
            News::Broken(breach) => {
                let error = self.explain(host, breach);
                self.remotes[host].kill();
                self.stages[host] = Stage::Done;
                let is_partial = self.is_launched && self.setups[host].job.terms.bears_losses();
                if is_partial {
                    remark(&error);
                }
                self.judge(Outcome { is_partial, ..error.into() });
            }
        }
    }

    fn set_up(&mut self, host: usize) {
        self.remotes[host].send(Down::Setup(self.setups[host].clone().into()), None);
        self.stages[host] = Stage::Working;
    }

    fn launch(&mut self) {
        if self.verdict.is_none() {
            (1..self.remotes.len()).for_each(|host| self.set_up(host));
            self.is_launched = true;
            if let Err(error) = self.remotes[0].forward_input() {
                self.judge(error.into());
            }
        }
    }

    fn judge(&mut self, outcome: Outcome) {
        let is_open =
            |so_far: &Option<Outcome>| so_far.as_ref().is_none_or(|it| it.exit_code() == 0);
        if outcome.is_partial {
            if is_open(&self.partial) {
                self.partial = Some(outcome);
            }
        } else if is_open(&self.verdict) {
            // The agents tell each other, but only once they have met and while the store lasts.
            if outcome.exit_code() != 0 {
                self.order(Order::Fail, None);
            }
            self.verdict = Some(outcome);
        }
    }

    fn explain(&mut self, host: usize, breach: Breach) -> Error {
        let name = &self.setups[host].host;
        let status = match breach {
            Breach::Fate(fate) => return Error::host_lost(name, fate),
            Breach::Closed => self.remotes[host].await_exit(Instant::now() + MOMENT),
        };
        if self.stages[host] > Stage::LoggingIn {
            return Error::host_lost(name, "went away, or its ssh connection did");
        }
        let reason = match status {
            Some(Status::Exited(255)) => {
                format!("ssh failed; check that `ssh {name} true` works, and asks no question")
            }
            Some(Status::Exited(126 | 127)) => {
                "ssh is missing here, or ringfold is missing there; \
                install ringfold at the same path as here, or in the PATH that ssh gives"
                    .to_owned()
            }
            Some(status) => format!("the command {status}; is the same release installed there?"),
            None => "ssh closed its output".to_owned(),
        };
        Error::System { action: format!("start a launcher on {name}"), reason }
    }

    fn grant(&mut self, wish: Wish) {
        match wish {
            Wish::Stop(signal) if !self.is_launched => {
                self.judge(Error::Interrupted(signal).into())
            }
            Wish::Stop(signal) => {
                let is_urgent = self.interrupt.is_some() && signal == libc::SIGINT;
                let grace = if is_urgent { Duration::ZERO } else { self.setups[0].job.grace };
                let at = Instant::now() + grace + REPORT_WITHIN;
                self.give_up_at = Some(self.give_up_at.map_or(at, |sooner| sooner.min(at)));
                self.interrupt.get_or_insert(signal);
                self.order(Order::Signal(signal), None);
            }
            Wish::Notify(signal) => self.order(Order::Signal(signal), None),
            Wish::Suspend => {
                let (token, written) = mpsc::channel();
                self.order(Order::Signal(libc::SIGSTOP), Some(token));
                let _ = written.recv_timeout(MOMENT);
                sys::suspend();
                self.order(Order::Signal(libc::SIGCONT), None);
            }
        }
    }

    fn order(&self, order: Order, token: Option<mpsc::Sender<()>>) {
        self.remotes.iter().for_each(|remote| remote.send(Down::Order(order), token.clone()));
    }

    /// Standard error travels apart from the verdict, and is whole only when ssh has ended. A pager
    /// may take as long as it likes over that, unless we have been told to stop.
    fn await_output(&mut self, output: &mut Output) {
        if !self.is_launched || self.awaited().is_some() {
            self.remotes.iter_mut().for_each(Remote::kill);
        }
        // Something that a login script left running can keep ssh for ever.
        let mut finish_at = Some(Instant::now() + MOMENT);
        let mut deadline = self.interrupt.and(finish_at);
        while !output.is_done() && deadline.is_none_or(|at| Instant::now() < at) {
            let now = Instant::now();
            let have_ended = self.remotes.iter_mut().all(|it| it.await_exit(now).is_some());
            if finish_at.take_if(|at| have_ended || *at <= now).is_some() {
                output.finish();
            }
            channel::wait(&[output.as_fd(), self.wishes.as_fd()], finish_at.or(deadline));
            while let Some(wish) = self.wishes.take() {
                if let Wish::Stop(_) = wish {
                    deadline.get_or_insert(Instant::now() + MOMENT);
                }
            }
        }
    }
}
