//! What `ringfold bench tune` runs: it looks for thresholds that beat those derived from the hardware.

mod candidates;
mod link;
mod race;
mod report;
mod trial;

use clap::value_parser;
use ringfold::{Group, Op, Result, Transport};
use ringfold_engine::settings::Thresholds;

use self::candidates::RACED;
use self::race::Track;
pub use self::report::Report;
use self::trial::Trial;
use crate::measure::progress;
use crate::{names, size};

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

impl Effort {
    /// The first rank whose effort is not rank 0's. Every rank calls this, and gets one answer.
    pub fn dissenter(&self, group: &mut Group) -> Result<Option<usize>> {
        names::dissenter(group, self)
    }
}

/// Every rank calls this, in a group that has the derived thresholds, and gets the same report.
///
/// Rank 0 shows its progress on standard error, if that is a terminal.
pub fn measure(world: &mut Group, effort: Effort) -> Result<Report> {
    let (rank, size, derived) = (world.rank(), world.size(), world.engine().tuning());
    let leaders = leaders(world)?;
    let mut hosts = leaders.clone();
    hosts.sort_unstable();
    hosts.dedup();
    let progress = progress(world, "tune".into(), RACED.len() + 1);

    let (mut tuning, mut rows, mut wrong) = (derived, Vec::new(), [0]);
    if hosts.len() < size {
        let host = world.split(Some(leaders[rank] as u64), 0)?.expect("we gave a colour");
        let mut track = Track { world, trial: Trial::new(&host), host, effort };
        for threshold in &RACED {
            progress.set_message(threshold.name);
            let row = track.settle(threshold, tuning)?;
            *(threshold.field)(&mut tuning) = row.chosen;
            rows.push(row);
            progress.inc(1);
        }
        wrong[0] += track.trial.wrong;
    }
    if hosts.len() > 1 {
        progress.set_message(link::NAME);
        let mut trial = Trial::new(world);
        let row = link::measure(world, &mut trial, &hosts, effort)?;
        tuning.latency_bytes = row.chosen;
        rows.push(row);
        wrong[0] += trial.wrong;
    }
    world.allreduce(&mut wrong, Op::Sum)?;
    Ok(Report {
        ranks: size,
        hosts: hosts.len(),
        rounds: effort.rounds,
        thresholds: rows,
        setting: Thresholds::between(derived, tuning).to_string(),
        wrong: wrong[0],
    })
}

/// For each rank, the first that it shares memory with. To a plan, those are a host.
fn leaders(world: &mut Group) -> Result<Vec<usize>> {
    let (rank, mut leaders) = (world.rank(), vec![0; world.size()]);
    let sharer = (0..rank).find(|&peer| world.transport(peer) == Some(Transport::Shm));
    leaders[rank] = sharer.unwrap_or(rank) as u64;
    world.allreduce(&mut leaders, Op::Max)?;
    Ok(leaders.into_iter().map(|leader| leader as usize).collect())
}

/// Whether something held in nearly every round: 13 of 15, as a coin does once in 270 tries.
fn nearly_always(rounds: &[f64], holds: impl Fn(f64) -> bool) -> bool {
    rounds.iter().filter(|&&round| !holds(round)).count() <= rounds.len() / 7
}
