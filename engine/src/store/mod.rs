//! The small key-value store through which members find each other and agree on views. No data
//! passes through it.

mod embedded;
mod etcd;

use std::net::IpAddr;
use std::time::{Duration, Instant};

pub use ringfold_transport::Waker;
pub use ringfold_transport::control::Secret;
use ringfold_transport::control::{Closed, Refusal};
use serde::{Deserialize, Serialize};

pub(crate) use self::embedded::Client;
pub use self::embedded::Server;
#[cfg(any(test, fuzzing))]
pub(crate) use self::{embedded::fuzz::requests, etcd::fuzz::replies};
use crate::settings::Coordinator;

/// Grows with each write, not always by one. A key that does not exist has revision 0.
pub type Revision = u64;

/// One session with a store. After an [`Outage`] it only gives up the events that had arrived.
///
/// Writes happen in one order, and a watch reports those under its prefix in that order, with none
/// left out. Two watches are not ordered with each other. A *leased* key is removed when the session
/// that wrote it last is dropped, or its process dies or falls silent.
pub trait Store: Send {
    /// A key's revision and value. A key that does not exist has an empty one.
    fn get(&mut self, key: &str, deadline: Instant) -> Result<(Revision, Vec<u8>), Outage>;

    /// Returns the key's new revision, or `None` if what the write expected was not so.
    /// A value holds up to a million bytes.
    fn write(&mut self, write: Write, deadline: Instant) -> Result<Option<Revision>, Outage>;

    /// Reports the keys that exist under the prefix, then [`Event::Synced`], and then each change.
    /// It begins before any later `get` or `write` of this session takes effect.
    fn watch(&mut self, prefix: &str);

    /// `None` at the deadline, after a wake, or earlier for no reason.
    fn next_event(&mut self, deadline: Instant) -> Result<Option<Event>, Outage>;

    /// Waits until the leased keys are no longer those of a job that has died as a whole. To be
    /// called before a process first takes part in a job, and not when it connects again.
    fn settle(&mut self, deadline: Instant) -> Result<(), Outage>;

    /// Promises to be in one of these methods nearly all the time from now on. In return, each end
    /// gives the other up after the session's lease of silence, and may do so sooner for a death.
    fn attend(&mut self);

    /// Makes `next_event` return, from another thread.
    fn waker(&self) -> Waker;

    /// An address of ours that the store's host can reach.
    fn local_ip(&self) -> Option<IpAddr>;
}

/// Makes one attempt to open a session. `lease` is the silence that ends it.
pub fn connect(
    coordinator: &Coordinator,
    secret: &Secret,
    lease: Duration,
    deadline: Instant,
) -> Result<Box<dyn Store>, Outage> {
    Ok(match coordinator {
        Coordinator::Etcd(etcd) => Box::new(etcd::Client::connect(etcd, secret, lease, deadline)?),
        _ => Box::new(Client::connect(coordinator.resolve()?, 0, secret, lease, deadline)?),
    })
}

/// A new value for a key.
#[derive(Debug, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Write {
    pub key: String,
    pub value: Vec<u8>,
    /// The write happens only if that key has that revision.
    pub expected: Option<(String, Revision)>,
    pub leased: bool,
}

impl Write {
    /// An unconditional write of a key that outlasts the session.
    pub fn new(key: impl Into<String>, value: &impl Serialize) -> Self {
        let value = postcard::to_stdvec(value).expect("our messages can be serialised");
        Self { key: key.into(), value, expected: None, leased: false }
    }

    /// Makes it a compare-and-swap.
    pub fn expecting(self, revision: Revision) -> Self {
        let key = self.key.clone();
        self.provided(key, revision)
    }

    /// Makes it depend on the revision of any one key.
    pub fn provided(self, key: impl Into<String>, revision: Revision) -> Self {
        Self { expected: Some((key.into(), revision)), ..self }
    }

    /// Ties the key to the session.
    pub fn leased(self) -> Self {
        Self { leased: true, ..self }
    }
}

/// What a watch reports.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Event {
    /// A key exists, has been written, or has gone.
    Change(Change),
    /// All the keys that existed under this prefix have been reported.
    Synced(String),
}

/// A key's new value. One that has gone has none, and revision 0.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[allow(missing_docs)]
pub struct Change {
    pub key: String,
    pub revision: Revision,
    pub value: Option<Vec<u8>>,
}

/// Why the store did not answer.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs)]
pub enum Outage {
    #[error("it did not answer")]
    Deadline,
    #[error(transparent)]
    Closed(#[from] Closed),
    /// What went wrong at each member of an etcd cluster.
    #[error("no member of etcd could serve us ({0})")]
    Unavailable(String),
    /// Our settings or credentials do not fit the store.
    #[error("{0}")]
    Refused(String),
    #[error("it had not heard from us for too long, and has ended our session")]
    Expired,
    #[error("it has compacted away changes that we had not seen yet")]
    Compacted,
    #[error(
        "it still holds the entries of an earlier job, which go after that job's RINGFOLD_LIVENESS"
    )]
    Unsettled,
}

impl Outage {
    /// Whether we reached a store that will never let us in.
    pub fn is_final(&self) -> bool {
        let Self::Closed(Closed::Unreached(failures)) = self else {
            return matches!(self, Self::Refused(_));
        };
        failures.iter().any(|(_, reason)| match reason {
            Closed::Refused(refusal) => !matches!(refusal, Refusal::Stranger | Refusal::Misdialled),
            _ => false,
        })
    }
}

impl From<std::io::Error> for Outage {
    fn from(error: std::io::Error) -> Self {
        Self::Closed(error.into())
    }
}
