//! What a link between hosts carries in the time of one latency.

use ringfold::{Group, Op, Result};

use super::report::Row;
use super::trial::{Case, Kind, Trial};
use super::{Effort, nearly_always};
use crate::measure::percentile;

pub(super) const NAME: &str = "latency_bytes";
const SHORT_BYTES: usize = 8;
/// Far beyond the latency of a cluster's link, and still quick on a slow one.
const LONG_BYTES: usize = 4 << 20;
/// The costs that use the figure are estimates, and a smaller difference means nothing to them.
const CLEAR_FACTOR: f64 = 1.5;
/// As the setting allows.
const BYTES_MIN: usize = 64;
const BYTES_MAX: usize = 1 << 30;

/// The first ranks of the `hosts` swap buffers in pairs, and the slowest pair counts.
pub(super) fn measure(
    world: &mut Group,
    trial: &mut Trial,
    hosts: &[usize],
    effort: Effort,
) -> Result<Row> {
    let (rank, long_bytes) = (world.rank(), LONG_BYTES.min(effort.max_bytes));
    let mut rounds = Vec::new();
    for round in 0..effort.rounds as usize {
        // The pairs move on by a host, so that each meets both of its neighbours.
        let seats = Vec::from_iter(hosts.iter().cycle().skip(round).take(hosts.len()));
        let partner = seats.iter().position(|&&it| it == rank).and_then(|at| seats.get(at ^ 1));
        let kind = Kind::Exchange(partner.map_or(rank, |&&it| it));
        let mut seconds = [0.0; 2];
        for (bytes, seconds) in [SHORT_BYTES, long_bytes].into_iter().zip(&mut seconds) {
            // The first opens and warms the link.
            trial.sample(world, Case { kind, bytes })?;
            let taken = trial.sample(world, Case { kind, bytes })?;
            *seconds = partner.map_or(0.0, |_| taken);
        }
        world.allreduce(&mut seconds, Op::Max)?;
        rounds.push(carried(seconds, long_bytes));
    }
    Ok(judge(world.engine().tuning().latency_bytes, rounds))
}

/// A latency that seems longer than the rest of the long swap is taken to be as long.
fn carried([short, long]: [f64; 2], long_bytes: usize) -> f64 {
    long_bytes as f64 * short / (long - short).max(short)
}

fn judge(derived: usize, mut rounds: Vec<f64>) -> Row {
    let is_clear = nearly_always(&rounds, |bytes| bytes > derived as f64 * CLEAR_FACTOR)
        || nearly_always(&rounds, |bytes| bytes < derived as f64 / CLEAR_FACTOR);
    let measured = (percentile(&mut rounds, 50) as usize).clamp(BYTES_MIN, BYTES_MAX);
    // Three bits, since more would be noise.
    let measured = measured & (usize::MAX << (measured.ilog2() - 2));
    let chosen = if is_clear { measured } else { derived };
    Row { name: NAME.into(), derived, candidate: Some(measured), time_share: None, chosen }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_link_of_a_gigabyte_a_second_carries_a_kilobyte_a_microsecond() {
        assert_eq!(carried([50e-6, 50e-6 + 4e-3], 4_000_000).round(), 50_000.0);
        assert_eq!(carried([2.0, 1.0], 4096), 4096.0);
    }

    #[test]
    fn only_a_figure_that_is_steadily_far_from_the_derived_one_is_chosen() {
        let chosen = |rounds: &[f64]| judge(32 << 10, rounds.repeat(3)).chosen;
        assert_eq!(chosen(&[90e3, 100e3, 400e3]), 96 << 10);
        assert_eq!(chosen(&[1.0, 2.0, 3.0]), BYTES_MIN);
        assert_eq!(chosen(&[40e3, 41e3, 42e3]), 32 << 10);
        assert_eq!(chosen(&[30e3, 100e3, 400e3]), 32 << 10);
    }
}
