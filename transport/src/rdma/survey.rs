//! What `/sys` says of this host's RDMA ports.

use std::fmt;
use std::fs;
use std::net::Ipv6Addr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::pci::Location;

pub(super) const DEVICES: &str = "/sys/class/infiniband";

/// Better first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Fabric {
    InfiniBand,
    Roce,
}

/// A port that was active when it was found.
#[derive(Clone, Debug)]
pub(super) struct Port {
    pub(super) device: String,
    pub(super) number: u8,
    pub(super) fabric: Fabric,
    pub(super) gigabits: u32,
    /// The cores on its side of the PCI tree.
    pub(super) cores: Vec<usize>,
    pub(super) location: Location,
    pub(super) folder: PathBuf,
}

/// One of a port's addresses.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Gid {
    pub(super) index: u8,
    pub(super) value: Ipv6Addr,
}

/// Only GIDs of one family can talk. Better first: the last two do not cross a router.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Family {
    V4,
    V6,
    V4LinkLocal,
    V6LinkLocal,
}

impl Gid {
    pub(super) fn family(&self) -> Family {
        match self.value.to_ipv4_mapped() {
            Some(ip) if ip.is_link_local() => Family::V4LinkLocal,
            Some(_) => Family::V4,
            None if self.value.is_unicast_link_local() => Family::V6LinkLocal,
            None => Family::V6,
        }
    }
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(path).unwrap_or_default().trim().into()
}

pub(super) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().into_string().ok()).collect()
}

/// Every port that `/sys` shows, with a state such as `ACTIVE` or `DOWN`, by name.
pub fn port_states() -> Vec<(String, String)> {
    let mut states = Vec::new();
    for device in names_in(Path::new(DEVICES)) {
        let ports = Path::new(DEVICES).join(&device).join("ports");
        for number in names_in(&ports) {
            let state = read(ports.join(&number).join("state"));
            let state = state.rsplit(' ').next().unwrap_or_default();
            states.push((format!("{device}:{number}"), state.into()));
        }
    }
    states.sort();
    states
}

pub(super) fn active_ports(devices: &Path, device: &str) -> Vec<Port> {
    let root = devices.join(device);
    let port = |number: String| {
        let folder = root.join("ports").join(&number);
        let fabric = match &*read(folder.join("link_layer")) {
            "InfiniBand" => Fabric::InfiniBand,
            "Ethernet" => Fabric::Roce,
            _ => return None,
        };
        let rate = read(folder.join("rate"));
        Some(Port {
            device: device.into(),
            number: number.parse().ok()?,
            fabric,
            gigabits: rate.split([' ', '.']).next()?.parse().unwrap_or(0),
            cores: cores(&read(root.join("device/local_cpulist"))),
            location: Location::of(&root.join("device")),
            folder,
        })
    };
    names_in(&root.join("ports")).into_iter().filter_map(port).filter(Port::is_active).collect()
}

/// Reads a list such as `0-15,32-47`.
fn cores(list: &str) -> Vec<usize> {
    let range = |item: &str| {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.split(',').filter_map(range).flatten().collect()
}

impl Port {
    pub(super) fn is_active(&self) -> bool {
        read(self.folder.join("state")).ends_with(": ACTIVE")
    }

    /// The first GID of each family, best first. Their indices differ from container to container.
    pub(super) fn gids(&self, forced: Option<u8>) -> Vec<Gid> {
        let gid = |index: u8| {
            let value: Ipv6Addr = read(self.folder.join(format!("gids/{index}"))).parse().ok()?;
            // An unused entry is all zeroes, or has only a prefix.
            (value.to_bits() as u64 != 0).then_some(Gid { index, value })
        };
        if forced.is_some() || self.fabric == Fabric::InfiniBand {
            return Vec::from_iter(gid(forced.unwrap_or(0)));
        }
        let is_v2 = |gid: &Gid| {
            read(self.folder.join(format!("gid_attrs/types/{}", gid.index))) == "RoCE v2"
        };
        let mut gids: Vec<_> = (0..=u8::MAX).filter_map(gid).filter(is_v2).collect();
        gids.sort_by_key(Gid::family);
        gids.dedup_by_key(|gid| gid.family());
        gids
    }
}

impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.device, self.number)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A device with one port, whose GIDs are given as (index, value, type).
    fn port(state: &str, layer: &str, gids: &[(u8, &str, &str)]) -> (tempfile::TempDir, Vec<Port>) {
        let devices = tempfile::tempdir().unwrap();
        let write = |name: &str, text: &str| {
            let path = devices.path().join("mlx5_0").join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, format!("{text}\n")).unwrap();
        };
        write("device/local_cpulist", "2-4,9");
        write("ports/1/state", state);
        write("ports/1/link_layer", layer);
        write("ports/1/rate", "200 Gb/sec (4X HDR)");
        for (index, value, kind) in gids {
            write(&format!("ports/1/gids/{index}"), value);
            write(&format!("ports/1/gid_attrs/types/{index}"), kind);
        }
        let ports = active_ports(devices.path(), "mlx5_0");
        (devices, ports)
    }

    #[test]
    fn only_active_ports_of_a_known_fabric_count() {
        assert!(port("1: DOWN", "InfiniBand", &[]).1.is_empty());
        assert!(port("4: ACTIVE", "Unknown", &[]).1.is_empty());
        let (_, ports) = port("4: ACTIVE", "InfiniBand", &[]);
        assert_eq!((ports[0].gigabits, &ports[0].cores[..]), (200, &[2, 3, 4, 9][..]));
    }

    #[test]
    fn routable_version_2_gids_come_first_wherever_they_are() {
        let (v1, v2) = ("IB/RoCE v1", "RoCE v2");
        let gids = [
            (0, "fe80::1", v1),
            (1, "fe80::1", v2),
            (2, "::", ""),
            (3, "::ffff:169.254.0.9", v2),
            (4, "2001:db8::7", v2),
            (130, "::ffff:192.0.2.7", v1),
            (131, "0000:0000:0000:0000:0000:ffff:c000:0207", v2),
            (132, "::ffff:192.0.2.8", v2),
        ];
        let (_folder, ports) = port("4: ACTIVE", "Ethernet", &gids);
        let indices = |forced| Vec::from_iter(ports[0].gids(forced).iter().map(|gid| gid.index));
        assert_eq!(indices(None), [131, 4, 3, 1]);
        assert_eq!(indices(Some(130)), [130]);
        assert_eq!(indices(Some(2)), []);
    }
}
