//! The store as launchers use it: for as long as a job lasts, and with a time limit on each request.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::{Change, Event, Outage, Secret, Store, Write};
use crate::settings::Coordinator;
use crate::{Error, ErrorKind, Result};

/// One connection to the store. After an error it is of no more use.
pub struct Session {
    store: Box<dyn Store>,
    patience: Duration,
}

impl Session {
    /// One attempt. An error of the kind `Mismatch` means that another would fare no better.
    pub fn open(coordinator: &Coordinator, secret: &Secret, patience: Duration) -> Result<Self> {
        let deadline = Instant::now() + patience;
        let store = super::connect(coordinator, secret, patience, deadline).map_err(explain)?;
        Ok(Self { store, patience })
    }

    /// An address of ours that the store's host can reach.
    pub fn local_ip(&self) -> Option<IpAddr> {
        self.store.local_ip()
    }

    /// Empty if there is no such key.
    pub fn get(&mut self, key: &str) -> Result<Vec<u8>> {
        Ok(self.store.get(key, self.deadline()).map_err(explain)?.1)
    }

    /// Writes a key that lasts as long as this session, or until another writes it.
    pub fn lease(&mut self, key: &str, value: &[u8]) -> Result<()> {
        let write = Write { key: key.into(), value: value.into(), expected: None, leased: true };
        self.store.write(write, self.deadline()).map(drop).map_err(explain)
    }

    /// Writes a lasting key, unless its value is no longer `old`.
    pub fn replace(&mut self, key: &str, old: &[u8], new: Vec<u8>) -> Result<()> {
        let (revision, value) = self.store.get(key, self.deadline()).map_err(explain)?;
        if value == old {
            let write =
                Write { key: key.into(), value: new, expected: Some(revision), leased: false };
            self.store.write(write, self.deadline()).map_err(explain)?;
        }
        Ok(())
    }

    /// The keys that exist under the prefix on return, and then each change, however long it takes.
    pub fn watch(mut self, prefix: &str) -> Result<impl Iterator<Item = Result<Change>> + use<>> {
        self.store.watch(prefix);
        // The store answers in order.
        self.get(prefix)?;
        Ok(std::iter::repeat_with(move || {
            loop {
                let event = self.store.next_event(self.deadline()).map_err(explain)?;
                if let Some(Event::Change(change)) = event {
                    return Ok(change);
                }
            }
        }))
    }

    fn deadline(&self) -> Instant {
        Instant::now() + self.patience
    }
}

fn explain(outage: Outage) -> Error {
    let kind = if outage.is_final() { ErrorKind::Mismatch } else { ErrorKind::Timeout };
    Error::new(kind, outage.to_string())
}
