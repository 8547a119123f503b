//! Intra-host beside inter-host: one pair, all pairs at once, and the collective.

use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use ringfold::{Error, ErrorKind, Group, Options, Result};
use serde::Serialize;

use super::hosts::{Host, Hosts, Scope};
use super::matrix::{self, Matrix};
use super::swap::{LATENCY_BYTES, Swapper};
use super::{Pair, schedule};
use crate::measure::{self, measure, percentile};
use crate::names::joined;
use crate::report::{Row, Run};
use crate::workload::{Operation, Workload};

/// While a host's ranks form their own group they cannot see that one of them has died.
const HOST_GROUP_TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Serialize)]
pub(super) struct Summary {
    #[serde(skip)]
    pub(super) operation: Operation,
    /// `None` if no host has two ranks.
    pub(super) intra_host: Option<Side>,
    /// `None` if there is one host.
    pub(super) inter_host: Option<Side>,
}

#[derive(Serialize)]
pub(super) struct Side {
    pub(super) one_pair: Figures,
    pub(super) all_pairs: Figures,
    /// `None` if no host's ranks can form a group by themselves.
    pub(super) collective: Option<Figures>,
}

#[derive(Serialize)]
pub(super) struct Figures {
    pub(super) transport: String,
    /// Those that took part, in order.
    pub(super) ranks: Vec<usize>,
    pub(super) latency_bytes: usize,
    pub(super) latency_us: f64,
    pub(super) bandwidth_bytes: usize,
    pub(super) gb_per_s: f64,
    pub(super) wrong: u64,
    /// Those of a collective.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) rows: Vec<Row>,
}

impl Summary {
    pub(super) fn wrong(&self) -> u64 {
        let sides = self.intra_host.iter().chain(&self.inter_host);
        sides.flat_map(Side::rows).flatten().map(|figures| figures.wrong).sum()
    }
}

impl Side {
    pub(super) fn rows(&self) -> [Option<&Figures>; 3] {
        [Some(&self.one_pair), Some(&self.all_pairs), self.collective.as_ref()]
    }
}

pub(super) struct Surveyor<'a> {
    pub(super) group: &'a mut Group,
    pub(super) swapper: Swapper,
    pub(super) hosts: &'a Hosts,
    pub(super) matrix: &'a Matrix,
    pub(super) workload: &'a Workload,
}

impl Surveyor<'_> {
    /// `run` is the whole job's.
    pub(super) fn measure(
        mut self,
        options: &Options,
        run: &Run,
        every_size: bool,
    ) -> Result<Summary> {
        let everyone = Vec::from_iter(0..self.group.size());
        // The report counts the run's wrong elements already.
        let whole_job = Some(Figures { wrong: 0, ..self.collective(&everyone, run.rows.clone()) });
        let (within, between) = match self.hosts.all.len() {
            1 => (whole_job, None),
            _ => (self.within_a_host(options, every_size)?, whole_job),
        };
        Ok(Summary {
            operation: self.workload.operation,
            intra_host: self.side(Scope::IntraHost, within)?,
            inter_host: self.side(Scope::InterHost, between)?,
        })
    }

    fn side(&mut self, scope: Scope, collective: Option<Figures>) -> Result<Option<Side>> {
        let pairs = schedule::at_once(self.hosts, scope);
        let Some(&first) = pairs.first() else { return Ok(None) };
        Ok(Some(Side { one_pair: self.swap(&[first])?, all_pairs: self.swap(&pairs)?, collective }))
    }

    fn swap(&mut self, pairs: &[Pair]) -> Result<Figures> {
        let (bytes, mut wrong) = (self.swapper.bytes_max, 0);
        self.swapper.pair_up(self.group, pairs);
        let mut median = |bytes| -> Result<f64> {
            let sample = |group: &mut Group| self.swapper.sample(group, bytes);
            let mut series = measure::series(self.group, self.workload, sample)?;
            wrong += series.wrong;
            Ok(percentile(&mut series.seconds, 50))
        };
        let (short, long) = (median(LATENCY_BYTES)?, median(bytes)?);
        let mut ranks = pairs.concat();
        ranks.sort_unstable();
        Ok(Figures {
            transport: joined(matrix::transports(self.group, pairs)?.iter()),
            ranks,
            latency_bytes: LATENCY_BYTES,
            latency_us: short * 1e6,
            bandwidth_bytes: bytes,
            gb_per_s: (pairs.len() * bytes) as f64 / long / 1e9,
            wrong,
            rows: Vec::new(),
        })
    }

    /// The collective in a second group, of the fullest host's ranks, while the others wait.
    fn within_a_host(&mut self, options: &Options, every_size: bool) -> Result<Option<Figures>> {
        let able = self.hosts.all.iter().filter(|host| host.can_meet && host.ranks.len() > 1);
        let Some(Host { ranks, .. }) = able.rev().max_by_key(|host| host.ranks.len()) else {
            return Ok(None);
        };
        let mut name = [RandomState::new().hash_one(())];
        self.group.broadcast(&mut name, ranks[0])?;
        let mut rows = Vec::new();
        if let Ok(rank) = ranks.binary_search(&self.group.rank()) {
            let options = options.clone().rank(rank).size(ranks.len()).timeout(HOST_GROUP_TIMEOUT);
            let options = options.coordinator(format!("unix:bench-{:x}", name[0]));
            let workload = if every_size { self.workload } else { &self.workload.ends() };
            rows = measure(&mut ringfold::init_with(&options)?, workload)?.rows;
        }
        let rows = share(self.group, &rows, ranks[0])?;
        Ok(Some(self.collective(ranks, rows)))
    }

    fn collective(&self, ranks: &[usize], rows: Vec<Row>) -> Figures {
        let (first, last) = (&rows[0], &rows[rows.len() - 1]);
        Figures {
            transport: self.matrix.transports(|rank| ranks.binary_search(&rank).is_ok()),
            ranks: ranks.into(),
            latency_bytes: first.bytes,
            latency_us: first.p50_us,
            bandwidth_bytes: last.bytes,
            gb_per_s: last.bus_gb_per_s,
            wrong: rows.iter().map(|row| row.wrong).sum(),
            rows,
        }
    }
}

/// Gives every rank the root's rows.
fn share(group: &mut Group, rows: &[Row], root: usize) -> Result<Vec<Row>> {
    let garbled = |why| Error::new(ErrorKind::System, format!("cannot share the figures: {why}"));
    let mut text = serde_json::to_vec(rows).map_err(garbled)?;
    let mut bytes = [text.len() as u64];
    group.broadcast(&mut bytes, root)?;
    text.resize(bytes[0] as usize, 0);
    group.broadcast(&mut text, root)?;
    serde_json::from_slice(&text).map_err(garbled)
}
