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
pub(crate) use self::hosts::hostname;
use self::matrix::Matrix;
use self::summary::{Figures, Summary};
use self::swap::Swapper;
use crate::plot::Curve;
use crate::report::{Run, counted};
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
///
/// One host's own group measures the smallest and the largest size, or `every_size`.
pub fn survey(
    group: &mut Group,
    options: &Options,
    workload: &Workload,
    run: &Run,
    every_size: bool,
) -> Result<Survey> {
    let hosts = Hosts::find(group)?;
    let mut swapper = Swapper::new(group, workload)?;
    let matrix = Matrix::measure(group, &hosts, &mut swapper, workload)?;
    let surveyor = summary::Surveyor { group, swapper, hosts: &hosts, matrix: &matrix, workload };
    let summary = surveyor.measure(options, run, every_size)?;
    Ok(Survey { hosts, summary, matrix })
}

impl Survey {
    /// The collective within a host and between hosts, where the job has them.
    pub(crate) fn curves(&self) -> Vec<Curve<'_>> {
        let Summary { intra_host, inter_host, .. } = &self.summary;
        let sides = [("intra-host", intra_host, true), ("inter-host", inter_host, false)];
        let curves = sides.into_iter().filter_map(|(scope, side, is_one_host)| {
            let Figures { transport, ranks, rows, .. } = side.as_ref()?.collective.as_ref()?;
            let place = match is_one_host {
                true => self.hosts.of(ranks[0]).name.clone(),
                false => counted(self.hosts.all.len(), "host"),
            };
            let label =
                format!("{scope}, {transport}: {} on {place}", counted(ranks.len(), "rank"));
            Some(Curve { label, rows })
        });
        curves.collect()
    }

    pub(crate) fn host_names(&self) -> Vec<String> {
        self.hosts.all.iter().map(|host| host.name.clone()).collect()
    }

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
