//! The figures, as tables or for serialising.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use super::trial::Way;
use super::workload::{Compress, Model, Workload};
use crate::report::{counted, figure, verdict};
use crate::size;
use crate::workload::name;

/// One workload on one or more groups of the same size. It displays as tables.
#[derive(Serialize)]
pub struct Report {
    model: Model,
    ranks: usize,
    chunk_bytes: Option<usize>,
    compress: Option<Compress>,
    runs: Vec<Run>,
}

/// The figures of one group.
#[derive(Deserialize, Serialize)]
pub struct Run {
    pub(super) transport: String,
    pub(super) rounds: usize,
    pub(super) sets: Vec<Figures>,
}

/// Those of one list of tensors.
#[derive(Deserialize, Serialize)]
pub(super) struct Figures {
    tensors: usize,
    bytes: usize,
    rows: Vec<Row>,
    overlap: Option<Overlap>,
}

/// What was measured of one way, over all ranks.
#[derive(Deserialize, Serialize)]
pub(super) struct Outcome {
    pub(super) way: Way,
    pub(super) p50_us: f64,
    pub(super) p90_us: f64,
    pub(super) wrong: u64,
    pub(super) setup: Option<Setup>,
}

/// What a gradient set costs beside its steps.
#[derive(Deserialize, Serialize)]
pub(super) struct Setup {
    /// With the registration before it.
    pub(super) first_step_us: f64,
    /// What a rank has grown by, beyond the copies of the gradients, if the kernel tells.
    pub(super) extra_bytes: Option<usize>,
}

#[derive(Deserialize, Serialize)]
struct Row {
    #[serde(flatten)]
    outcome: Outcome,
    /// Absent where the time is not that of a transfer alone.
    rates: Option<Rates>,
    over_flat: f64,
    /// The time of one call a tensor, over this one.
    speed_up: Option<f64>,
}

#[derive(Deserialize, Serialize)]
struct Rates {
    bus_gb_per_s: f64,
    kungfu_gb_per_s: f64,
}

/// Shares of the transfer.
#[derive(Deserialize, Serialize)]
struct Overlap {
    /// The length of the pass. Above 1 it flatters `hidden`.
    backward: f64,
    hidden: f64,
    /// For any scheduler: the largest tensor cannot leave before all of it has been computed.
    hidden_max: f64,
}

impl Figures {
    pub(super) fn new(ranks: usize, counts: &[usize], outcomes: Vec<Outcome>) -> Self {
        let p50 = |way| outcomes.iter().find(|it| it.way == way).map(|it| it.p50_us);
        let (flat, per_tensor) = (p50(Way::Flat).unwrap_or(f64::NAN), p50(Way::PerTensor));
        let (elements, largest) = (counts.iter().sum::<usize>(), counts.iter().max());
        let overlap = || {
            let backward = p50(Way::Backward)? / p50(Way::Fused)?;
            let hidden = 1.0 + backward - p50(Way::Overlapped)? / p50(Way::Fused)?;
            let hidden_max = 1.0 - *largest? as f64 / elements as f64;
            Some(Overlap { backward, hidden, hidden_max })
        };
        let (overlap, bytes, ranks) = (overlap(), elements * size_of::<f32>(), ranks as f64);
        let row = |outcome: Outcome| {
            let bandwidth = bytes as f64 / outcome.p50_us / 1e3;
            let rates = Rates {
                bus_gb_per_s: bandwidth * 2.0 * (ranks - 1.0) / ranks,
                kungfu_gb_per_s: bandwidth * 4.0 * (ranks - 1.0),
            };
            Row {
                rates: (!matches!(outcome.way, Way::Backward | Way::Overlapped)).then_some(rates),
                over_flat: outcome.p50_us / flat,
                speed_up: per_tensor.map(|slow| slow / outcome.p50_us),
                outcome,
            }
        };
        let mut rows: Vec<_> = outcomes.into_iter().map(row).collect();
        rows.sort_by_key(|row| row.outcome.way as u8);
        Self { tensors: counts.len(), bytes, rows, overlap }
    }

