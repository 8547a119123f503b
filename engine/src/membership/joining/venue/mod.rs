//! Where a job meets: at the coordinator that it was given, or where its launcher's variables lead.

mod note;
mod search;

use std::time::{Duration, Instant};
use std::{fmt, io};

use ringfold_transport::control::Secret;

use self::search::Search;
use crate::membership::keys::Formed;
use crate::settings::{Coordinator, Settings};
use crate::store::{self, Outage, Server, Store};
use crate::{Error, ErrorKind, Result};

pub(crate) const RETRY_MIN: Duration = Duration::from_millis(1);
pub(crate) const RETRY_MAX: Duration = Duration::from_millis(500);
/// A connection is made afresh after so long, in case the name now leads somewhere else.
pub(crate) const ATTEMPT: Duration = Duration::from_secs(5);

pub(crate) enum Venue {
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

    /// Makes one attempt to open a session with the store.
    pub(crate) fn connect(
        &self,
        secret: &Secret,
        lease: Duration,
        deadline: Instant,
    ) -> Result<Box<dyn Store>, Outage> {
        match self {
            Self::At(coordinator) => store::connect(coordinator, secret, lease, deadline),
            Self::Sought(search) => Ok(Box::new(search.connect(secret, lease, deadline)?)),
        }
    }

    /// Retries until the deadline. `host` starts the store, on a rank that may run it.
    pub(super) fn reach(
        &self,
        secret: &Secret,
        lease: Duration,
        deadline: Instant,
        mut host: impl FnMut() -> io::Result<()>,
    ) -> Result<(Box<dyn Store>, Formed)> {
        let mut pause = RETRY_MIN;
        loop {
            let hosted = host();
            // The last attempt gets some time too, since its failure is the one reported.
            let now = Instant::now();
            let patience = deadline.clamp(now + RETRY_MAX, now + ATTEMPT);
            let attempt = self.connect(secret, lease, patience).and_then(|mut store| {
                store.settle(deadline.max(patience))?;
                Formed::read(store.as_mut(), deadline.max(patience)).map(|formed| (store, formed))
            });
            let (kind, cause) = match attempt {
                Ok(reached) => return Ok(reached),
                Err(outage) if outage.is_final() => (ErrorKind::Mismatch, outage.to_string()),
                Err(outage) if Instant::now() + pause >= deadline => {
                    let remark =
                        hosted.err().map(|why| format!("rank 0 cannot listen there: {why}; "));
                    let remark = remark.unwrap_or_default();
                    (
                        ErrorKind::Timeout,
                        format!("{outage}; {remark}gave up after RINGFOLD_TIMEOUT"),
                    )
                }
                Err(outage) => {
                    tracing::debug!("waiting for the coordinator at {self}: {outage}");
                    std::thread::sleep(pause);
                    pause = RETRY_MAX.min(pause * 2);
                    continue;
                }
            };
            return Err(Error::new(
                kind,
                format!("cannot join the coordinator at {self}: {cause}"),
            ));
        }
    }

    /// Whether no other host could reach it.
    pub(crate) fn is_private(&self) -> bool {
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
