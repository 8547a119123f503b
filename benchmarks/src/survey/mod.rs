//! A survey of a job's links: within hosts beside between hosts, and pair by pair.

mod chart;
mod hosts;
mod matrix;
mod schedule;
mod summary;
mod swap;

use std::fmt::{self, Display, Formatter};

use ringfold::{Group, Options, Result};
use serde::Serialize;

use self::hosts::Hosts;
use self::matrix::Matrix;
use self::summary::Summary;
use self::swap::Swapper;
use crate::report::Run;
use crate::workload::Workload;

/// Two ranks, the lower first.
type Pair = [usize; 2];

/// Where a job's ranks are, and how fast the links between them.
#[derive(Serialize)]
pub struct Survey {
    hosts: Hosts,
    summary: Summary,
    matrix: Matrix,
}

/// Every rank calls this, with the `options` that formed `group` and its `run` of `workload`.
pub fn survey(
    group: &mut Group,
    options: &Options,
    workload: &Workload,
    run: &Run,
) -> Result<Survey> {
    let hosts = Hosts::find(group)?;
    let mut swapper = Swapper::new(group, workload)?;
    let matrix = Matrix::measure(group, &hosts, &mut swapper, workload)?;
    let surveyor = summary::Surveyor { group, swapper, hosts: &hosts, matrix: &matrix, workload };
    let summary = surveyor.measure(options, run)?;
    Ok(Survey { hosts, summary, matrix })
}

impl Survey {
    pub(crate) fn wrong(&self) -> u64 {
        self.summary.wrong() + self.matrix.links.iter().map(|link| link.wrong).sum::<u64>()
    }
}

impl Display for Survey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if self.matrix.links.is_empty() {
            return writeln!(f, "A job of one rank has no intra-host or inter-host figures.");
        }
        chart::summary(f, &self.summary, &self.hosts)?;
        chart::matrix(f, &self.matrix, &self.hosts)
    }
}
