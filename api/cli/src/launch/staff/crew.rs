//! One launcher's workers: where each stands in the group, and what is to be done about that.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::ops::Range;
use std::time::{Duration, Instant};

use libc::{SIGKILL, SIGTERM};
use ringfold_engine::Roll;

use super::{LauncherId, Name, Serial, Tally};
use crate::launch::Job;
use crate::launch::channel::{Exit, Task};
use crate::launch::outcome::{Ending, Status};

/// How long a newcomer that is no longer wanted has to hear its notice. After that it cannot be
/// admitted, so stopping it breaks no group.
const NOTICE_HEARD: Duration = Duration::from_millis(250);
/// How long an evicted worker has to print its error. It may never run again by itself.
const LAST_WORDS: Duration = Duration::from_secs(1);

/// What the launcher is to do.
pub(in crate::launch) enum Deed {
    Task(Serial, Task),
    GiveNotice(Name),
    Remark(String),
}

#[derive(Clone, Copy, PartialEq)]
enum Standing {
    Newcomer,
    /// A newcomer that is no longer wanted.
    Dismissed,
    Member,
    Detached,
    Evicted,
}

struct Worker {
    /// Its `LOCAL_RANK`, which no other gets until its process is gone.
    slot: usize,
    standing: Standing,
    rank: Option<usize>,
    /// The group and epoch of the last view that had it.
    seen: Option<(u64, u64)>,
    signal: Option<(Instant, i32)>,
    /// Its end, until that has been judged.
    exit: Option<Exit>,
}

pub(in crate::launch) struct Crew {
    id: LauncherId,
    slots: usize,
    grace: Duration,
    workers: BTreeMap<Serial, Worker>,
    /// Members that have failed, in order, until the group goes on without them.
    failed: Vec<(Serial, Ending)>,
    /// Calls are answered in order. This one is the first that has not been.
    next_call: Serial,
    tally: Tally,
    deeds: VecDeque<Deed>,
}

impl Worker {
    fn new(slot: usize, rank: Option<usize>) -> Self {
        let standing = if rank.is_some() { Standing::Member } else { Standing::Newcomer };
        Self { slot, standing, rank, seen: None, signal: None, exit: None }
    }
}

impl Crew {
    pub(in crate::launch) fn new(id: LauncherId, job: &Job, ranks: Range<usize>) -> Self {
        let founder = |(slot, rank)| (rank as Serial, Worker::new(slot, Some(rank)));
        Self {
            id,
            slots: job.slots,
            grace: job.grace,
            tally: Tally { unused: job.ranks - ranks.len(), ..Tally::default() },
            workers: ranks.enumerate().map(founder).collect(),
            failed: Vec::new(),
            next_call: 0,
            deeds: VecDeque::new(),
        }
    }

    pub(in crate::launch) fn tally(&self) -> Tally {
        let members = self.workers.values().filter(|it| it.standing == Standing::Member).count();
        Tally { members, ..self.tally.clone() }
    }

    pub(in crate::launch) fn is_empty(&self) -> bool {
        self.workers.is_empty()
    }

    pub(in crate::launch) fn failures(&self) -> impl Iterator<Item = &Ending> {
        self.failed.iter().map(|(_, ending)| ending)
    }

    pub(in crate::launch) fn next_tick(&self) -> Option<Instant> {
        self.workers.values().filter_map(|worker| Some(worker.signal?.0)).min()
    }

    pub(in crate::launch) fn poll_deed(&mut self) -> Option<Deed> {
        self.deeds.pop_front()
    }

    pub(in crate::launch) fn handle_tick(&mut self, now: Instant) {
        for (&serial, worker) in &mut self.workers {
            if let Some((_, signal)) = worker.signal.take_if(|(at, _)| *at <= now) {
                worker.signal = (signal == SIGTERM).then_some((now + self.grace, SIGKILL));
                self.deeds.push_back(Deed::Task(serial, Task::Signal(signal)));
            }
        }
    }

