//! The store that needs no installing: a thread in one of the job's own processes.

mod client;
#[cfg(any(test, fuzzing))]
pub(super) mod fuzz;
mod leases;
mod outbox;
mod server;
mod table;

use std::time::Duration;

use serde::{Deserialize, Serialize};

pub(crate) use self::client::Client;
pub use self::server::Server;
use super::{Event, Revision, Write};

/// Each end speaks, or looks for silence, so many times in a lease.
const BEATS_PER_LEASE: u32 = 8;

#[derive(Debug, Serialize, Deserialize)]
enum Request {
    Get(String),
    Write(Write),
    Watch(String),
    /// Another of these will come within so long.
    Renew(Duration),
}

/// A frame holds any number of these.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
enum Reply {
    Value(Revision, Vec<u8>),
    Written(Option<Revision>),
    Event(Event),
    Renewed,
}
