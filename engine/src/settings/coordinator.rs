//! The address at which the ranks meet.

use std::net::ToSocketAddrs;
use std::str::FromStr;
use std::{fmt, io};

use ringfold_transport::control::Address;

/// An abstract socket's name has 107 bytes at most.
const NAME_BYTES_MAX: usize = 100;

/// Where the store is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coordinator {
    /// A host, by name or address, and a port.
    Tcp(String, u16),
    /// A name that the processes of one user on one host agree on.
    Unix(String),
}

impl Coordinator {
    /// Looks the name up afresh, since it may only now have appeared.
    pub(crate) fn resolve(&self) -> io::Result<Vec<Address>> {
        match self {
            Self::Tcp(host, port) => {
                Ok((host.as_str(), *port).to_socket_addrs()?.map(Address::Tcp).collect())
            }
            Self::Unix(name) => Ok(vec![Address::Unix(name.clone())]),
        }
    }
}

impl FromStr for Coordinator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let parsed = match text.strip_prefix("unix:") {
            Some(name) => {
                (1..=NAME_BYTES_MAX).contains(&name.len()).then(|| Self::Unix(name.into()))
            }
            None => text.rsplit_once(':').and_then(|(host, port)| {
                let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
                let host = bracketed.or((!host.contains([':', '/'])).then_some(host))?;
                let port = port.parse().ok().filter(|&port| port != 0)?;
                (!host.is_empty()).then(|| Self::Tcp(host.into(), port))
            }),
        };
        parsed.ok_or_else(|| {
            format!("expected HOST:PORT, [IPV6]:PORT, or unix:NAME of up to {NAME_BYTES_MAX} bytes")
        })
    }
}

impl fmt::Display for Coordinator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tcp(host, port) if host.contains(':') => write!(f, "[{host}]:{port}"),
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(name) => write!(f, "unix:{name}"),
        }
    }
}
