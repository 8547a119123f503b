//! The ranks' meeting in the store.
//!
//! In each *round*, every rank posts one value and collects everyone's. The keys are leased, so a
//! rank that dies meanwhile is noticed and the store keeps nothing. They lie under a number that
//! goes up when a group has formed, so one store serves any number of groups, one after another.

use std::collections::VecDeque;
use std::net::IpAddr;
use std::time::Instant;

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::membership::keys::{Formed, Keys};
use crate::store::{Change, Event, Outage, Store, Write};
use crate::{Error, Rank};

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
    store: Box<dyn Store>,
    formed: Formed,
    place: (Rank, usize),
    deadline: Instant,
    /// Changes that belong to the next round.
    early: VecDeque<Change>,
}

impl Rendezvous {
    pub(super) fn open(
        (mut store, formed): (Box<dyn Store>, Formed),
        place: (Rank, usize),
        deadline: Instant,
    ) -> Self {
        store.watch(&format!("join/{}/", formed.revision));
        Self { store, formed, place, deadline, early: VecDeque::new() }
    }

    /// An address of ours that the coordinator can reach.
    pub(super) fn local_ip(&self) -> Option<IpAddr> {
        self.store.local_ip()
    }

    /// Posts our value and returns all of them, by rank. `vet` sees each as it arrives.
    pub(super) fn round<T: Serialize + DeserializeOwned>(
        &mut self,
        name: &str,
        ours: &T,
        vet: impl Fn(Rank, &T) -> Result<(), Error>,
    ) -> Result<Vec<T>, Failure> {
        let (rank, size) = self.place;
        let prefix = format!("join/{}/{name}/", self.formed.revision);
        let write = Write::new(format!("{prefix}{rank}"), ours).expecting(0).leased();
        self.store.write(write, self.deadline)?.ok_or(Failure::Taken)?;
        let mut values: Vec<Option<T>> = (0..size).map(|_| None).collect();
        let (mut backlog, mut count) = (std::mem::take(&mut self.early), 0);
        while count < size {
            let change = match backlog.pop_front().map_or_else(|| self.next_change(), Ok) {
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

    fn next_change(&mut self) -> Result<Change, Outage> {
        loop {
            match self.store.next_event(self.deadline)? {
                Some(Event::Change(change)) => return Ok(change),
                None if Instant::now() >= self.deadline => return Err(Outage::Deadline),
                _ => {}
            }
        }
    }

    /// Names the new group, and so makes way for the next. Every rank tries, and the first succeeds.
    pub(super) fn close(mut self, group: &Keys) {
        let _ = self.store.write(self.formed.successor(group), self.deadline);
    }
}
