//! Where a rank listens, and how its peers reach it.

use super::Setter;

/// `docs/network.md` explains each.
#[derive(Clone, Debug, Default)]
pub struct Network {}

pub(super) const SETTINGS: &[(&str, Setter)] = &[];
