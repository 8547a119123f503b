//! The transports, and the sets of them that a member allows.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// What carries the data between two ranks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Transport {
    /// Rings in shared memory.
    Shm,
    /// A TCP connection.
    Tcp,
    /// A reliable connection over InfiniBand or RoCE.
    Rdma,
}

/// A set of transports. A pair of members uses the best one that both allow and that works.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transports(u8);

/// Best first.
const NAMES: [(Transport, &str); 3] =
    [(Transport::Shm, "shm"), (Transport::Rdma, "rdma"), (Transport::Tcp, "tcp")];

impl Transports {
    /// Every transport.
    pub const AUTO: Self = Self((1 << NAMES.len()) - 1);

    /// Whether `transport` is in the set.
    pub fn allows(self, transport: Transport) -> bool {
        self.0 & 1 << transport as u8 != 0
    }
}

impl FromStr for Transports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',').try_fold(Self(0), |set, name| {
            let name = name.trim().to_lowercase();
            match NAMES.iter().find(|(_, known)| *known == name) {
                Some(&(transport, _)) => Ok(Self(set.0 | 1 << transport as u8)),
                None if name == "auto" => Ok(Self::AUTO),
                None => Err(format!("expected auto, or one or more of {}", Self::AUTO)),
            }
        })
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Transports(1 << *self as u8).fmt(f)
    }
}

impl fmt::Display for Transports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let allowed = NAMES.iter().filter(|(transport, _)| self.allows(*transport));
        f.pad(&allowed.map(|(_, name)| *name).collect::<Vec<_>>().join(","))
    }
}
