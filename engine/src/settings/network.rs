//! Where a rank listens, and how its peers reach it.

use std::net::{IpAddr, Ipv6Addr};
use std::ops::RangeInclusive;
use std::str::FromStr;

use ringfold_transport::control::{Interface, Subnet};

use super::coordinator::is_host_name;
use super::{Coordinator, Setter, put};

/// `docs/network.md` explains each.
#[derive(Clone, Debug, Default)]
pub struct Network {
    pub(crate) interfaces: Option<Filter>,
    /// Those that a rank may listen on.
    pub ports: Option<RangeInclusive<u16>>,
    /// A host, by name or address, and its port if that is not the one that we listen on.
    pub(crate) advertise: Option<(String, Option<u16>)>,
}

pub(super) const SETTINGS: &[(&str, Setter)] = &[
    ("interfaces", |to, text| put(&mut to.network.interfaces, text.parse())),
    ("ports", |to, text| put(&mut to.network.ports, ports(text))),
    ("advertise", |to, text| put(&mut to.network.advertise, endpoint(text))),
];

/// Which addresses to use, in order of preference.
#[derive(Clone, Debug, Default)]
pub(crate) struct Filter {
    wanted: Vec<Pattern>,
    unwanted: Vec<Pattern>,
}

#[derive(Clone, Debug)]
enum Pattern {
    Name(String),
    Prefix(String),
    Subnet(Subnet),
}

impl Filter {
    /// Lower is better, and `None` is not at all. Loopback must be asked for.
    pub(crate) fn preference(&self, interface: &Interface) -> Option<usize> {
        let matches = |pattern: &Pattern| match pattern {
            Pattern::Name(name) => interface.name == *name,
            Pattern::Prefix(prefix) => interface.name.starts_with(prefix),
            Pattern::Subnet(subnet) => subnet.contains(interface.subnet.ip),
        };
        if self.unwanted.iter().any(matches) {
            None
        } else if self.wanted.is_empty() {
            (!interface.subnet.ip.is_loopback()).then_some(0)
        } else {
            self.wanted.iter().position(matches)
        }
    }
}

impl FromStr for Filter {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut filter = Self::default();
        for item in text.split(',').map(str::trim) {
            let (list, pattern) = match item.strip_prefix('^') {
                Some(pattern) => (&mut filter.unwanted, pattern),
                None => (&mut filter.wanted, item),
            };
            list.push(Pattern::parse(pattern).ok_or_else(|| {
                format!(
                    "{item:?} is not an interface (eth0, ib*) or a subnet (10.1.0.0/16), \
                     with or without ^ before it"
                )
            })?);
        }
        Ok(filter)
    }
}

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        if let Ok(subnet) = text.parse() {
            return Some(Self::Subnet(subnet));
        }
        let prefix = text.strip_suffix('*');
        let name = prefix.unwrap_or(text);
        let is_odd = |c: char| c.is_whitespace() || c.is_control() || "/*^=".contains(c);
        (!name.is_empty() && !name.contains(is_odd))
            .then(|| prefix.map_or(Self::Name(name.into()), |_| Self::Prefix(name.into())))
    }
}

fn ports(text: &str) -> Result<RangeInclusive<u16>, String> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    match (first.trim().parse(), last.trim().parse()) {
        (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(first..=last),
        _ => Err("expected a port, or a range such as 50000-50015, from 1 to 65535".into()),
    }
}

fn endpoint(text: &str) -> Result<(String, Option<u16>), String> {
    let text = text.trim();
    let bare = text.strip_prefix('[').and_then(|host| host.strip_suffix(']')).unwrap_or(text);
    let (host, port) = match text.parse() {
        Ok(Coordinator::Tcp(host, port)) => (host, Some(port)),
        _ => (bare.to_owned(), None),
    };
    let valid = is_host_name(&host) || host.parse::<Ipv6Addr>().is_ok();
    if !valid || host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
        return Err("expected HOST, HOST:PORT or [IPV6]:PORT, as other hosts would dial it".into());
    }
    Ok((host, port))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_and_endpoints_are_read_as_people_write_them() {
        assert_eq!((ports("7"), ports(" 50000 - 50015 ")), (Ok(7..=7), Ok(50_000..=50_015)));
        for bad in ["", "0", "9-8", "1-65536", "1-2-3", "-5", "1:2"] {
            assert!(ports(bad).is_err(), "{bad}");
        }
        for (text, host, port) in [
            ("gpu-7.lab", "gpu-7.lab", None),
            ("198.18.0.1:80", "198.18.0.1", Some(80)),
            ("2001:2::1", "2001:2::1", None),
            ("[2001:2::1]", "2001:2::1", None),
            ("[2001:2::1]:80", "2001:2::1", Some(80)),
        ] {
            assert_eq!(endpoint(text), Ok((host.into(), port)));
        }
        for bad in [" ", "a:0", "a:b", "0.0.0.0", "[::]:80", "unix:x", "a b", "http://a:80"] {
            assert!(endpoint(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn a_bad_filter_is_refused_with_the_item_at_fault() {
        for bad in ["", "^", "198.18.0.0/33", "e*h0", "eth0 eth1", "=eth0"] {
            let why = format!("ib0,{bad}").parse::<Filter>().unwrap_err();
            assert!(why.starts_with(&format!("{bad:?} is not")), "{why}");
        }
    }
}
