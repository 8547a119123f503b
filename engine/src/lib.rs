//! Runs collectives over the links of `ringfold-transport`.
//!
//! A [`Call`] chooses a [`plan`], the executor runs that on a channel and does its arithmetic with
//! [`reduce`], and membership forms the group through the [`store`] and then watches over it.
//! Lanes decide which thread runs a call, and [`Group`] puts it all together. A [`GradientSet`] fuses
//! many tensors into a few calls.

mod call;
mod counters;
pub mod device;
mod errand;
mod error;
mod execute;
mod exit;
mod fusion;
#[cfg(any(test, fuzzing))]
pub mod fuzz;
mod group;
mod lane;
mod membership;
pub mod plan;
pub mod reduce;
pub mod settings;
pub mod store;
mod thread;
mod trace;

pub use call::{Call, Collective, Motion};
pub use counters::{Counters, Totals};
pub use errand::{Errand, Span};
pub use error::{Error, ErrorKind, Result};
pub use fusion::{GradientSet, Mark, SetOptions, TensorSpec};
pub use group::{AbortHandle, Change, Gauge, Group, Part, Place, Request};
pub use lane::interrupt_with;
pub use membership::{Attendee, Observer, Path, Ranks, Roll, census};
pub use ringfold_transport::Transport;
pub use ringfold_transport::shm::arena;

/// What a rank finds out about its host, for `ringfold doctor` to show.
pub mod host {
    pub use crate::membership::{cpu_quota, offered_addresses};
}

/// The most ranks in a group.
pub const RANKS_MAX: usize = 4096;

/// A member's place in a view.
pub type Rank = usize;
