//! The small key-value store through which members find each other. No data passes through it.
//!
//! It offers get, compare-and-swap and watch. A *leased* key lasts as long as the connection that
//! wrote it. All clients see all changes in one order.

mod client;
mod outbox;
mod server;
mod session;
mod table;

pub use ringfold_transport::control::Secret;
use serde::{Deserialize, Serialize};

pub(crate) use self::client::{Client, Outage};
pub use self::server::Server;
pub use self::session::Session;

/// Counts a store's writes. A key that does not exist has revision 0.
pub(crate) type Revision = u64;

#[derive(Debug, Serialize, Deserialize)]
enum Request {
    Get {
        key: String,
    },
    Swap {
        key: String,
        expected: Revision,
        value: Vec<u8>,
        leased: bool,
    },
    /// Reports the keys that exist under the prefix, and then each change.
    Watch {
        prefix: String,
    },
}

/// A frame holds any number of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Reply {
    Value(Revision, Vec<u8>),
    Swapped(bool),
    Change(Change),
}

/// A watched key's new value, or its removal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    /// In full.
    pub key: String,
    /// `None` if it was removed.
    pub value: Option<Vec<u8>>,
}
