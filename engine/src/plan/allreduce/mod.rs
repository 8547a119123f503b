//! Allreduce. Costs are for `n` ranks and a buffer of `m` bytes.
//!
//! The algorithms for links are written for one rank a host, and [`two_level`] does the rest.

mod butterfly;
pub(super) mod direct;
pub(super) mod double_tree;
pub(super) mod halving_doubling;
pub(super) mod one_round;
pub(super) mod recursive_doubling;
pub(super) mod ring;
pub(super) mod two_level;
pub(super) mod two_round;
pub(super) mod user_tree;
