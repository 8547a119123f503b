//! What has become of each rank, and which of them failed first.
//!
//! The order of reaping does not answer that. `wait` returns children in the order of their birth,
//! so the order of their deaths is taken from SIGCHLD. And the peers of a killed rank can notice,
//! exit and be reaped while it is still dying, so such a death moves ahead of theirs.

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use super::evidence::{self, Omen, OomKills};
use crate::launch::channel::Exit;
use crate::launch::children;
use crate::launch::outcome::{Ending, Status};
use crate::launch::output::Label;
use crate::launch::staff::Serial;
use crate::launch::sys::Signals;

/// A SIGKILL seen this soon after the first failure is taken for its cause, even if the rank did not
/// look to be dying: it may be a wrapper script, which ends only after the killed program has.
const SIGKILL_LAG_MAX: Duration = Duration::from_millis(200);

struct Rank {
    pid: Pid,
    label: Label,
    /// Its place in the order of deaths.
    place: Option<usize>,
    /// Known once it is reaped. From then on its pid may be somebody else's.
    status: Option<Status>,
    /// Its end had begun when the first failure was seen.
    died_early: bool,
    out_of_memory: bool,
    /// The signals with which we told it to stop, while it was still alive.
    told: Vec<i32>,
}

pub(super) struct Ranks {
    /// Those that are alive, or have a part in the verdict.
    ranks: BTreeMap<Serial, Rank>,
    host: String,
    /// Whether the failure of any worker that has a rank ends the job.
    are_vital: bool,
    is_ending: bool,
    unreaped: HashMap<Pid, Serial>,
    unreported: Vec<(Serial, Exit)>,
    deaths: usize,
    first_failure: Option<Instant>,
    oom_kills: OomKills,
}

impl Ranks {
    pub(super) fn new(host: &str, are_vital: bool) -> Self {
        Self {
            ranks: BTreeMap::new(),
            host: host.to_owned(),
            are_vital,
            is_ending: false,
            unreaped: HashMap::new(),
            unreported: Vec::new(),
            deaths: 0,
            first_failure: None,
            oom_kills: OomKills::from_now(),
        }
    }

    pub(super) fn add(&mut self, serial: Serial, pid: Pid, label: Label) {
        let (place, status, died_early, out_of_memory, told) = Default::default();
        self.ranks
            .insert(serial, Rank { pid, label, place, status, died_early, out_of_memory, told });
        self.unreaped.insert(pid, serial);
    }

    pub(super) fn renumber(&self, serial: Serial, rank: usize) {
        self.ranks.get(&serial).into_iter().for_each(|it| it.label.set(rank));
    }

    /// Signals one worker and its process group, even if they are suspended.
    pub(super) fn signal(&self, serial: Serial, signal: Signal) {
        if let Some(rank) = self.ranks.get(&serial).filter(|rank| rank.status.is_none()) {
            children::signal_with_group(rank.pid, signal);
            children::signal_with_group(rank.pid, Signal::CONT);
        }
    }

    pub(super) fn take_exits(&mut self) -> Vec<(Serial, Exit)> {
        std::mem::take(&mut self.unreported)
    }

    pub(super) fn host(&self) -> &str {
        &self.host
    }

    pub(super) fn all_ended(&self) -> bool {
        self.unreaped.is_empty()
    }

    /// Whether a rank has failed, on any host.
    pub(super) fn any_failed(&self) -> bool {
        self.first_failure.is_some()
    }

    /// Reaps every child that has ended, adopted ones included.
    pub(super) fn reap(&mut self, deaths: &Signals) {
        loop {
            let reaped = children::reap();
            // Taken second, so that it includes the SIGCHLD of every death before the one reaped.
            let announced: Vec<_> = std::iter::from_fn(|| deaths.take()).collect();
            announced.iter().filter_map(|caught| caught.sender).for_each(|pid| self.place(pid));
            match reaped {
                Some((pid, status)) => self.record(pid, status),
                None if announced.is_empty() => return,
                None => {}
            }
        }
    }

    fn place(&mut self, pid: Pid) {
        if let Some(rank) = self.unreaped.get(&pid).and_then(|it| self.ranks.get_mut(it)) {
            rank.place.get_or_insert(self.deaths);
            self.deaths += 1;
        }
    }

