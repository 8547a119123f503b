//! Who is in the group, and whether they are still there.
//!
//! Founders [`join`] through the store, and newcomers go through [`admission`]. From then on a
//! member has two background threads. The **agent** keeps control links to a few neighbours and runs
//! the [`watch`] over them. It shares two things with each [`lane`]: the [`Ledger`]
//! of its calls, and the [`Alarm`] that ends them. The **clerk** runs the [`roster`] over the
//! store, and so agrees with the other members on each view after the first.

mod admission;
mod agent;
mod alarm;
mod card;
pub mod census;
mod clerk;
mod cores;
mod door;
mod endpoint;
mod fault;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod join;
mod keys;
mod lane;
mod ledger;
mod observer;
mod path;
mod ranks;
mod rendezvous;
mod roster;
mod switch;
mod tenure;
mod venue;
mod view;
mod watch;

pub(crate) use self::admission::apply;
pub(crate) use self::agent::{Agent, Lodging};
pub(crate) use self::alarm::Alarm;
pub(crate) use self::clerk::{Clerk, Next, Prospect};
pub use self::cores::quota as cpu_quota;
pub use self::endpoint::choose as offered_addresses;
pub(crate) use self::fault::{Cause, Fault};
pub(crate) use self::join::found;
pub(crate) use self::lane::{
    Charter, Delivery, Excuse, GroupId, Intercom, LaneId, Plea, Porter, Scope, Strand,
};
pub(crate) use self::ledger::{LEAD_MAX, Ledger};
pub use self::observer::{Attendee, Observer, Roll};
pub use self::path::Path;
pub(crate) use self::path::Paths;
pub use self::ranks::Ranks;
pub(crate) use self::roster::{FIRST_EPOCH, Record};
pub(crate) use self::tenure::{Entered, Joined, Tenure};
pub(crate) use self::view::{MemberId, View};
