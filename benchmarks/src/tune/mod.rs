//! What `ringfold bench tune` runs: it looks for thresholds that beat those derived from the hardware.

mod candidates;
mod link;
mod race;
mod raw;
mod report;
mod trial;

use clap::value_parser;
use ringfold::{Op, Result, Transport};
use ringfold_engine::Group;
use ringfold_engine::settings::{Settings, Thresholds};

use self::candidates::RACED;
use self::race::Track;
pub use self::report::Report;
use self::trial::Trial;
use crate::measure::bar;
use crate::size;

/// How thoroughly to look.
#[derive(Clone, Copy, Debug, clap::Args)]
pub struct Effort {
    /// How many times each candidate is timed
    #[arg(long, value_name = "N", default_value = "15", value_parser = value_parser!(u32).range(9..=1000))]
    rounds: u32,

    /// The largest buffer
    #[arg(long, value_name = "SIZE", default_value = "64M", value_parser = parse_max_bytes)]
    max_bytes: usize,
}

fn parse_max_bytes(text: &str) -> Result<usize, &'static str> {
    Some(size::parse(text)?).filter(|&bytes| bytes >= 16 << 10).ok_or("expected at least 16K")
}

/// A rank of the job that is measured. Every rank makes the same calls on it.
pub struct Tuner {
    world: Group,
    effort: Effort,
}

impl Tuner {
    /// Joins with the derived thresholds, whatever `RINGFOLD_TUNING` says.
    pub fn join(settings: &Settings, effort: Effort) -> Result<Self> {
        let mut settings = settings.clone();
        settings.tuning = Thresholds::default();
        Ok(Self { world: Group::join(&settings)?, effort })
    }

    /// This rank.
    pub fn rank(&self) -> usize {
        self.world.rank()
    }

    /// The first rank whose effort is not rank 0's.
    pub fn dissenter(&mut self) -> Result<Option<usize>> {
        let Effort { rounds, max_bytes } = self.effort;
        let ours = [f64::from(rounds), max_bytes as f64];
        let (agrees, size) = (raw::of_rank_0(&mut self.world, ours)? == ours, self.world.size());
        let mut first = [if agrees { size } else { self.rank() } as f64];
        raw::allreduce(&mut self.world, &mut first, Op::Min)?;
        Ok(Some(first[0] as usize).filter(|&rank| rank < size))
    }

    /// Whether any rank passes `true`.
    pub fn any(&mut self, ours: bool) -> Result<bool> {
        let mut any = [f64::from(ours)];
        raw::allreduce(&mut self.world, &mut any, Op::Max)?;
        Ok(any[0] > 0.0)
    }

    /// Rank 0 shows its progress on standard error, if that is a terminal.
    pub fn measure(&mut self) -> Result<Report> {
        let (rank, size, derived) = (self.rank(), self.world.size(), self.world.tuning());
        let leaders = self.leaders()?;
        let mut hosts = leaders.clone();
        hosts.sort_unstable();
        hosts.dedup();
        let Self { world, effort } = self;
        let progress = match rank {
            0 => bar("tune".into(), RACED.len() + 1),
            _ => indicatif::ProgressBar::hidden(),
        };

        let (mut tuning, mut rows, mut wrong) = (derived, Vec::new(), [0.0]);
        if hosts.len() < size {
            let host = world.split(Some(leaders[rank] as u64), 0)?.expect("we gave a colour");
            let mut track = Track { world, trial: Trial::new(&host), host, effort: *effort };
            for threshold in &RACED {
                progress.set_message(threshold.name);
                let row = track.settle(threshold, tuning)?;
                *(threshold.field)(&mut tuning) = row.chosen;
                rows.push(row);
                progress.inc(1);
            }
            wrong[0] += track.trial.wrong as f64;
        }
        if hosts.len() > 1 {
            progress.set_message(link::NAME);
            let mut trial = Trial::new(world);
            let row = link::measure(world, &mut trial, &hosts, *effort)?;
            tuning.latency_bytes = row.chosen;
            rows.push(row);
            wrong[0] += trial.wrong as f64;
        }
        raw::allreduce(world, &mut wrong, Op::Sum)?;
        Ok(Report {
            ranks: size,
            hosts: hosts.len(),
            rounds: effort.rounds,
            thresholds: rows,
            setting: Thresholds::between(derived, tuning).to_string(),
            wrong: wrong[0] as u64,
        })
    }

    /// For each rank, the first that it shares memory with. To a plan, those are a host.
    fn leaders(&mut self) -> Result<Vec<usize>> {
        let (rank, world) = (self.rank(), &mut self.world);
        let shares =
            |&peer: &usize| world.path(peer).and_then(|it| it.transport()) == Some(Transport::Shm);
        let mut leaders = vec![0.0; world.size()];
        leaders[rank] = (0..rank).find(shares).unwrap_or(rank) as f64;
        raw::allreduce(world, &mut leaders, Op::Max)?;
        Ok(leaders.into_iter().map(|leader| leader as usize).collect())
    }
}

/// Whether something held in nearly every round: 13 of 15, as a coin does once in 270 tries.
fn nearly_always(rounds: &[f64], holds: impl Fn(f64) -> bool) -> bool {
    rounds.iter().filter(|&&round| !holds(round)).count() <= rounds.len() / 7
}