    fn table(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let names =
            ["p50", "p90", "a tensor", "busbw", "KungFu", "over", "speed-", "first", "extra"];
        line(f, "", names.map(String::from))?;
        line(
            f,
            "",
            ["ms", "ms", "µs", "GB/s", "GB/s", "flat", "up", "ms", "MiB"].map(String::from),
        )?;
        for Row { outcome, rates, over_flat, speed_up } in &self.rows {
            let (rates, setup) = (rates.as_ref(), outcome.setup.as_ref());
            let cells = [
                Some(outcome.p50_us / 1e3),
                Some(outcome.p90_us / 1e3),
                Some(outcome.p50_us / self.tensors as f64),
                rates.map(|it| it.bus_gb_per_s),
                rates.map(|it| it.kungfu_gb_per_s),
                Some(*over_flat),
                *speed_up,
                setup.map(|it| it.first_step_us / 1e3),
                setup.and_then(|it| it.extra_bytes).map(|bytes| bytes as f64 / f64::from(1 << 20)),
            ];
            line(f, title(outcome.way), cells.map(|cell| cell.map_or("-".into(), figure)))?;
        }
        self.overlap.iter().try_for_each(|Overlap { backward, hidden, hidden_max }| {
            let [hidden, most] = [hidden, hidden_max].map(|share| share * 100.0);
            write!(f, "A pass {backward:.2}× as long as the transfer hides {hidden:.1}% of it. ")?;
            writeln!(f, "At 1×, the largest tensor allows {most:.1}%.")
        })
    }
}

fn line(f: &mut Formatter<'_>, title: &str, cells: [String; 9]) -> fmt::Result {
    writeln!(f, "{title:<19}{}", cells.map(|cell| format!(" {cell:>8}")).concat())
}

fn title(way: Way) -> &'static str {
    match way {
        Way::PerTensor => "one call a tensor",
        Way::Fused => "fused",
        Way::Packed => "packed",
        Way::Flat => "one flat allreduce",
        Way::Backward => "backward pass alone",
        Way::Overlapped => "backward and fused",
    }
}

impl Report {
    /// Sets `runs`, which all measured `workload`, one below the other.
    pub fn new(workload: &Workload, ranks: usize, runs: Vec<Run>) -> Self {
        let Workload { model, chunk_bytes, compress, .. } = *workload;
        Self { model, ranks, chunk_bytes, compress, runs }
    }

    /// How many elements were wrong.
    pub fn wrong(&self) -> u64 {
        let rows = self.runs.iter().flat_map(|run| &run.sets).flat_map(|set| &set.rows);
        rows.map(|row| row.outcome.wrong).sum()
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "gradients of {}, f32, sum, {}", name(&self.model), counted(self.ranks, "rank"))?;
        if let Some(bytes) = self.chunk_bytes {
            write!(f, ", chunks of {}", size::show(bytes))?;
        }
        if let Some(compress) = &self.compress {
            write!(f, ", sets as {} between hosts", name(compress))?;
        }
        writeln!(f)?;
        for Run { transport, rounds, sets } in &self.runs {
            for set in sets {
                let (tensors, rounds) = (counted(set.tensors, "tensor"), counted(*rounds, "round"));
                let megabytes = figure(set.bytes as f64 / 1e6);
                let heading = format!(" {transport}: {tensors}, {megabytes} MB, {rounds} ");
                writeln!(f, "\n{heading:-^100}")?;
                set.table(f)?;
            }
        }
        writeln!(f, "\nTimes are for one step, on the slowest rank. Rates and ratios are at p50.")?;
        writeln!(
            f,
            "KungFu is that project's data rate, bytes × 4(n − 1) / time: 2n times busbw."
        )?;
        writeln!(
            f,
            "First is the registration and first step. Extra is a rank's memory beyond the gradients."
        )?;
        verdict(f, self.wrong())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn figures(ranks: usize, counts: &[usize], times: &[(Way, f64)]) -> Figures {
        let outcome =
            |&(way, p50_us)| Outcome { way, p50_us, p90_us: p50_us, wrong: 1, setup: None };
        Figures::new(ranks, counts, times.iter().map(outcome).collect())
    }

    #[test]
    fn what_the_step_takes_beyond_the_backward_pass_is_not_hidden() {
        let times = [(Way::Fused, 800.0), (Way::Backward, 700.0), (Way::Overlapped, 900.0)];
        let Overlap { backward, hidden, hidden_max } = figures(2, &[1; 8], &times).overlap.unwrap();
        assert_eq!([backward, hidden, hidden_max], [0.875, 0.75, 0.875]);
    }

    #[test]
    fn wrong_elements_of_any_way_fail_the_report() {
        let sets = vec![figures(2, &[1], &[(Way::Fused, 1.0), (Way::Flat, 1.0)])];
        let runs = vec![Run { transport: "shm".into(), rounds: 1, sets }];
        let report =
            Report { model: Model::Bert, ranks: 2, chunk_bytes: None, compress: None, runs };
        assert!(report.to_string().ends_with("FAILED: 2 elements were wrong.\n"));
    }
}
