//! Which launchers make up a job, and which ranks each one starts. No I/O.

use std::net::IpAddr;

use ringfold_engine::settings::Coordinator;
use serde::{Deserialize, Serialize};

use crate::launch::Place;

/// How many launchers a message names.
const LISTED_MAX: usize = 16;

/// Random, since neither a host's name nor its address tells one launcher from another.
pub(super) type LauncherId = u64;

/// What a launcher brings to a job.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize)]
pub(super) struct Offer {
    pub(super) id: LauncherId,
    pub(super) host: String,
    pub(super) order: usize,
    pub(super) ranks: usize,
    /// The size that it expects the job to have.
    pub(super) size: usize,
    /// Whether the store lives in it.
    pub(super) serves: bool,
    /// The address from which it reaches the store, and a free port.
    pub(super) ip: Option<IpAddr>,
    pub(super) port: u16,
}

/// Launchers in rank order. A launcher's index is its *seat*.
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
        self.0.iter().map(|offer| offer.ranks).sum()
    }

    /// Whether more launchers could complete it. If not, it is committed even if it has a flaw, so
    /// that all of its launchers report that.
    pub(super) fn is_short(&self) -> bool {
        self.0.first().is_none_or(|first| self.ranks() < first.size && self.dissenter().is_none())
    }

    pub(super) fn flaw(&self) -> Option<String> {
        let first = self.0.first()?;
        if let Some(other) = self.dissenter() {
            return Some(format!(
                "--size is {} on {}, but {} on {}; give every launcher the same",
                first.size, first.host, other.size, other.host
            ));
        }
        let (ranks, size) = (self.ranks(), first.size);
        (ranks != size).then(|| {
            format!(
                "the launchers have {ranks} ranks between them, but --size is {size}: {}",
                self.list()
            )
        })
    }

    fn dissenter(&self) -> Option<&Offer> {
        self.0.iter().find(|offer| offer.size != self.0[0].size)
    }

    /// As `a (4), b (2)`.
    pub(super) fn list(&self) -> String {
        let named = self.0.iter().take(LISTED_MAX).map(|it| format!("{} ({})", it.host, it.ranks));
        let more = self.0.len().checked_sub(LISTED_MAX).filter(|&more| more > 0);
        named.chain(more.map(|more| format!("{more} more"))).collect::<Vec<_>>().join(", ")
    }

    /// `coordinator` is the name by which that seat's launcher has reached the store.
    pub(super) fn place(&self, seat: usize, coordinator: &Coordinator) -> Place {
        let first = &self.0[0];
        // An address that the first host has towards itself may mean nothing to the others.
        let master = match (first.ip.filter(|ip| !first.serves && !ip.is_loopback()), coordinator) {
            (Some(ip), _) => ip.to_string(),
            (None, Coordinator::Tcp(host, _)) => host.clone(),
            (None, _) => "127.0.0.1".to_owned(),
        };
        Place {
            host: self.0[seat].host.clone(),
            host_index: seat,
            hosts: self.0.len(),
            first_rank: self.0[..seat].iter().map(|offer| offer.ranks).sum(),
            size: self.ranks(),
            coordinator: coordinator.to_string(),
            master: (master, first.port),
        }
    }
}
