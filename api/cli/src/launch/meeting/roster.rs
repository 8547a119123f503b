//! Which launchers make up a job, and which ranks each one starts. No I/O.

use std::net::IpAddr;

use ringfold_engine::RANKS_MAX;
use ringfold_engine::settings::Coordinator;
use serde::{Deserialize, Serialize};

use crate::launch::staff::LauncherId;
use crate::launch::{Place, Terms};

/// How many launchers a message names.
const LISTED_MAX: usize = 16;

/// What a launcher brings to a job.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Offer {
    pub(super) id: LauncherId,
    pub(super) host: String,
    pub(super) order: usize,
    pub(super) ranks: usize,
    pub(super) slots: usize,
    /// How many ranks, and how many launchers, it expects the job to start with at least.
    pub(super) size: usize,
    pub(super) quorum: usize,
    pub(super) terms: Terms,
    /// Whether the store lives in it.
    pub(super) serves: bool,
    /// The address from which it reaches the store, and a free port.
    pub(super) ip: Option<IpAddr>,
    pub(super) port: u16,
}

/// The launchers that found a job, in rank order. A launcher's index is its *seat*.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Roster(pub(super) Vec<Offer>);

impl Roster {
    /// The order does not depend on who came first, so a job that is run again has the same layout.
    pub(super) fn new(mut offers: Vec<Offer>) -> Self {
        // By length first, which puts node9 before node10.
        offers
            .sort_by_cached_key(|it| (it.order, !it.serves, it.host.len(), it.host.clone(), it.id));
        Self(offers)
    }

    pub(super) fn seat(&self, id: LauncherId) -> Option<usize> {
        self.0.iter().position(|offer| offer.id == id)
    }

    pub(super) fn ranks(&self) -> usize {
        self.0.iter().map(|offer| offer.ranks).fold(0, usize::saturating_add)
    }

    /// Tells this job from every other.
    pub(super) fn job(&self) -> u64 {
        self.0.first().map_or(0, |first| first.id)
    }

    pub(super) fn terms(&self) -> Terms {
        self.0.first().map(|first| first.terms).unwrap_or_default()
    }

    /// How many ranks the job starts with.
    pub(super) fn size(&self) -> usize {
        self.ranks().min(self.terms().max.unwrap_or(RANKS_MAX))
    }

    /// Whether more launchers could complete it. If not, it is committed even if it has a flaw, so
    /// that all of its launchers report that.
    pub(super) fn is_short(&self) -> bool {
        self.0.first().is_none_or(|first| {
            (self.ranks() < first.size || self.0.len() < first.quorum) && self.dissent().is_none()
        })
    }

    pub(super) fn flaw(&self) -> Option<String> {
        let (ranks, size) = (self.ranks(), self.0.first()?.size);
        self.dissent().or_else(|| {
            (ranks != size && !self.terms().is_open()).then(|| {
                format!(
                    "the launchers have {ranks} ranks between them, but --size is {size}: {}",
                    self.list()
                )
            })
        })
    }

    /// Why a launcher with these terms has no part in this job.
    pub(super) fn objection(&self, host: &str, terms: Terms) -> Option<String> {
        let first = self.0.first().filter(|first| first.terms != terms)?;
        Some(format!(
            "{} has {}, but {host} has {terms}; give every launcher the same",
            first.host, first.terms
        ))
    }

    fn dissent(&self) -> Option<String> {
        self.0.iter().find_map(|it| self.objection(&it.host, it.terms)).or_else(|| {
            let first = self.0.first()?;
            let other = self.0.iter().find(|offer| offer.size != first.size)?;
            Some(format!(
                "--size is {} on {}, but {} on {}; give every launcher the same",
                first.size, first.host, other.size, other.host
            ))
        })
    }

    /// As `a (4), b (2)`.
    pub(super) fn list(&self) -> String {
        let named = self.0.iter().take(LISTED_MAX).map(|it| format!("{} ({})", it.host, it.ranks));
        let more = self.0.len().checked_sub(LISTED_MAX).filter(|&more| more > 0);
        named.chain(more.map(|more| format!("{more} more"))).collect::<Vec<_>>().join(", ")
    }

    /// `coordinator` is the name by which that launcher has reached the store.
    pub(super) fn place(&self, offer: &Offer, coordinator: &Coordinator) -> Place {
        let first = &self.0[0];
        // An address that the first host has towards itself may mean nothing to the others.
        let master = match (first.ip.filter(|ip| !first.serves && !ip.is_loopback()), coordinator) {
            (Some(ip), _) => ip.to_string(),
            (None, Coordinator::Tcp(host, _)) => host.clone(),
            (None, _) => "127.0.0.1".to_owned(),
        };
        let seat = self.seat(offer.id).unwrap_or(self.0.len());
        let (before, size) = (self.0[..seat].iter().map(|it| it.ranks).sum::<usize>(), self.size());
        Place {
            host: offer.host.clone(),
            host_index: seat,
            hosts: self.0.len(),
            ranks: before.min(size)..(before + offer.ranks).min(size),
            size,
            coordinator: coordinator.to_string(),
            master: (master, first.port),
        }
    }
}
