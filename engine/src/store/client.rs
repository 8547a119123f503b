//! A blocking client of the embedded store.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::time::Instant;

use ringfold_transport::control::{
    Address, Closed, ConnectionId, Event, Refusal, Secret, Switchboard, Target,
};

use super::{Change, Reply, Request, Revision};

/// Why the store did not answer.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Outage {
    #[error("it did not answer")]
    Deadline,
    #[error(transparent)]
    Closed(#[from] Closed),
}

impl Outage {
    /// Whether we reached a store that will never let us in.
    pub(crate) fn is_final(&self) -> bool {
        let Self::Closed(Closed::Unreached(failures)) = self else { return false };
        failures.iter().any(|(_, reason)| {
            matches!(reason, Closed::Refused(refusal) if !matches!(refusal, Refusal::Stranger | Refusal::Misdialled))
        })
    }
}

impl From<std::io::Error> for Outage {
    fn from(error: std::io::Error) -> Self {
        Self::Closed(error.into())
    }
}

/// No method waits past the deadline given to `connect`.
pub(crate) struct Client {
    switchboard: Switchboard,
    connection: ConnectionId,
    pub(super) deadline: Instant,
    /// The rest of the last frame.
    unread: VecDeque<Reply>,
    /// Changes that arrived while we waited for another reply.
    changes: VecDeque<Change>,
}

impl Client {
    /// Keeps the first address at which the store of this name lets us in by `patience`.
    pub(crate) fn connect(
        addresses: Vec<Address>,
        name: u64,
        secret: &Secret,
        patience: Instant,
        deadline: Instant,
    ) -> Result<Self, Outage> {
        let mut switchboard = Switchboard::new(secret.clone())?;
        let connection =
            switchboard.reach(Target { name, addresses, deadline: patience, persistent: false });
        loop {
            match switchboard.next(deadline)? {
                None => {}
                Some((_, Event::Closed(reason))) => return Err(reason.into()),
                Some(_) => {
                    let (unread, changes) = Default::default();
                    return Ok(Self { switchboard, connection, deadline, unread, changes });
                }
            }
        }
    }

    /// Our end of the connection, if it is TCP: an address that the store's host can reach.
    pub(crate) fn local_address(&self) -> Option<SocketAddr> {
        self.switchboard.local_address(self.connection)
    }

    pub(crate) fn get(&mut self, key: &str) -> Result<(Revision, Vec<u8>), Outage> {
        match self.request(&Request::Get { key: key.into() })? {
            Reply::Value(revision, value) => Ok((revision, value)),
            _ => Err(garbled()),
        }
    }

    /// Writes the key if it is still at the `expected` revision, and says whether it was.
    pub(crate) fn swap(
        &mut self,
        key: &str,
        expected: Revision,
        value: Vec<u8>,
        leased: bool,
    ) -> Result<bool, Outage> {
        match self.request(&Request::Swap { key: key.into(), expected, value, leased })? {
            Reply::Swapped(swapped) => Ok(swapped),
            _ => Err(garbled()),
        }
    }

    pub(crate) fn watch(&mut self, prefix: &str) {
        self.switchboard.send(self.connection, &Request::Watch { prefix: prefix.into() });
    }

    pub(crate) fn next_change(&mut self) -> Result<Change, Outage> {
        match self
            .changes
            .pop_front()
            .map_or_else(|| self.receive(), |change| Ok(Reply::Change(change)))?
        {
            Reply::Change(change) => Ok(change),
            _ => Err(garbled()),
        }
    }

    fn request(&mut self, request: &Request) -> Result<Reply, Outage> {
        self.switchboard.send(self.connection, request);
        loop {
            match self.receive()? {
                Reply::Change(change) => self.changes.push_back(change),
                reply => return Ok(reply),
            }
        }
    }

    fn receive(&mut self) -> Result<Reply, Outage> {
        loop {
            if let Some(reply) = self.unread.pop_front() {
                return Ok(reply);
            }
            match self.switchboard.next(self.deadline)?.ok_or(Outage::Deadline)? {
                (id, Event::Frame(frame)) if id == self.connection => {
                    let mut rest = frame.body();
                    while !rest.is_empty() {
                        let reply;
                        (reply, rest) = postcard::take_from_bytes(rest).map_err(|_| garbled())?;
                        self.unread.push_back(reply);
                    }
                }
                (id, Event::Closed(reason)) if id == self.connection => return Err(reason.into()),
                _ => {}
            }
        }
    }
}

fn garbled() -> Outage {
    Closed::Refused(Refusal::Stranger).into()
}
