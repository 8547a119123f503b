//! The address at which the ranks meet.

use std::net::{IpAddr, ToSocketAddrs};
use std::str::FromStr;
use std::{fmt, io};

use ringfold_transport::control::{Address, Interface};

use super::Etcd;

/// An abstract socket's name has 107 bytes at most.
const NAME_BYTES_MAX: usize = 100;

/// Where the store is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Coordinator {
    /// A host, by name or address, and a port.
    Tcp(String, u16),
    /// A name that the processes of one user on one host agree on, or the absolute path of a socket.
    Unix(String),
    /// An etcd cluster, which no process of the job hosts.
    Etcd(Box<Etcd>),
}

impl Coordinator {
    /// Looks the name up afresh, since it may only now have appeared.
    pub(crate) fn resolve(&self) -> io::Result<Vec<Address>> {
        match self {
            Self::Tcp(host, port) => match (host.as_str(), *port).to_socket_addrs() {
                Ok(addresses) => Ok(addresses.map(Address::Tcp).collect()),
                Err(error) => Err(io::Error::new(io::ErrorKind::NotFound, error)),
            },
            Self::Unix(path) if path.starts_with('/') => Ok(vec![Address::File(path.into())]),
            Self::Unix(name) => Ok(vec![Address::Unix(name.clone())]),
            Self::Etcd(_) => {
                Err(io::Error::new(io::ErrorKind::AddrNotAvailable, "that is an etcd cluster"))
            }
        }
    }

    /// Whether it is written so that no other host could reach it. A host's own name is not, even
    /// if it resolves to 127.0.1.1 there.
    pub(crate) fn is_private(&self) -> bool {
        match self {
            Self::Tcp(host, _) => is_loopback(host),
            Self::Unix(_) => true,
            Self::Etcd(etcd) => etcd.members.iter().all(|member| is_loopback(&member.host)),
        }
    }

    /// Where to listen so as to be this coordinator.
    pub(crate) fn binding(&self) -> io::Result<Address> {
        let addresses = self.resolve()?;
        let is_ours = |address: &Address| match address {
            // A UDP socket can be bound to any address on some hosts, so that is the last resort.
            Address::Tcp(address) => {
                let ip = address.ip().to_canonical();
                ip.is_loopback()
                    || ip.is_unspecified()
                    || match Interface::list() {
                        Ok(ours) => ours.iter().any(|interface| interface.subnet.ip == ip),
                        Err(_) => std::net::UdpSocket::bind((ip, 0)).is_ok(),
                    }
            }
            _ => true,
        };
        // `localhost` may list ::1 on a host that has no IPv6.
        let is_ipv6 = |address: &Address| matches!(address, Address::Tcp(to) if to.is_ipv6());
        let ours = addresses.into_iter().filter(is_ours).min_by_key(is_ipv6).ok_or_else(|| {
            io::Error::new(io::ErrorKind::AddrNotAvailable, "that is another host")
        })?;
        Ok(match self {
            // Other hosts may know the name by another of our addresses.
            Self::Tcp(host, port) if !self.is_private() && host.parse::<IpAddr>().is_err() => {
                Address::everywhere(*port)
            }
            _ => ours,
        })
    }
}

/// Whether it could be a host's name or its IPv4 address.
pub(super) fn is_host_name(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c))
}

fn is_loopback(host: &str) -> bool {
    let host = host.to_lowercase();
    host.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
        || host.split('.').any(|label| label == "localhost" || label == "ip6-localhost")
}

pub(super) fn host_and_port(text: &str) -> Option<(String, u16)> {
    let (host, port) = text.rsplit_once(':')?;
    let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
    let host = bracketed.or((!host.contains([':', '/'])).then_some(host))?;
    let port = port.parse().ok().filter(|&port| port != 0)?;
    (!host.is_empty()).then(|| (host.into(), port))
}

impl FromStr for Coordinator {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Some(etcd) = Etcd::parse(text) {
            return etcd.map(|etcd| Self::Etcd(etcd.into()));
        }
        let parsed = match text.strip_prefix("unix:") {
            Some(name) => {
                (1..=NAME_BYTES_MAX).contains(&name.len()).then(|| Self::Unix(name.into()))
            }
            None => host_and_port(text).map(|(host, port)| Self::Tcp(host, port)),
        };
        parsed.ok_or_else(|| {
            format!("expected HOST:PORT, [IPV6]:PORT, etcd://HOST:PORT, or unix:NAME or unix:/PATH of up to {NAME_BYTES_MAX} bytes")
        })
    }
}

impl fmt::Display for Coordinator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_odd = |c: char| c.is_whitespace() || ":/[".contains(c);
        match self {
            Self::Tcp(host, port) if host.contains(is_odd) || host == "unix" => {
                write!(f, "[{host}]:{port}")
            }
            Self::Tcp(host, port) => write!(f, "{host}:{port}"),
            Self::Unix(name) => write!(f, "unix:{name}"),
            Self::Etcd(etcd) => etcd.fmt(f),
        }
    }
}
