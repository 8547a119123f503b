//! Strikes in bursts, so that faults land in each other's aftermath, and after each burst demands
//! that the group trains again at the wanted size.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::crew::{Crew, Worker};
use crate::holdings::Holdings;
use crate::protocol::{Label, Order, Phase, Tally};
use crate::{Length, Scenario, clock};

const FOUNDERS: usize = 4;
const BURST_MAX: usize = 5;
/// A group that has not healed after so many liveness times has hung.
const HANG: u32 = 40;
/// How long a strike waits for its victim to begin the call that it is meant for.
const AMBUSH: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    Kill,
    /// Two or more at once.
    KillMany,
    /// A resize or an abort, with a death in the midst of what follows.
    Trap,
    /// A stop too short for anyone to be evicted.
    Pause,
    /// A stop of about the liveness time, which may end either way.
    Lapse,
    /// A stop that lasts until the others have gone on.
    Freeze,
    Join,
    Propose,
    Resize,
    Abort,
}

const ODDS: [(Fault, usize); 10] = [
    (Fault::Kill, 6),
    (Fault::KillMany, 2),
    (Fault::Trap, 6),
    (Fault::Pause, 3),
    (Fault::Lapse, 1),
    (Fault::Freeze, 1),
    (Fault::Join, 2),
    (Fault::Propose, 3),
    (Fault::Resize, 4),
    (Fault::Abort, 3),
];

struct Supervisor<'a> {
    scenario: &'a Scenario,
    crew: Crew<'a>,
    /// The faults have a generator to themselves, so that timing does not change which they are.
    faults: Rng,
    random: Rng,
    /// The size last asked for, and the most that the group may be waiting for.
    wanted: usize,
    needed: usize,
    /// Carries the state through this burst, with its rank at the start. It is only ever paused.
    keeper: (Label, usize),
    tally: BTreeMap<Fault, usize>,
}

/// Returns the number of faults, and what the workers checked.
pub(crate) fn run(scenario: &Scenario, seed: u64) -> (usize, Tally) {
    let name = format!("{}-{seed}", std::thread::current().name().unwrap());
    let mix = |seed: u64, byte: u8| seed.wrapping_mul(31).wrapping_add(byte.into());
    let (mut faults, began) = (Rng::with_seed(name.bytes().fold(0, mix)), clock::now());
    let mut run = Supervisor {
        scenario,
        crew: Crew::new(scenario, &name),
        random: faults.fork(),
        faults,
        wanted: FOUNDERS,
        needed: FOUNDERS,
        keeper: (0, 0),
        tally: BTreeMap::new(),
    };
    (0..FOUNDERS).for_each(|rank| run.crew.start(rank % scenario.hosts, Some(FOUNDERS)));
    run.await_calm(Some(FOUNDERS));

    let (warm_up, rest) = match scenario.length {
        Length::Faults(faults) => (Length::Faults(faults / 5), Length::Faults(faults - faults / 5)),
        Length::Time(time) => {
            run.cruise(time / 4);
            (Length::Time(time / 8), Length::Time(time * 5 / 8))
        }
    };
    run.rage(warm_up);
    let first = (scenario.size_min == 1).then(|| run.first_holdings());
    run.rage(rest);
    let holdings = first.map(|first| {
        run.isolate_keeper();
        (first, run.holdings_that(1, Holdings::is_within, &first))
    });

    let Supervisor { crew: Crew { audit, started, evicted, hits, .. }, tally, .. } = &run;
    let (epochs, syncs, faults) = (audit.newest().unwrap().0, audit.syncs, tally.values().sum());
    let calls: u64 = audit.work.iter().filter(|it| it.0.starts_with("size")).map(|it| it.1).sum();
    println!(
        "{name}: {faults} faults in {:.0?}: {tally:?}\n  signals by phase: {hits:?}\n  \
         {epochs} epochs, {started} processes, {evicted} evicted; checked {calls} results and {syncs} states",
        clock::now() - began,
    );
    holdings.inspect(|(first, last)| println!("  early: {first:?}\n  last:  {last:?}"));
    (faults, audit.work.clone())
}

/// The phases that these faults are about to put the workers through.
fn aftermath(faults: &[Fault]) -> &'static [Phase] {
    match faults.last() {
        Some(Fault::Kill | Fault::KillMany | Fault::Trap | Fault::Abort) => {
            &[Phase::Recover, Phase::Sync]
        }
        Some(Fault::Resize) => &[Phase::Resize, Phase::Resize, Phase::Sync],
        Some(Fault::Join | Fault::Propose) => &[Phase::Init, Phase::Sync],
        Some(Fault::Pause | Fault::Lapse | Fault::Freeze) | None => &[Phase::Step],
    }
}

