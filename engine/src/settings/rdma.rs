//! Which RDMA devices a rank uses, and how.

use super::Setter;

/// `docs/rdma.md` explains each.
#[derive(Clone, Debug, Default)]
pub struct Rdma {}

pub(super) const SETTINGS: &[(&str, Setter)] = &[];
