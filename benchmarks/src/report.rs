//! The figures, as a table or for serialising.

use std::fmt::{self, Display, Formatter};

use serde::{Deserialize, Serialize};

use crate::cuda::Figures;
use crate::plot::{Curve, Plot};
use crate::size;
use crate::survey::{Survey, hostname};
use crate::trial::{BATCH_CALLS, SINGLY_FROM_BYTES};
use crate::workload::{Buffers, Operation, Processor, Reduction, Type, Workload};

/// With fewer samples, the 99th percentile is the slowest of them.
const SAMPLES_FOR_P99: usize = 100;

/// One workload on one or more groups of the same size. It displays as a table.
#[derive(Serialize)]
pub struct Report {
    #[serde(skip)]
    title: String,
    operation: Operation,
    #[serde(rename = "type")]
    dtype: Option<Type>,
    reduction: Option<Reduction>,
    device: Processor,
    buffers: Buffers,
    in_place: bool,
    ranks: usize,
    runs: Vec<Run>,
    #[serde(flatten)]
    survey: Option<Survey>,
}

/// The figures of one group.
#[derive(Deserialize, Serialize)]
pub struct Run {
    pub(crate) transport: String,
    pub(crate) rows: Vec<Row>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) cuda: Option<Figures>,
}

#[derive(Clone, Default, Deserialize, Serialize)]
pub(crate) struct Row {
    pub(crate) bytes: usize,
    pub(crate) count: usize,
    pub(crate) samples: usize,
    pub(crate) calls_per_sample: usize,
    pub(crate) p50_us: f64,
    pub(crate) p99_us: f64,
    pub(crate) algorithm_gb_per_s: f64,
    pub(crate) bus_gb_per_s: f64,
    /// Elements, over all ranks and calls.
    pub(crate) wrong: u64,
}

impl Report {
    /// Sets `runs`, which all measured `workload`, side by side.
    pub fn new(workload: &Workload, ranks: usize, runs: Vec<Run>) -> Self {
        Self {
            title: format!("{workload}, {}", counted(ranks, "rank")),
            operation: workload.operation,
            dtype: (workload.operation != Operation::Barrier).then_some(workload.dtype),
            reduction: workload.reduction(),
            device: workload.device,
            buffers: workload.buffers,
            in_place: !workload.out_of_place,
            ranks,
            runs,
            survey: None,
        }
    }

    /// Adds the survey of the group that made the run, if it has one.
    pub fn with(self, survey: Option<Survey>) -> Self {
        Self { survey, ..self }
    }

    /// How many elements were wrong.
    pub fn wrong(&self) -> u64 {
        self.rows().map(|row| row.wrong).sum::<u64>()
            + self.survey.as_ref().map_or(0, Survey::wrong)
    }

    /// Its latency and bandwidth by size, as SVG.
    pub fn plot(&self) -> String {
        let runs = self.runs.iter().map(|run| Curve { label: run.heading(), rows: &run.rows });
        let sides = self.survey.as_ref().map(Survey::curves).filter(|sides| !sides.is_empty());
        let curves = sides.unwrap_or_else(|| runs.collect());
        let hosts = self.survey.as_ref().map_or_else(|| vec![hostname()], Survey::host_names);
        Plot { title: &self.title, curves, hosts, has_bus: self.ranks > 1 }.draw()
    }

    fn rows(&self) -> impl Iterator<Item = &Row> {
        self.runs.iter().flat_map(|run| &run.rows)
    }

    /// Two leading cells, and five for each run.
    fn line(
        &self,
        f: &mut Formatter<'_>,
        [size, count]: [&str; 2],
        cells: impl Fn(&Run) -> [String; 5],
    ) -> fmt::Result {
        let mut line = format!("{size:>9} {count:>10}");
        for [p50, p99, algorithm, bus, wrong] in self.runs.iter().map(cells) {
            line += &format!("  {p50:>9} {p99:>10} {algorithm:>6} {bus:>7} {wrong:>6}");
        }
        writeln!(f, "{}", line.trim_end())
    }