    /// Must be given every view.
    pub(in crate::launch) fn handle_roll(&mut self, roll: &Roll, now: Instant) {
        let places = Name::of_members(roll).zip(0..).filter_map(|(name, rank)| Some((name?, rank)));
        let ranks: HashMap<_, _> = places.collect();
        let is_dropped = |serial| roll.epoch > 1 && !ranks.contains_key(&Name(self.id, serial));
        self.failed.retain(|&(serial, _)| !is_dropped(serial));
        for (&serial, worker) in &mut self.workers {
            let name = Name(self.id, serial);
            if let Some(&rank) = ranks.get(&name) {
                if worker.standing == Standing::Newcomer {
                    self.tally.answered.push((serial, None));
                }
                (worker.standing, worker.signal) = (Standing::Member, None);
                worker.seen = Some((roll.group, roll.epoch));
                if worker.rank.replace(rank) != Some(rank) {
                    self.deeds.push_back(Deed::Task(serial, Task::Rank(rank)));
                }
            } else if worker.standing != Standing::Member {
            } else if roll.detached.contains(&name.to_string()) {
                worker.standing = Standing::Detached;
            } else if worker.seen.is_some_and(|(it, epoch)| it == roll.group && epoch < roll.epoch)
            {
                (worker.standing, worker.signal) =
                    (Standing::Evicted, Some((now + LAST_WORDS, SIGKILL)));
            }
        }
    }

    /// Starts a newcomer for each new call that has a slot, and dismisses those that have no call.
    pub(in crate::launch) fn handle_calls(&mut self, calls: &BTreeSet<Serial>, now: Instant) {
        self.tally.answered.retain(|(serial, _)| calls.contains(serial));
        for (&serial, worker) in &mut self.workers {
            if worker.standing == Standing::Newcomer && !calls.contains(&serial) {
                (worker.standing, worker.signal) =
                    (Standing::Dismissed, Some((now + NOTICE_HEARD, SIGTERM)));
                self.deeds.push_back(Deed::GiveNotice(Name(self.id, serial)));
            }
        }
        let taken: BTreeSet<_> = self.workers.values().map(|worker| worker.slot).collect();
        let free = (0..self.slots).filter(|slot| !taken.contains(slot) && !self.tally.leaving);
        for (&serial, slot) in calls.range(self.next_call..).zip(free) {
            self.workers.insert(serial, Worker::new(slot, None));
            self.deeds.push_back(Deed::Task(serial, Task::Start(slot)));
            self.tally.unused = self.tally.unused.saturating_sub(1);
            self.next_call = serial + 1;
        }
    }

    /// No more workers are started.
    pub(in crate::launch) fn leave(&mut self) {
        self.tally.leaving = true;
    }

    /// Asks the group to do without all of our workers.
    pub(in crate::launch) fn give_notice(&mut self) {
        self.deeds.extend(self.workers.keys().map(|&it| Deed::GiveNotice(Name(self.id, it))));
    }

    pub(in crate::launch) fn handle_exit(&mut self, serial: Serial, exit: Exit) {
        if let Some(worker) = self.workers.get_mut(&serial) {
            worker.exit = Some(exit);
        }
    }

    /// To be called once every view from before the exits has been handled, since only those tell
    /// what a worker was when it ended. A remark is made of each loss that the job may outlive.
    pub(in crate::launch) fn judge_exits(&mut self, bears_losses: bool) {
        for (serial, worker) in std::mem::take(&mut self.workers) {
            if worker.exit.is_none() {
                self.workers.insert(serial, worker);
                continue;
            }
            match (worker.standing, worker.exit) {
                (Standing::Newcomer, Some(Exit::NeverStarted(error))) => {
                    self.give_up(serial, error.to_string())
                }
                (Standing::Newcomer, Some(Exit::Open(Ending { host, pid, status, .. }))) => {
                    self.give_up(
                        serial,
                        format!("a newcomer ({host}, pid {pid}) {status} before it had joined"),
                    );
                }
                (standing, Some(Exit::Open(ending))) if ending.status != Status::Exited(0) => {
                    let Some(rank) = worker.rank else { continue };
                    if bears_losses {
                        let (Ending { host, pid, status, .. }, hint) = (&ending, ending.hint());
                        let fate = match standing {
                            // The view can also drop a worker that has crashed, before it is reaped.
                            Standing::Evicted
                                if worker.signal.is_none()
                                    && *status == Status::Killed(SIGKILL)
                                    && !ending.out_of_memory =>
                            {
                                "was evicted, and has been killed".to_owned()
                            }
                            Standing::Detached => format!("had been detached, and {status}{hint}"),
                            _ => format!("is lost: it {status}{hint}"),
                        };
                        let text = format!("rank {rank} ({host}, pid {pid}) {fate}");
                        self.deeds.push_back(Deed::Remark(text));
                    }
                    if standing == Standing::Member || !bears_losses {
                        self.failed.push((serial, Ending { rank, ..ending }));
                    }
                }
                _ => {}
            }
        }
    }

    fn give_up(&mut self, serial: Serial, reason: String) {
        self.deeds.push_back(Deed::Remark(reason.clone()));
        self.tally.answered.push((serial, Some(reason)));
    }
}
