//! What `ringfold bench model` runs: the exchange of a model's gradients, in several ways that take
//! turns.

mod backward;
mod report;
mod shapes;
mod trial;
mod workload;

use std::time::Instant;

use ringfold::{Group, Op, Result};

use self::backward::Backward;
use self::report::{Figures, Outcome, Setup};
pub use self::report::{Report, Run};
use self::trial::{Patterns, Trial, Way};
pub use self::workload::Workload;
use crate::measure::{percentile, progress, transports};
use crate::memory;
use crate::pattern::Pattern;
use crate::workload::Reduction;

/// The sets come first, so that the memory measured with them is theirs alone.
const WAYS: &[Way] = &[Way::Fused, Way::Packed, Way::PerTensor, Way::Flat];
/// The backward pass follows the transfer, which gives it its length.
const OVERLAP_WAYS: &[Way] = &[Way::Fused, Way::Flat, Way::Backward, Way::Overlapped];
/// A gradient set has agreed on its order after these.
const WARM_UP_STEPS: usize = 4;
/// For all rounds, filling and checking included.
const TIMED_SECONDS: f64 = 5.0;
const ROUNDS_MIN: usize = 7;
const ROUNDS_MAX: usize = 1000;

/// One way with one list of tensors, and what this rank has seen of it.
struct Entry {
    trial: usize,
    way: Way,
    seconds: Vec<f64>,
    wrong: u64,
    setup: Option<Setup>,
}

/// Every rank calls this with the same valid workload, and gets the same figures.
///
/// Rank 0 shows its progress on standard error, if that is a terminal.
pub fn measure(group: &mut Group, workload: &Workload) -> Result<Run> {
    let (lists, patterns) = (workload.lists(), patterns(group, workload));
    let trials = lists.iter().map(|shapes| Trial::new(shapes, workload.set_options(), &patterns));
    let mut trials: Vec<_> = trials.collect();
    let ways = if workload.overlap { OVERLAP_WAYS } else { WAYS };
    let mut entries = warm_up(group, &mut trials, ways)?;

    let start = Instant::now();
    round(group, &mut trials, &mut entries, 0)?;
    let fitting = (TIMED_SECONDS / slowest(group, start.elapsed().as_secs_f64())?) as usize;
    let rounds = workload.rounds.map_or(fitting.clamp(ROUNDS_MIN, ROUNDS_MAX), |it| it as usize);
    let transport = transports(group)?;
    let progress = progress(group, transport.clone(), rounds);
    for number in 1..rounds {
        progress.set_position(number as u64);
        round(group, &mut trials, &mut entries, number)?;
    }

    let (mut entries, mut sets) = (entries.into_iter(), Vec::new());
    for trial in &trials {
        let outcomes = entries.by_ref().take(ways.len()).map(|entry| entry.share(group));
        let outcomes = outcomes.collect::<Result<_>>()?;
        sets.push(Figures::new(group.size(), &Vec::from_iter(trial.counts()), outcomes));
    }
    Ok(Run { transport, rounds, sets })
}

fn patterns(group: &Group, workload: &Workload) -> Patterns {
    let (ranks, rank) = (group.size(), group.rank());
    match workload.compress {
        None => Patterns {
            input: Pattern::input(Reduction::Sum, ranks, rank),
            expected: Pattern::reduced(Reduction::Sum, ranks),
        },
        Some(_) => Patterns {
            input: Pattern::narrow_sum(ranks, rank..rank + 1),
            expected: Pattern::narrow_sum(ranks, 0..ranks),
        },
    }
}

/// Takes the first steps of every way, and notes what each gradient set costs to set up.
fn warm_up(group: &mut Group, trials: &mut [Trial], ways: &[Way]) -> Result<Vec<Entry>> {
    let (mut entries, mut explained) = (Vec::new(), held_bytes(group)?);
    for (index, trial) in trials.iter_mut().enumerate() {
        let elements: usize = trial.counts().sum();
        for &way in ways {
            let mut entry = Entry { trial: index, way, seconds: Vec::new(), wrong: 0, setup: None };
            let start = Instant::now();
            trial.prepare(group, way)?;
            let registration = start.elapsed().as_secs_f64();
            entry.sample(group, trial)?;
            if matches!(way, Way::Fused | Way::Packed | Way::Flat) {
                explained = explained.map(|bytes| bytes + elements * size_of::<f32>());
            }
            if matches!(way, Way::Fused | Way::Packed) {
                (1..WARM_UP_STEPS).try_for_each(|_| entry.sample(group, trial))?;
                let held = held_bytes(group)?.zip(explained);
                entry.setup = Some(Setup {
                    first_step_us: slowest(group, registration + entry.seconds[0])? * 1e6,
                    extra_bytes: held.map(|(held, explained)| held.saturating_sub(explained)),
                });
            }
            if way == Way::Fused && ways.contains(&Way::Backward) {
                let transfer = slowest(group, percentile(&mut entry.seconds[1..], 50))?;
                trial.backward = Backward::lasting(group, transfer, elements)?;
            }
            entry.seconds.clear();
            entries.push(entry);
        }
    }
    Ok(entries)
}

/// A machine's speed drifts, so the ways take turns, and each round starts with another.
fn round(
    group: &mut Group,
    trials: &mut [Trial],
    entries: &mut [Entry],
    number: usize,
) -> Result<()> {
    let (later, sooner) = entries.split_at_mut(number % entries.len());
    sooner.iter_mut().chain(later).try_for_each(|it| it.sample(group, &mut trials[it.trial]))
}

fn slowest(group: &mut Group, seconds: f64) -> Result<f64> {
    let mut seconds = [seconds];
    group.allreduce(&mut seconds, Op::Max).map(|()| seconds[0])
}

/// The mean over the ranks, since those of a host divide the pages that they share.
fn held_bytes(group: &mut Group) -> Result<Option<usize>> {
    group.barrier()?;
    let mut bytes = [memory::held_bytes().map_or(f64::NAN, |bytes| bytes as f64)];
    group.allreduce(&mut bytes, Op::Avg)?;
    Ok(bytes[0].is_finite().then_some(bytes[0] as usize))
}

impl Entry {
    fn sample(&mut self, group: &mut Group, trial: &mut Trial) -> Result<()> {
        let sample = trial.sample(group, self.way)?;
        self.seconds.push(sample.seconds);
        self.wrong += sample.wrong;
        Ok(())
    }

    fn share(self, group: &mut Group) -> Result<Outcome> {
        let Self { way, mut seconds, wrong, setup, .. } = self;
        let mut wrong = [wrong];
        group.allreduce(&mut seconds, Op::Max)?;
        group.allreduce(&mut wrong, Op::Sum)?;
        let [p50_us, p90_us] = [50, 90].map(|percent| percentile(&mut seconds, percent) * 1e6);
        Ok(Outcome { way, p50_us, p90_us, wrong: wrong[0], setup })
    }
}
