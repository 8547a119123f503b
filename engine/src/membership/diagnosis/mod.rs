//! A job as launchers and operators see it, through the store alone.
//!
//! The [`observer`] follows who is in the group, and a [`census`] asks them what they are doing.

pub mod census;
pub(super) mod observer;
