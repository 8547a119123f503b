//! Each pair of ranks by itself, and which of them are slow.

use std::collections::HashMap;

use ringfold::{Group, Op, Result};
use serde::Serialize;

use super::hosts::{Hosts, Scope};
use super::swap::{LATENCY_BYTES, Swapper};
use super::{Pair, schedule};
use crate::measure::{percentile, progress};
use crate::names::{self, TRANSPORT_BYTES, joined};
use crate::workload::Workload;

const BYTES_MAX: usize = 1 << 20;
const SAMPLES_MAX: usize = 5;
/// This catches a link that has come up at half its speed.
pub(super) const LOW_BANDWIDTH_SHARE: f64 = 0.6;
pub(super) const HIGH_LATENCY_FACTOR: f64 = 3.0;
/// Healthy cores of one host can be several times, but not this much, further apart than others.
const LATENCY_SLACK_US: f64 = 2.0;

#[derive(Serialize)]
pub(super) struct Matrix {
    pub(super) latency_bytes: usize,
    pub(super) bandwidth_bytes: usize,
    pub(super) samples: usize,
    /// Whether it has every pair.
    pub(super) complete: bool,
    /// In order of their ranks.
    pub(super) links: Vec<Link>,
}

#[derive(Serialize)]
pub(super) struct Link {
    pub(super) ranks: Pair,
    pub(super) scope: Scope,
    pub(super) transport: String,
    pub(super) latency_us: f64,
    pub(super) gb_per_s: f64,
    pub(super) usual_latency_us: f64,
    pub(super) usual_gb_per_s: f64,
    pub(super) high_latency: bool,
    pub(super) low_bandwidth: bool,
    pub(super) wrong: u64,
}

impl Matrix {
    pub(super) fn measure(
        group: &mut Group,
        hosts: &Hosts,
        swapper: &mut Swapper,
        workload: &Workload,
    ) -> Result<Self> {
        let mut rounds = schedule::rounds(hosts);
        let mut pairs = rounds.concat();
        pairs.sort_unstable();
        let mut matrix = Self {
            latency_bytes: LATENCY_BYTES,
            bandwidth_bytes: swapper.bytes_max.min(BYTES_MAX),
            samples: workload.samples.map_or(SAMPLES_MAX, |given| SAMPLES_MAX.min(given as usize)),
            complete: 2 * pairs.len() == group.size() * (group.size() - 1),
            links: pairs.iter().map(|&pair| Link::new(pair, hosts.scope(pair))).collect(),
        };
        matrix.pass(group, swapper, &rounds)?;
        // Only a link that has been opened knows which transport works.
        for (link, transport) in matrix.links.iter_mut().zip(transports(group, &pairs)?) {
            link.transport = transport;
        }
        matrix.judge();

        // A link that was slow only once met a busy moment.
        for round in &mut rounds {
            round.retain(|&pair| matrix.link(pair).is_some_and(Link::is_slow));
        }
        rounds.retain(|round| !round.is_empty());
        matrix.pass(group, swapper, &rounds)?;
        matrix.judge();
        Ok(matrix)
    }

    pub(super) fn link(&self, pair: Pair) -> Option<&Link> {
        self.position(pair).map(|at| &self.links[at])
    }

    fn position(&self, pair: Pair) -> Option<usize> {
        self.links.binary_search_by_key(&pair, |link| link.ranks).ok()
    }