    /// Notes that a child has been reaped, if it is a worker.
    pub(super) fn record(&mut self, pid: Pid, status: Status) {
        self.place(pid);
        let Some(serial) = self.unreaped.remove(&pid) else { return };
        let Some(rank) = self.ranks.get_mut(&serial) else { return };
        rank.status = Some(status);
        if status.suggests_sigkill() {
            rank.out_of_memory = self.oom_kills.any();
            rank.died_early |= self.first_failure.is_some_and(|at| at.elapsed() < SIGKILL_LAG_MAX);
        }
        if rank.label.rank().is_none() || !(self.are_vital || self.is_ending) {
            rank.died_early = true;
            self.unreported.push((serial, Exit::Open(rank.ending(&self.host, status))));
            self.ranks.remove(&serial);
            // The job goes on, and the slot's next worker needs the memory and the devices.
            if status != Status::Exited(0) && !self.is_ending {
                children::kill_orphans_of(pid);
            }
            return;
        }
        self.unreported.push((serial, Exit::Settled));
        if self.first_failure.is_none() && status != Status::Exited(0) && !rank.was_stopped() {
            rank.died_early = true;
            self.note_failure();
        }
    }

    /// Deaths that begin after the first call are taken for answers to that failure.
    pub(super) fn note_failure(&mut self) {
        self.is_ending = true;
        if self.first_failure.is_none() {
            self.first_failure = Some(Instant::now());
            let omen = evidence::find_omens();
            self.alive().for_each(|rank| rank.died_early = omen(rank.pid).is_some());
        }
    }

    /// Tells the ranks to end. Like a terminal, this reaches the programs that a rank's script runs.
    pub(super) fn stop(&mut self, signal: Signal) {
        self.is_ending = true;
        // All are examined before any is signalled, or a quick peer would seem to fail by itself.
        let omen = LazyCell::new(evidence::find_omens);
        let healthy = self.alive().filter(|rank| match omen(rank.pid) {
            Some(Omen::Dying) => false,
            // An earlier signal of ours went to its children too.
            Some(Omen::ChildDying) => !rank.told.is_empty(),
            Some(Omen::ChildDead) | None => true,
        });
        healthy.for_each(|rank| rank.told.push(signal.as_raw()));
        self.signal_groups(signal);
        // A suspended process acts on no signal but SIGKILL.
        self.signal_groups(Signal::CONT);
    }

    pub(super) fn signal_groups(&mut self, signal: Signal) {
        self.alive().for_each(|rank| children::signal_with_group(rank.pid, signal));
    }

    /// Signals the ranks alone: their data loaders would die of a signal they do not expect.
    pub(super) fn notify(&mut self, signal: Signal) {
        self.alive().for_each(|rank| _ = kill_process(rank.pid, signal));
    }

    /// The process groups that have had a SIGTERM from us.
    pub(super) fn terminated_groups(&self) -> impl Iterator<Item = Pid> {
        self.ranks.values().filter(|rank| rank.told.contains(&libc::SIGTERM)).map(|rank| rank.pid)
    }

    /// The ranks that failed, the first of them first, and those that we stopped.
    pub(super) fn verdict(&self) -> (Vec<Ending>, Vec<Ending>) {
        let mut ranks: Vec<_> = self.ranks.values().collect();
        ranks.sort_by_key(|rank| (rank.precedence(), rank.place));
        let (mut failed, mut stopped) = (Vec::new(), Vec::new());
        for rank in ranks {
            let Some(status) = rank.status.filter(|&it| it != Status::Exited(0)) else { continue };
            let list = if rank.was_stopped() { &mut stopped } else { &mut failed };
            list.push(rank.ending(&self.host, status));
        }
        (failed, stopped)
    }

    fn alive(&mut self) -> impl Iterator<Item = &mut Rank> {
        self.ranks.values_mut().filter(|rank| rank.status.is_none())
    }
}

impl Rank {
    fn ending(&self, host: &str, status: Status) -> Ending {
        Ending {
            rank: self.label.rank().unwrap_or_default(),
            host: host.to_owned(),
            pid: self.pid.as_raw_pid(),
            status,
            out_of_memory: self.out_of_memory,
            precedence: self.precedence(),
        }
    }

    fn was_stopped(&self) -> bool {
        match self.status {
            Some(Status::Killed(signal)) => self.told.contains(&signal),
            _ => !self.told.is_empty(),
        }
    }

    /// Among deaths too close to order, the less one looks like an answer to a lost peer, the
    /// earlier it goes. Programs answer with an exit code, at times with `abort`, never with SIGKILL.
    fn precedence(&self) -> u8 {
        match self.status.filter(|_| self.died_early) {
            Some(status) if status.suggests_sigkill() => 0,
            Some(Status::Killed(libc::SIGABRT | libc::SIGPIPE)) => 2,
            Some(Status::Killed(_)) => 1,
            _ => 3,
        }
    }
}
