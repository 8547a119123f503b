//! Where one launcher's ranks stand in their job.

use std::net::{Ipv4Addr, TcpListener};
use std::ops::Range;

use serde::{Deserialize, Serialize};

/// torchrun's default, for a host that will not tell us of a free port.
const MASTER_PORT_FALLBACK: u16 = 29500;

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub(super) struct Place {
    /// What reports call this host.
    pub(super) host: String,
    pub(super) host_index: usize,
    pub(super) hosts: usize,
    /// Those that this host starts with. It has none if it came to a running job.
    pub(super) ranks: Range<usize>,
    /// The first ranks of all hosts.
    pub(super) size: usize,
    /// The value for `RINGFOLD_COORDINATOR`.
    pub(super) coordinator: String,
    /// Where PyTorch's rank 0 can listen.
    pub(super) master: (String, u16),
}

pub(crate) fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

pub(super) fn free_port() -> u16 {
    let bound = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|it| it.local_addr());
    bound.map_or(MASTER_PORT_FALLBACK, |address| address.port())
}
