//! The figures, as a table or for serialising.

use std::fmt::{self, Display, Formatter};

use serde::Serialize;

use crate::measure::percentile;
use crate::report::verdict;

/// Groups of one size, side by side. It displays as a table.
#[derive(Serialize)]
pub struct Report {
    ranks: usize,
    runs: Vec<Run>,
}

/// The figures of one group.
#[derive(Serialize)]
pub struct Run {
    pub(super) transport: String,
    pub(super) crash: Figure,
    pub(super) shrink: Figure,
    pub(super) admission: Figure,
    pub(super) update: Figure,
    pub(super) barrier: Figure,
    pub(super) wrong: u64,
}

#[derive(Serialize)]
pub(super) struct Figure {
    samples: usize,
    p50_us: f64,
    p90_us: f64,
}

impl Figure {
    pub(super) fn of(mut seconds: Vec<f64>) -> Self {
        let [p50_us, p90_us] = [50, 90].map(|percent| percentile(&mut seconds, percent) * 1e6);
        Self { samples: seconds.len(), p50_us, p90_us }
    }
}

impl Report {
    /// Sets `runs` side by side.
    pub fn new(ranks: usize, runs: Vec<Run>) -> Self {
        Self { ranks, runs }
    }

    /// The number of wrong elements in all of the runs.
    pub fn wrong(&self) -> u64 {
        self.runs.iter().map(|run| run.wrong).sum()
    }

    fn row(
        &self,
        f: &mut Formatter<'_>,
        title: &str,
        cell: impl Fn(&Run) -> [String; 2],
    ) -> fmt::Result {
        let cells = self.runs.iter().map(cell).map(|[one, other]| format!("{one:>14}{other:>11}"));
        writeln!(f, "{}", format!("{title:<32}{}", cells.collect::<String>()).trim_end())
    }
}

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let ms = |it: &Figure| [it.p50_us, it.p90_us].map(|us| format!("{:.2} ms", us / 1e3));
        let us = |it: &Figure| [it.p50_us, it.p90_us].map(|us| format!("{us:.2} µs"));
        writeln!(f, "changes of membership, {} ranks\n", self.ranks)?;
        self.row(f, "", |run| [format!("{} p50", run.transport), "p90".into()])?;
        self.row(f, "SIGKILL to the next allreduce", |run| ms(&run.crash))?;
        self.row(f, "shrink by one", |run| ms(&run.shrink))?;
        self.row(f, "admit a ready newcomer", |run| ms(&run.admission))?;
        self.row(f, "update with nothing to do", |run| us(&run.update))?;
        self.row(f, "barrier", |run| us(&run.barrier))?;
        self.row(f, "update over barrier", |run| {
            [format!("{:.2}", run.update.p50_us / run.barrier.p50_us), String::new()]
        })?;
        writeln!(f)?;
        verdict(f, self.wrong())
    }
}
