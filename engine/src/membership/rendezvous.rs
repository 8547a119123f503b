//! The ranks' meeting in the store.
//!
//! In each *round*, every rank posts one value and collects everyone's. The keys are leased, so a
//! rank that dies meanwhile is noticed and the store keeps nothing. They lie under a number that
//! goes up when a group has formed, so one store serves any number of groups, one after another.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use ringfold_transport::control::Secret;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::venue::Venue;
use crate::store::{Change, Client, Outage, Revision};
use crate::{Error, ErrorKind, Rank};

/// Its revision is the number of the group now forming.
const FORMED: &str = "formed";
const RETRY_MIN: Duration = Duration::from_millis(1);
const RETRY_MAX: Duration = Duration::from_millis(500);
/// A connection is made afresh after so long, in case the name now leads somewhere else.
const ATTEMPT: Duration = Duration::from_secs(5);

/// Why a round did not end.
pub(super) enum Failure {
    /// The store went away, or never answered.
    Store(Outage),
    /// These ranks had not posted at the deadline.
    Missing(Vec<Rank>),
    /// This rank posted and then went away.
    Departed(Rank),
    /// Another process has posted as our rank.
    Taken,
    Refused(Error),
}

impl From<Outage> for Failure {
    fn from(outage: Outage) -> Self {
        Self::Store(outage)
    }
}

pub(super) struct Rendezvous {
    client: Client,
    number: Revision,
    place: (Rank, usize),
    /// Changes that belong to the next round.
    early: VecDeque<Change>,
}

impl Rendezvous {
    /// Retries until the deadline. `host` starts the store, on a rank that may run it.
    pub(super) fn open(
        coordinator: &Venue,
        secret: &Secret,
        place: (Rank, usize),
        deadline: Instant,
        mut host: impl FnMut() -> io::Result<()>,
    ) -> Result<Self, Error> {
        let mut pause = RETRY_MIN;
        loop {
            let hosted = host();
            let attempt = coordinator.resolve().map_err(Outage::from).and_then(|addresses| {
                // The last attempt gets some time too, since its failure is the one reported.
                let now = Instant::now();
                let patience = deadline.clamp(now + RETRY_MAX, now + ATTEMPT);
                let mut client = Client::connect(
                    addresses,
                    coordinator.store_name(),
                    secret,
                    patience,
                    deadline.max(patience),
                )?;
                let (number, _) = client.get(FORMED)?;
                client.watch(&format!("join/{number}/"));
                Ok(Self { client, number, place, early: VecDeque::new() })
            });
            let (kind, cause) = match attempt {
                Ok(rendezvous) => return Ok(rendezvous),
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
                    tracing::debug!("waiting for the coordinator at {coordinator}: {outage}");
                    std::thread::sleep(pause);
                    pause = RETRY_MAX.min(pause * 2);
                    continue;
                }
            };
            return Err(Error::new(
                kind,
                format!("cannot join the coordinator at {coordinator}: {cause}"),
            ));
        }
    }

    /// An address of ours that the coordinator can reach.
    pub(super) fn local_ip(&self) -> Option<IpAddr> {
        self.client.local_address().map(|address| address.ip().to_canonical())
    }

    /// Posts our value and returns all of them, by rank. `vet` sees each as it arrives.
    pub(super) fn round<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        ours: &T,
        vet: impl Fn(Rank, &T) -> Result<(), Error>,
    ) -> Result<Vec<T>, Failure> {
        let (rank, size) = self.place;
        let prefix = format!("join/{}/{name}/", self.number);
        let value = postcard::to_stdvec(ours).expect("our messages can be serialised");
        if !self.client.swap(&format!("{prefix}{rank}"), 0, value, true)? {
            return Err(Failure::Taken);
        }
        let mut values: Vec<Option<T>> = (0..size).map(|_| None).collect();
        let (mut backlog, mut count) = (std::mem::take(&mut self.early), 0);
        while count < size {
            let change = match backlog.pop_front().map_or_else(|| self.client.next_change(), Ok) {
                Err(Outage::Deadline) => {
                    return Err(Failure::Missing(
                        (0..size).filter(|&rank| values[rank].is_none()).collect(),
                    ));
                }
                change => change?,
            };
            let Some(poster) = change.key.rsplit('/').next().and_then(|rank| rank.parse().ok())
            else {
                continue;
            };
            let Some(bytes) = &change.value else { return Err(Failure::Departed(poster)) };
            if !change.key.starts_with(&prefix) {
                self.early.push_back(change);
            } else if let Ok(value) = postcard::from_bytes(bytes) {
                vet(poster, &value).map_err(Failure::Refused)?;
                count += usize::from(
                    values.get_mut(poster).is_some_and(|slot| slot.replace(value).is_none()),
                );
            }
        }
        self.early.append(&mut backlog);
        Ok(values.into_iter().flatten().collect())
    }

    /// Makes way for the next group. Every rank tries, and the first succeeds.
    pub(super) fn close(mut self) {
        let _ = self.client.swap(FORMED, self.number, Vec::new(), false);
    }
}
