//! A process's way into its first view.
//!
//! It finds the store at the job's `venue`. A `founder` then meets the others in a `rendezvous`, and
//! a `newcomer` waits to be admitted. Either ends up with a `tenure`: its agent and its clerk.

mod founder;
mod newcomer;
mod rendezvous;
mod tenure;
pub(super) mod venue;

pub(crate) use self::founder::found;
pub(crate) use self::newcomer::apply;
pub(crate) use self::tenure::{Entered, Joined, Tenure};
