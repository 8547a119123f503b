//! Where a member takes TCP connections, and the order in which a peer tries those places.
//!
//! The order is only a guess. An address counts once the member has answered there.

use std::cmp::Reverse;
use std::net::{IpAddr, Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::{fmt, io};

use ringfold_transport::control::{Address, Interface, Switchboard};
use serde::{Deserialize, Serialize};

use crate::membership::joining::venue::Venue;
use crate::settings::Network;
use crate::{Error, Result};

/// A Kubernetes node can have thousands.
const ADDRESSES_MAX: usize = 32;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Endpoint {
    /// What the user said to dial.
    advertised: Vec<SocketAddr>,
    /// Best first, as far as their owner can tell.
    found: Vec<SocketAddr>,
    /// Whether the user chose the order of `found`.
    ranked: bool,
}

impl Endpoint {
    /// Starts listening. `route` is the address from which we reached the coordinator.
    pub(crate) fn open(
        switchboard: &mut Switchboard,
        network: &Network,
        coordinator: &Venue,
        route: Option<IpAddr>,
    ) -> Result<Self> {
        // A tunnel can lead other hosts to a coordinator on loopback, but then the user says so.
        let told = network.interfaces.is_some() || network.advertise.is_some();
        if coordinator.is_private() && !(told && route.is_some()) {
            let ip = route.unwrap_or(Ipv4Addr::LOCALHOST.into());
            let found = vec![listen(switchboard, Some(ip), &Network::default())?];
            return Ok(Self { advertised: Vec::new(), found, ranked: false });
        }
        let interfaces = interfaces();
        let ips = choose(&interfaces, network, route);
        let found = if network.interfaces.is_some() {
            listen_on_each(switchboard, &ips, network, &interfaces)?
        } else {
            let port = listen(switchboard, None, network)?.port();
            ips.into_iter().map(|ip| (ip, port).into()).collect()
        };
        let advertised = advertised(network, found[0].port())?;
        Ok(Self { advertised, found, ranked: network.interfaces.is_some() })
    }

    /// The order for a dialler with these interfaces: what is advertised, then what is on one of its
    /// networks, then what it must route to, and last its own addresses, which are either on this
    /// host or a `docker0` that every host has.
    pub(crate) fn candidates(&self, ours: &[Interface]) -> Vec<Address> {
        let mut found = self.found.clone();
        found.sort_by_key(|address| {
            let subnets = || ours.iter().map(|interface| interface.subnet);
            let is_ours = subnets().any(|subnet| subnet.ip == address.ip());
            (is_ours, !self.ranked && !subnets().any(|subnet| subnet.contains(address.ip())))
        });
        found.retain(|address| !self.advertised.contains(address));
        self.advertised.iter().copied().chain(found).map(Address::Tcp).collect()
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all: Vec<_> = self.candidates(&[]).iter().map(ToString::to_string).collect();
        f.write_str(&all.join(", "))
    }
}

/// A sandbox may forbid the question. The route to the coordinator is then all that we know.
pub(crate) fn interfaces() -> Vec<Interface> {
    Interface::list()
        .inspect_err(|error| tracing::warn!("cannot list the network interfaces: {error}"))
        .unwrap_or_default()
}

/// The addresses to offer: in the user's order, then the fastest, then the one known to work.
/// With no filter there is at least one.
pub fn choose(interfaces: &[Interface], network: &Network, route: Option<IpAddr>) -> Vec<IpAddr> {
    let filter = network.interfaces.clone().unwrap_or_default();
    let ranked = interfaces.iter().filter_map(|interface| {
        let (ip, speed) = (interface.subnet.ip, Reverse(interface.megabits_per_second));
        Some((filter.preference(interface)?, !interface.running, speed, Some(ip) != route, ip))
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort();
    let mut ips = Vec::new();
    for (.., ip) in ranked {
        if ips.len() < ADDRESSES_MAX && !ips.contains(&ip) {
            ips.push(ip);
        }
    }
    let route = route.unwrap_or(Ipv4Addr::LOCALHOST.into());
    let needs_route = ips.is_empty() || !(route.is_loopback() || ips.contains(&route));
    if network.interfaces.is_none() && needs_route {
        ips.truncate(ADDRESSES_MAX - 1);
        ips.push(route);
    }
    ips
}

/// Returns at least one address. Some may not be usable yet, as a new IPv6 one is not.
fn listen_on_each(
    switchboard: &mut Switchboard,
    ips: &[IpAddr],
    network: &Network,
    interfaces: &[Interface],
) -> Result<Vec<SocketAddr>> {
    let (mut found, mut failure) = (Vec::new(), None);
    for &ip in ips {
        match listen(switchboard, Some(ip), network) {
            Ok(address) => found.push(address),
            Err(error) => failure = Some(error),
        }
    }
    if !found.is_empty() {
        failure.inspect(|error| tracing::warn!("{error}"));
        return Ok(found);
    }
    Err(failure.unwrap_or_else(|| {
        let show = |one: &Interface| format!("{} ({})", one.name.escape_debug(), one.subnet.ip);
        let all: Vec<_> = interfaces.iter().take(ADDRESSES_MAX).map(show).collect();
        Error::invalid(format!(
            "RINGFOLD_INTERFACES leaves this host no address; it has {}",
            all.join(", ")
        ))
    }))
}

/// Takes the first free port, on one address or on all.
fn listen(
    switchboard: &mut Switchboard,
    ip: Option<IpAddr>,
    network: &Network,
) -> Result<SocketAddr> {
    let ports = network.ports.clone().unwrap_or(0..=0);
    // Two ranks that take a port at the same moment may both lose it, so go round twice.
    for port in ports.clone().chain(ports.clone()) {
        let address =
            ip.map_or_else(|| Address::everywhere(port), |ip| Address::Tcp((ip, port).into()));
        match switchboard.listen(&address) {
            Ok(Address::Tcp(bound)) => return Ok(bound),
            Err(error) if error.kind() != io::ErrorKind::AddrInUse || port == 0 => {
                return Err(Error::system(&format!("listen on {address}"), error));
            }
            _ => {}
        }
    }
    let (first, last) = ports.into_inner();
    Err(Error::system(
        &format!("listen on a port from {first} to {last} (RINGFOLD_PORTS)"),
        "all are in use; allow one for each rank of this host",
    ))
}

fn advertised(network: &Network, listening: u16) -> Result<Vec<SocketAddr>> {
    let Some((host, port)) = &network.advertise else { return Ok(Vec::new()) };
    let addresses =
        (host.as_str(), port.unwrap_or(listening)).to_socket_addrs().map_err(|error| {
            Error::invalid(format!("cannot resolve {host} (RINGFOLD_ADVERTISE): {error}"))
        })?;
    Ok(addresses.take(ADDRESSES_MAX).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn host(last: u8) -> Vec<Interface> {
        let interface = |name: &str, subnet: String, megabits_per_second| Interface {
            name: name.into(),
            subnet: subnet.parse().unwrap(),
            running: true,
            megabits_per_second,
        };
        vec![
            interface("lo", "127.0.0.1/8".into(), 0),
            interface("docker0", "198.19.0.1/24".into(), 10_000),
            interface("eth0", format!("198.18.0.{last}/24"), 1000),
            interface("eth1", format!("198.18.{last}.9/24"), 400_000),
            interface("ib0", format!("198.18.100.{last}/24"), 100_000),
        ]
    }

    /// The interfaces of host 2, in the order in which host 1 tries them.
    fn order(filter: Option<&str>) -> Vec<String> {
        let network =
            Network { interfaces: filter.map(|text| text.parse().unwrap()), ..Network::default() };
        let ips = choose(&host(2), &network, "198.18.0.2".parse().ok());
        let found = ips.into_iter().map(|ip| (ip, 7).into()).collect();
        let endpoint = Endpoint { advertised: Vec::new(), found, ranked: filter.is_some() };
        let name = |address: Address| {
            let has = |one: &Interface| Address::Tcp((one.subnet.ip, 7).into()) == address;
            host(2).into_iter().find(has).unwrap().name
        };
        endpoint.candidates(&host(1)).into_iter().map(name).collect()
    }

    #[test]
    fn the_fastest_shared_network_comes_first_and_our_own_address_last() {
        assert_eq!(order(None), ["ib0", "eth0", "eth1", "docker0"]);
    }

    #[test]
    fn a_filter_chooses_and_orders() {
        assert_eq!(order(Some("eth*, ib0")), ["eth1", "eth0", "ib0"]);
        assert_eq!(order(Some("198.18.0.0/16,^eth1")), ["ib0", "eth0"]);
        assert_eq!(order(Some("^docker*,^198.18.100.0/24")), ["eth1", "eth0"]);
        assert_eq!(order(Some("lo")), ["lo"]);
        assert!(order(Some("eth")).is_empty());
    }
}
