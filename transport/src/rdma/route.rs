//! Which ports a rank calls its own, and which pairs of them two ranks try. There is no I/O here.
//!
//! A *rail* is a port's place in its host's list. Clusters are cabled so that ports on one rail
//! are close, and may be cabled so that no others meet at all. So an order is only ever a guess.

use std::cmp::Reverse;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::DeviceList;
use super::survey::{Fabric, Gid, Port};
use crate::control::Subnet;
use crate::pci::Location;

/// Rails are bits of a word.
const RAILS_MAX: usize = 32;
/// So many routes on one rail are tried, and then so many others.
const ATTEMPTS_OF_A_KIND: usize = 3;

/// The ports that the list allows, by rail: in its order, then the best first, then by name.
pub(super) fn rails(mut ports: Vec<Port>, list: &DeviceList) -> Vec<Port> {
    ports.retain(|port| list.position(&port.device, port.number).is_some());
    ports.sort_by_cached_key(|port| {
        // By length first, so that mlx5_2 comes before mlx5_10.
        let name = (port.device.len(), port.device.clone(), port.number);
        (list.position(&port.device, port.number), port.fabric, Reverse(port.gigabits), name)
    });
    ports.truncate(RAILS_MAX);
    ports
}

/// A bit for each rail that suits a rank with this GPU, and of those, on these cores. Unless the
/// user names it, a port that is slower than the first is for storage or management, and only a
/// last resort.
pub(super) fn nearest(
    rails: &[Port],
    list: &DeviceList,
    gpu: &Location,
    runs_on: impl Fn(usize) -> bool,
) -> u32 {
    let class = |port: &Port| (port.fabric, port.gigabits);
    let merit = |port: &Port| {
        let is_fast = list.is_explicit() || class(port) == class(&rails[0]);
        (is_fast, port.location.closeness(gpu), port.cores.iter().any(|&core| runs_on(core)))
    };
    let best = rails.iter().map(merit).max();
    rails.iter().enumerate().map(|(rail, port)| u32::from(Some(merit(port)) == best) << rail).sum()
}

/// Local ranks with the same nearest rails take them in turn.
pub(super) fn home(nearest: u32, turn: usize) -> usize {
    let rails = (0..RAILS_MAX).filter(|rail| nearest >> rail & 1 == 1);
    rails.cycle().nth(turn).unwrap_or(0)
}

/// One end of a route.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Terminal {
    pub(super) rail: usize,
    pub(super) is_home: bool,
    /// The port's.
    pub(super) name: String,
    pub(super) fabric: Fabric,
    pub(super) gid: Gid,
    /// On RoCE, that of the interface with the GID's address.
    pub(super) subnet: Option<Subnet>,
}

impl Terminal {
    fn may_reach(&self, other: &Self) -> bool {
        self.fabric == other.fabric
            && (self.fabric == Fabric::InfiniBand || self.gid.family() == other.gid.family())
    }

    pub(super) fn shares_subnet(&self, other: &Self) -> bool {
        match self.fabric {
            Fabric::InfiniBand => self.gid.value.octets()[..8] == other.gid.value.octets()[..8],
            Fabric::Roce => {
                self.subnet.is_some_and(|subnet| subnet.contains(other.gid.value.to_canonical()))
            }
        }
    }
}

impl fmt::Display for Terminal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, gid, .. } = self;
        match self.fabric {
            Fabric::InfiniBand => write!(f, "{name} (InfiniBand)"),
            Fabric::Roce => {
                write!(f, "{name} (RoCE, GID {}, {})", gid.index, gid.value.to_canonical())
            }
        }
    }
}