impl Supervisor<'_> {
    /// Lets the founders work in one epoch, in which a leak cannot hide behind the next change.
    fn cruise(&mut self, time: Duration) {
        self.wait(time / 4, |_| false);
        let first = self.holdings(FOUNDERS);
        self.wait(time * 3 / 4, |_| false);
        let last = self.holdings_that(FOUNDERS, Holdings::is_near, &first);
        println!("  with no fault, early: {first:?}\n  with no fault, last:  {last:?}");
    }

    fn rage(&mut self, length: Length) {
        let (mut faults, end) = match length {
            Length::Faults(faults) => (faults, None),
            Length::Time(time) => (usize::MAX, Some(clock::now() + time)),
        };
        let odds = ODDS.iter().flat_map(|&(fault, odds)| std::iter::repeat_n(fault, odds));
        let odds: Vec<_> = odds.collect();
        while faults > 0 && end.is_none_or(|end| clock::now() < end) {
            let length = self.faults.usize(1..=BURST_MAX).min(faults);
            let burst: Vec<_> = (0..length).map(|_| *self.faults.choice(&odds).unwrap()).collect();
            for (index, &fault) in burst.iter().enumerate() {
                let phase = self.random.choice(aftermath(&burst[..index])).unwrap();
                self.strike(fault, *phase);
            }
            let is_request = |it| matches!(it, &Fault::Join | &Fault::Propose | &Fault::Resize);
            self.heal(burst.contains(&Fault::Trap) || length > 1 && burst.iter().any(is_request));
            faults -= length;
            if end.is_some() {
                // Each size of the group gets through some drills of its own.
                let peace = Duration::from_millis(self.random.u64(..1000));
                self.wait(peace, |_| false);
            }
        }
    }

    /// Aims at a worker that is in this phase.
    fn strike(&mut self, fault: Fault, phase: Phase) {
        let Scenario { size_min, size_max, liveness, .. } = *self.scenario;
        let is_in_phase = |worker: &Worker| worker.phase == phase;
        self.wait(AMBUSH, |crew| crew.workers.values().any(is_in_phase));
        let delay = Duration::from_micros(1 << self.random.u32(..12));
        self.wait(delay, |_| false);

        let (keeper, rank) = self.keeper;
        let is_fit = |label: Label, worker: &Worker| match fault {
            Fault::Kill | Fault::KillMany => label != keeper,
            Fault::Lapse | Fault::Freeze => label != keeper && worker.stop.is_none(),
            Fault::Trap => label != keeper && worker.phase != Phase::Init,
            Fault::Pause => worker.stop.is_none(),
            _ => worker.phase != Phase::Init,
        };
        let fit = self.crew.workers.iter().filter(|&(&label, worker)| is_fit(label, worker));
        let mut victims: Vec<_> = fit.map(|(&label, _)| label).collect();
        self.random.shuffle(&mut victims);
        victims.sort_by_key(|label| !is_in_phase(&self.crew.workers[label]));
        if victims.is_empty() {
            // The group is too small, or has been struck too hard.
            self.ask(keeper, Order::Propose, self.wanted.max(FOUNDERS));
            self.heal(true);
            return self.strike(fault, phase);
        }
        victims.truncate(if fault == Fault::KillMany {
            self.random.usize(2..=size_max)
        } else {
            1
        });

        *self.tally.entry(fault).or_default() += 1;
        // A shrink must not take the keeper.
        let size = self.random.usize(size_min.max(rank + 1)..=size_max);
        for victim in victims {
            let share = self.random.f64();
            match fault {
                Fault::Kill | Fault::KillMany => self.crew.kill(victim),
                Fault::Pause => self.crew.stop(victim, Some(liveness.mul_f64(share / 12.0))),
                Fault::Lapse => self.crew.stop(victim, Some(liveness.mul_f64(0.8 + share * 0.7))),
                Fault::Freeze => self.crew.stop(victim, None),
                Fault::Trap => self.trap(victim, size),
                Fault::Abort => self.crew.order(victim, Order::Abort),
                Fault::Propose => self.ask(victim, Order::Propose, size),
                Fault::Resize => self.ask(victim, Order::Resize, size),
                Fault::Join => {
                    self.start_newcomer();
                    self.ask(victim, Order::Propose, size_max.min(self.wanted + 1).max(rank + 1));
                }
            }
        }
    }

    fn trap(&mut self, victim: Label, size: usize) {
        let phase = self.random.choice([Phase::Resize, Phase::Recover, Phase::Sync]).unwrap();
        self.crew.order(victim, Order::Doom(phase));
        match phase {
            Phase::Resize => self.ask(victim, Order::Resize, size),
            _ => self.crew.order(victim, Order::Abort),
        }
    }

    fn ask(&mut self, worker: Label, request: fn(usize) -> Order, size: usize) {
        (self.wanted, self.needed) = (size, self.needed.max(size));
        self.crew.order(worker, request(size));
    }

    /// `is_disputed` if a fault may have killed or overruled a request for a size.
    fn heal(&mut self, is_disputed: bool) {
        self.await_calm(None);
        self.crew.thaw();
        if is_disputed {
            self.crew.order(self.keeper.0, Order::Propose(self.wanted));
        }
        let members = self.await_calm(Some(self.wanted));
        self.needed = self.wanted;
        if self.scenario.size_min > 1 {
            let rank = self.random.usize(..members.len());
            self.keeper = (members[rank], rank);
        }
    }

    /// Waits until a whole view has finished a step. With a size, the view must have that, and all
    /// that it has left behind must have exited. Returns its members.
    fn await_calm(&mut self, size: Option<usize>) -> Vec<Label> {
        let labels: Vec<_> = self.crew.workers.keys().copied().collect();
        labels.into_iter().for_each(|label| self.crew.order(label, Order::Ping));
        let is_calm = |crew: &Crew| {
            let Some((epoch, members)) = crew.audit.newest() else { return false };
            let is_working = |worker: &Worker| {
                worker.calm == Some(epoch) && worker.stop.is_none() && !worker.is_doomed
            };
            let is_accounted_for = |(label, worker): (&Label, &Worker)| {
                worker.phase == Phase::Init || members.contains(label)
            };
            members.iter().all(|label| crew.workers.get(label).is_some_and(is_working))
                && size.is_none_or(|size| {
                    members.len() == size && crew.workers.iter().all(is_accounted_for)
                })
        };
        let patience = HANG * self.scenario.liveness;
        if !self.wait(patience, is_calm) {
            let phases: Vec<_> = self.crew.workers.iter().map(|(it, at)| (it, at.phase)).collect();
            panic!("no calm at size {size:?} after {patience:?}; the workers are in {phases:?}");
        }
        let members = self.crew.audit.newest().unwrap().1;
        for label in &members {
            self.crew.workers.get_mut(label).unwrap().silence = Duration::ZERO;
        }
        self.crew.note(format_args!("calm: {members:?}"));
        members
    }

    /// Meanwhile it replaces the lost, as a launcher would. Returns whether the condition came true.
    fn wait(&mut self, patience: Duration, condition: impl Fn(&Crew) -> bool) -> bool {
        let deadline = clock::now() + patience;
        while !condition(&self.crew) {
            let Some(left) = deadline.checked_sub(clock::now()) else { return false };
            self.crew.poll(left);
            let is_frozen = |worker: &&Worker| matches!(worker.stop, Some((_, None, _)));
            if self.crew.workers.values().filter(|it| !is_frozen(it)).count() < self.needed {
                self.start_newcomer();
            }
        }
        true
    }

    fn start_newcomer(&mut self) {
        self.crew.start(self.random.usize(..self.scenario.hosts), None);
    }

    /// What a worker holds depends on its peers, so the keeper is always measured with none.
    fn isolate_keeper(&mut self) {
        (self.wanted, self.needed) = (1, 1);
        self.crew.order(0, Order::Propose(1));
        self.await_calm(Some(1));
        let spares: Vec<_> = self.crew.workers.keys().skip(1).copied().collect();
        spares.into_iter().for_each(|label| self.crew.kill(label));
        self.crew.order(0, Order::Rest);
    }

    fn holdings(&mut self, size: usize) -> Holdings {
        self.await_calm(Some(size));
        let keeper = &self.crew.workers[&0];
        Holdings::of(keeper.child.id(), keeper.heap_bytes)
    }

    fn first_holdings(&mut self) -> Holdings {
        self.isolate_keeper();
        // So long the links of the last view may linger.
        self.wait(self.scenario.liveness, |_| false);
        let holdings = self.holdings(1);
        self.ask(0, Order::Propose, FOUNDERS);
        self.await_calm(Some(FOUNDERS));
        holdings
    }

    /// Measures the first worker until it has let go of what was only passing.
    fn holdings_that(
        &mut self,
        size: usize,
        fit: fn(&Holdings, &Holdings) -> bool,
        first: &Holdings,
    ) -> Holdings {
        let deadline = clock::now() + HANG * self.scenario.liveness;
        loop {
            let last = self.holdings(size);
            if fit(&last, first) {
                return last;
            }
            assert!(clock::now() < deadline, "worker 0 has grown from {first:?} to {last:?}");
            self.wait(self.scenario.liveness / 4, |_| false);
        }
    }
}
