//! The store as launchers use it: for as long as a job lasts, and with a time limit on each request.

use std::net::IpAddr;
use std::time::{Duration, Instant};

use super::{Change, Client, Outage, Secret};
use crate::settings::Coordinator;
use crate::{Error, ErrorKind, Result};

/// One connection to the store. After an error it is of no more use.
pub struct Session {
    client: Client,
    patience: Duration,
}

impl Session {
    /// One attempt. An error of the kind `Mismatch` means that another would fare no better.
    pub fn open(coordinator: &Coordinator, secret: &Secret, patience: Duration) -> Result<Self> {
        let deadline = Instant::now() + patience;
        let addresses = coordinator.resolve().map_err(|error| explain(error.into()))?;
        let client = Client::connect(addresses, secret, deadline, deadline).map_err(explain)?;
        Ok(Self { client, patience })
    }

    /// An address of ours that the store's host can reach.
    pub fn local_ip(&self) -> Option<IpAddr> {
        self.client.local_address().map(|address| address.ip().to_canonical())
    }

    /// Empty if there is no such key.
    pub fn get(&mut self, key: &str) -> Result<Vec<u8>> {
        Ok(self.renewed().get(key).map_err(explain)?.1)
    }

    /// Writes a key that lasts as long as this session, or until another writes it.
    pub fn lease(&mut self, key: &str, value: &[u8]) -> Result<()> {
        loop {
            let (revision, _) = self.renewed().get(key).map_err(explain)?;
            if self.renewed().swap(key, revision, value.to_vec(), true).map_err(explain)? {
                return Ok(());
            }
        }
    }

    /// Writes a lasting key, unless its value is no longer `old`.
    pub fn replace(&mut self, key: &str, old: &[u8], new: Vec<u8>) -> Result<()> {
        let (revision, value) = self.renewed().get(key).map_err(explain)?;
        if value == old {
            self.renewed().swap(key, revision, new, false).map_err(explain)?;
        }
        Ok(())
    }

    /// The keys that exist under the prefix on return, and then each change, however long it takes.
    pub fn watch(mut self, prefix: &str) -> Result<impl Iterator<Item = Result<Change>> + use<>> {
        self.client.watch(prefix);
        // The store answers in order.
        self.get(prefix)?;
        Ok(std::iter::repeat_with(move || {
            loop {
                match self.renewed().next_change() {
                    Err(Outage::Deadline) => {}
                    change => return change.map_err(explain),
                }
            }
        }))
    }

    fn renewed(&mut self) -> &mut Client {
        self.client.deadline = Instant::now() + self.patience;
        &mut self.client
    }
}

fn explain(outage: Outage) -> Error {
    let kind = if outage.is_final() { ErrorKind::Mismatch } else { ErrorKind::Timeout };
    Error::new(kind, outage.to_string())
}