/// The routes to try, in order. Both ends pass the lower rank's terminals first, and so agree.
pub(super) fn routes<'a>(lower: &'a [Terminal], higher: &'a [Terminal]) -> Vec<[&'a Terminal; 2]> {
    let pairs = lower.iter().flat_map(|one| higher.iter().map(move |other| [one, other]));
    let mut routes: Vec<_> = pairs.filter(|[one, other]| one.may_reach(other)).collect();
    routes.sort_by_key(|[one, other]| {
        let family = (one.fabric == Fabric::Roce).then(|| one.gid.family());
        let apart = (!one.shares_subnet(other), one.rail != other.rail);
        (one.fabric, family, apart, !one.is_home, !other.is_home)
    });
    // Rails that all fail alike must not crowd out the routes that differ from them.
    let mut taken = [0; 2];
    routes.retain(|[one, other]| {
        let count = &mut taken[usize::from(one.rail == other.rail)];
        *count += 1;
        *count <= ATTEMPTS_OF_A_KIND
    });
    routes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(device: &str, fabric: Fabric, gigabits: u32, core: usize) -> Port {
        let (device, cores) = (device.into(), vec![core]);
        let (location, folder) = Default::default();
        Port { device, number: 1, fabric, gigabits, cores, location, folder }
    }

    /// Two fast ports on each of two sockets, and one for storage.
    fn server(list: &DeviceList) -> Vec<Port> {
        let fast = [("mlx5_10", 1), ("mlx5_1", 0), ("mlx5_2", 0), ("mlx5_9", 1)];
        let fast = fast.map(|(name, socket)| port(name, Fabric::InfiniBand, 400, socket));
        rails([port("mlx5_0", Fabric::Roce, 100, 0)].into_iter().chain(fast).collect(), list)
    }

    fn homes(list: &str, runs_on: fn(usize) -> bool) -> [String; 5] {
        let list = list.parse().unwrap();
        let rails = server(&list);
        let nearest = nearest(&rails, &list, &Location::default(), runs_on);
        std::array::from_fn(|turn| rails[home(nearest, turn)].device.replace("mlx5_", ""))
    }

    #[test]
    fn ranks_spread_over_the_fast_ports_that_are_nearest() {
        assert_eq!(homes("^none", |_| true), ["1", "2", "9", "10", "1"]);
        assert_eq!(homes("^none", |core| core == 1), ["9", "10", "9", "10", "9"]);
        assert_eq!(homes("^mlx5_9,^mlx5_10", |core| core == 1), ["1", "2", "1", "2", "1"]);
        assert_eq!(homes("mlx5_9,mlx5_0", |_| true), ["9", "0", "9", "0", "9"]);
    }

    #[test]
    fn the_fast_ports_nearest_the_gpu_come_before_those_nearest_the_cores() {
        let (list, tree) = (DeviceList::default(), tempfile::tempdir().unwrap());
        let locate = |branch: &str| {
            let folder = tree.path().join(branch);
            std::fs::create_dir_all(&folder).unwrap();
            Location::of(&folder)
        };
        // By rail. The last is for storage.
        let branches = ["pci0:0/a/1", "pci0:0/b/2", "pci0:8/c/9", "pci0:8/d/10", "pci0:0/e/0"];
        let mut rails = server(&list);
        rails.iter_mut().zip(branches).for_each(|(port, branch)| port.location = locate(branch));
        let near = |gpu| nearest(&rails, &list, &locate(gpu), |core| core == 1);
        assert_eq!(near("pci0:0/b/gpu"), 0b0010);
        assert_eq!(near("pci0:0/e/gpu"), 0b0011);
        assert_eq!(near("pci0:4/f/gpu"), 0b1100);
    }

    fn terminals(home: usize, subnets: &[&str]) -> Vec<Terminal> {
        let terminal = |(rail, subnet): (usize, &&str)| {
            let subnet: Subnet = subnet.parse().unwrap();
            let value = match subnet.ip {
                std::net::IpAddr::V4(ip) => ip.to_ipv6_mapped(),
                std::net::IpAddr::V6(ip) => ip,
            };
            let (name, gid, subnet) = (String::new(), Gid { index: 3, value }, Some(subnet));
            Terminal { rail, is_home: rail == home, name, fabric: Fabric::Roce, gid, subnet }
        };
        subnets.iter().enumerate().map(terminal).collect()
    }

    fn order(lower: &[Terminal], higher: &[Terminal]) -> Vec<[usize; 2]> {
        routes(lower, higher).into_iter().map(|route| route.map(|end| end.rail)).collect()
    }

    #[test]
    fn a_pair_tries_one_rail_before_it_crosses_rails() {
        let flat = ["10.0.0.1/8"; 8];
        let expected = [[5, 5], [2, 2], [0, 0], [5, 2], [5, 0], [5, 1]];
        assert_eq!(order(&terminals(5, &flat), &terminals(2, &flat)), expected);
    }

    #[test]
    fn subnets_show_rails_that_are_numbered_differently() {
        let lower = terminals(0, &["10.0.1.1/24", "10.0.2.1/24"]);
        let higher = terminals(0, &["10.0.2.2/24", "10.0.1.2/24"]);
        assert_eq!(order(&lower, &higher), [[0, 1], [1, 0], [0, 0], [1, 1]]);
    }

    #[test]
    fn ports_of_different_fabrics_or_families_are_not_tried() {
        let (v4, mut other) = (terminals(0, &["10.0.0.1/8"]), terminals(0, &["2001:db8::1/64"]));
        assert!(order(&v4, &other).is_empty());
        other[0] = Terminal { fabric: Fabric::InfiniBand, ..v4[0].clone() };
        assert!(order(&v4, &other).is_empty());
    }
}
