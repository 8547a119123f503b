//! Who is in the group, and whether they are still there.
//!
//! | Layer | Folder | Job |
//! |---|---|---|
//! | Protocol | `protocol` | The **watch** finds faults and the **roster** agrees on views, with no I/O or clock. |
//! | Threads | `agent` | Makes connections, and runs the watch over them. |
//! | | `clerk` | Runs the roster over the store. |
//! | Start | `joining` | Takes a process into its first view, and starts those threads. |
//! | | `host` | What a member finds out about its host, and where it listens. |
//! | Diagnosis | `diagnosis` | A job as launchers and operators see it. |
//!
//! The files here are what all layers speak of. A member's `card` and the other `keys` are in the
//! store. From them come its [`View`], and its [`Path`] to each peer. The agent shares two things
//! with each `lane`: the [`Ledger`] of its calls, and the [`Alarm`] that ends them with a [`Fault`].

mod agent;
mod alarm;
mod card;
mod clerk;
mod diagnosis;
mod fault;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod host;
mod joining;
mod keys;
mod lane;
mod ledger;
mod path;
mod protocol;
mod ranks;
mod view;

pub(crate) use self::agent::{Agent, Lodging};
pub(crate) use self::alarm::Alarm;
pub(crate) use self::clerk::{Clerk, Next, Prospect};
pub use self::diagnosis::census;
pub use self::diagnosis::observer::{Attendee, Observer, Roll};
pub(crate) use self::fault::{Cause, Fault};
pub use self::host::endpoint::choose as offered_addresses;
pub use self::host::quota::cpu_quota;
pub(crate) use self::joining::{Entered, Joined, Tenure, apply, found};
pub(crate) use self::lane::{
    Charter, Delivery, Excuse, GroupId, Intercom, LaneId, Plea, Porter, Scope, Strand,
};
pub(crate) use self::ledger::{LEAD_MAX, Ledger};
pub use self::path::Path;
pub(crate) use self::path::Paths;
pub(crate) use self::protocol::roster::{FIRST_EPOCH, Record};
pub use self::ranks::Ranks;
pub(crate) use self::view::{MemberId, View};
