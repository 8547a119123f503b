//! Where a job meets: at the coordinator that it was given, or where its launcher's variables lead.

mod note;
mod search;

use std::time::Instant;
use std::{fmt, io};

use ringfold_transport::control::{Address, Secret};

use self::search::Search;
use crate::Result;
use crate::settings::{Coordinator, Settings};
use crate::store::Server;

pub(super) enum Venue {
    At(Coordinator),
    /// Another launcher started the job on several hosts, and nobody named a port.
    Sought(Search),
}

impl Venue {
    pub(super) fn new(settings: &Settings, size: usize, deadline: Instant) -> Result<Self> {
        if let Some(coordinator) = &settings.coordinator {
            return Ok(Self::At(coordinator.clone()));
        }
        let (job, site) = settings.meeting(size)?;
        let Some(site) = site else {
            // Another user's job may well have the same id.
            let user = rustix::process::geteuid().as_raw();
            return Ok(Self::At(Coordinator::Unix(format!("ringfold-{user}-{job}"))));
        };
        Search::new(job, site, settings.network.ports.clone(), deadline).map(Self::Sought)
    }

    /// Starts a sought store, if that is this rank's task and the job has none yet.
    pub(super) fn serve(&self, secret: &Secret) -> Result<Option<Server>> {
        match self {
            Self::At(_) => Ok(None),
            Self::Sought(search) => search.serve(secret),
        }
    }

    /// Where the store may be, best first.
    pub(super) fn resolve(&self) -> io::Result<Vec<Address>> {
        match self {
            Self::At(coordinator) => coordinator.resolve(),
            Self::Sought(search) => search.addresses(),
        }
    }

    /// What the store answers to.
    pub(super) fn store_name(&self) -> u64 {
        match self {
            Self::At(_) => 0,
            Self::Sought(search) => search.store_name(),
        }
    }

    /// Whether no other host could reach it.
    pub(super) fn is_private(&self) -> bool {
        matches!(self, Self::At(coordinator) if coordinator.is_private())
    }

    /// Every rank has found the store, and none has gone on to form another group.
    pub(super) fn all_arrived(&self) {
        if let Self::Sought(search) = self {
            search.withdraw_note();
        }
    }
}

impl fmt::Display for Venue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::At(coordinator) => coordinator.fmt(f),
            Self::Sought(search) => search.fmt(f),
        }
    }
}