    fn notes(&self, f: &mut Formatter<'_>) -> fmt::Result {
        writeln!(f, "\nTimes are for one call, on the slowest rank. Bandwidths are at p50.")?;
        if self.rows().any(|row| row.calls_per_sample > 1) {
            let limit = size::show(SINGLY_FROM_BYTES);
            writeln!(
                f,
                "Below {limit}, p50 and p99 are over the means of {BATCH_CALLS} calls back to back."
            )?;
        }
        if self.rows().any(|row| row.samples < SAMPLES_FOR_P99) {
            writeln!(f, "* The slowest of fewer than {SAMPLES_FOR_P99} samples.")?;
        }
        for figures in self.runs.iter().filter_map(|run| run.cuda.as_ref()) {
            write!(f, "\n{figures}")?;
        }
        if self.device == Processor::Cuda {
            writeln!(f)?;
        }
        if let Some(survey) = &self.survey {
            writeln!(f, "\n{survey}")?;
        }
        match self.wrong() {
            0 if self.operation == Operation::Barrier && self.survey.is_none() => Ok(()),
            wrong => verdict(f, wrong),
        }
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n\n{:20}", self.title, "")?;
        for run in &self.runs {
            write!(f, "  {:-^42}", format!(" {} ", run.heading()))?;
        }
        writeln!(f)?;
        let names = ["p50", "p99 ", "algbw", "busbw", "wrong"];
        self.line(f, ["size", "count"], |_| names.map(String::from))?;
        self.line(f, ["", ""], |_| ["µs", "µs ", "GB/s", "GB/s", ""].map(String::from))?;
        let sizes = self.runs.first().map_or(&[][..], |run| &run.rows);
        for (at, row) in sizes.iter().enumerate() {
            let (size, count) = (size::show(row.bytes), row.count.to_string());
            self.line(f, [&size, &count], |run| run.rows[at].cells())?;
        }
        self.notes(f)
    }
}

impl Run {
    fn heading(&self) -> String {
        let path = self.cuda.as_ref().map_or(String::new(), |it| format!("{}, ", it.path));
        path + &self.transport
    }
}

impl Row {
    fn cells(&self) -> [String; 5] {
        let mark = if self.samples < SAMPLES_FOR_P99 { '*' } else { ' ' };
        let bandwidth = |rate| if self.bytes == 0 { "-".into() } else { figure(rate) };
        [
            figure(self.p50_us),
            format!("{}{mark}", figure(self.p99_us)),
            bandwidth(self.algorithm_gb_per_s),
            bandwidth(self.bus_gb_per_s),
            self.wrong.to_string(),
        ]
    }
}

/// The last line of a report.
pub(crate) fn verdict(f: &mut Formatter<'_>, wrong: u64) -> fmt::Result {
    match wrong {
        0 => writeln!(f, "Every result was checked, and none was wrong."),
        wrong => writeln!(f, "FAILED: {wrong} elements were wrong."),
    }
}

/// Drops the decimals that are only noise.
pub(crate) fn figure(value: f64) -> String {
    let decimals = [0.1, 10.0, 100.0].into_iter().filter(|&bound| value < bound).count();
    format!("{value:.decimals$}")
}

pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use clap::{Args, Command, FromArgMatches};

    use super::*;

    #[test]
    fn wrong_elements_of_any_run_fail_the_report() {
        let defaults = Workload::augment_args(Command::new("bench")).get_matches_from(["bench"]);
        let run = |wrong| Run {
            transport: "shm".into(),
            rows: vec![Row { wrong, ..Row::default() }],
            cuda: None,
        };
        let report =
            Report::new(&Workload::from_arg_matches(&defaults).unwrap(), 2, vec![run(0), run(3)]);
        assert_eq!(report.wrong(), 3);
        assert!(report.to_string().ends_with("FAILED: 3 elements were wrong.\n"));
    }
}
