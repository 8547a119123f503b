//! Who is in the group, and whether they are still there.
//!
//! [`join`] forms the first view through the store. From then on a background thread, the agent,
//! keeps control links to a few neighbours and runs the watch over them. It shares two things with
//! the thread that makes the calls: the [`Ledger`] of those calls, and the [`Alarm`] that ends them.

mod agent;
mod alarm;
mod card;
mod cores;
mod door;
mod endpoint;
mod fault;
mod join;
mod keys;
mod ledger;
mod observer;
mod path;
mod rendezvous;
mod roster;
mod switch;
mod venue;
mod view;
mod watch;

pub(crate) use self::agent::Agent;
pub(crate) use self::alarm::Alarm;
pub(crate) use self::fault::{Cause, Fault};
pub(crate) use self::join::{Joined, join};
pub(crate) use self::ledger::{LEAD_MAX, Ledger};
pub use self::observer::{Attendee, Observer, Roll};
pub use self::path::Path;
pub(crate) use self::view::View;