    /// Measures the pairs of `rounds`. Each link keeps its best figures.
    fn pass(
        &mut self,
        group: &mut Group,
        swapper: &mut Swapper,
        rounds: &[Vec<Pair>],
    ) -> Result<()> {
        let pairs = rounds.concat();
        let mut seconds = vec![0.0; pairs.len() * 2 * self.samples];
        let mut wrong = vec![0; pairs.len()];
        let (progress, mut done) = (progress(group, "matrix".into(), rounds.len()), 0);
        for round in rounds {
            let ours = swapper.pair_up(group, round).map(|at| done + at);
            for (size, bytes) in [self.latency_bytes, self.bandwidth_bytes].into_iter().enumerate()
            {
                // The first opens and warms the link, and the second takes its place.
                for number in [0].into_iter().chain(0..self.samples) {
                    let sample = swapper.sample(group, bytes)?;
                    let Some(at) = ours else { continue };
                    seconds[(2 * at + size) * self.samples + number] = sample.seconds;
                    wrong[at] += sample.wrong;
                }
            }
            done += round.len();
            progress.inc(1);
        }
        group.allreduce(&mut seconds, Op::Max)?;
        group.allreduce(&mut wrong, Op::Sum)?;

        let medians: Vec<_> =
            seconds.chunks_mut(self.samples).map(|it| percentile(it, 50)).collect();
        for ((pair, [short, long]), wrong) in
            pairs.into_iter().zip(medians.as_chunks().0).zip(wrong)
        {
            let at = self.position(pair).expect("every pair of the schedule has a link");
            let link = &mut self.links[at];
            link.latency_us = link.latency_us.min(short * 1e6);
            link.gb_per_s = link.gb_per_s.max(self.bandwidth_bytes as f64 / long / 1e9);
            link.wrong += wrong;
        }
        Ok(())
    }

    /// Compares each link with the better quartile of those of its scope and transport. The median
    /// would not do: one bad host of three is in most of the links.
    pub(super) fn judge(&mut self) {
        let mut kinds: HashMap<_, Vec<&mut Link>> = HashMap::new();
        for link in &mut self.links {
            kinds.entry((link.scope, link.transport.clone())).or_default().push(link);
        }
        for kind in kinds.into_values() {
            let quartile = |cost: fn(&Link) -> f64| {
                percentile(&mut Vec::from_iter(kind.iter().map(|link| cost(link))), 25)
            };
            let (latency, rate) = (quartile(|it| it.latency_us), -quartile(|it| -it.gb_per_s));
            let latency_max = (latency * HIGH_LATENCY_FACTOR).max(latency + LATENCY_SLACK_US);
            for link in kind {
                (link.usual_latency_us, link.usual_gb_per_s) = (latency, rate);
                link.high_latency = link.latency_us > latency_max;
                link.low_bandwidth = link.gb_per_s < rate * LOW_BANDWIDTH_SHARE;
            }
        }
    }

    /// The transports of the links whose ranks both pass `filter`, as in `shm+tcp`.
    pub(super) fn transports(&self, filter: impl Fn(usize) -> bool) -> String {
        let links = self.links.iter().filter(|link| link.ranks.into_iter().all(&filter));
        joined(links.map(|link| &link.transport))
    }
}

impl Link {
    pub(super) fn new(ranks: Pair, scope: Scope) -> Self {
        Self {
            ranks,
            scope,
            transport: String::new(),
            latency_us: f64::INFINITY,
            gb_per_s: 0.0,
            usual_latency_us: 0.0,
            usual_gb_per_s: 0.0,
            high_latency: false,
            low_bandwidth: false,
            wrong: 0,
        }
    }

    pub(super) fn is_slow(&self) -> bool {
        self.high_latency || self.low_bandwidth
    }

    /// How many times worse than usual it is, in its worse figure.
    pub(super) fn slowdown(&self) -> f64 {
        (self.latency_us / self.usual_latency_us).max(self.usual_gb_per_s / self.gb_per_s)
    }
}

/// The transport of each pair, which only its own ranks know.
pub(super) fn transports(group: &mut Group, pairs: &[Pair]) -> Result<Vec<String>> {
    let ours = pairs.iter().enumerate().filter(|(_, pair)| pair[0] == group.rank());
    let ours = ours.filter_map(|(at, pair)| Some((at, group.transport(pair[1])?.to_string())));
    let ours = ours.collect();
    names::share::<TRANSPORT_BYTES>(group, pairs.len(), ours)
}
