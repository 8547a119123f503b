//! The two state machines. They are told what has happened and when, and say what to do, so tests
//! run many of them on a simulated network and clock.
//!
//! - The [`watch`] finds faults within a view, and spreads the news of them.
//! - The [`roster`] agrees on each view after the first.

pub(super) mod roster;
pub(super) mod watch;
