//! This host's network addresses.

#![allow(unsafe_code)]

use std::ffi::CStr;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;
use std::{fs, io, iter, ptr};

/// An address, and how many of its leading bits its neighbours share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Subnet {
    /// Any address in it.
    pub ip: IpAddr,
    prefix_bits: u32,
}

impl Subnet {
    /// Whether `ip` is in it.
    pub fn contains(&self, ip: IpAddr) -> bool {
        let common_bits = match (self.ip, ip) {
            (IpAddr::V4(one), IpAddr::V4(other)) => {
                (one.to_bits() ^ other.to_bits()).leading_zeros()
            }
            (IpAddr::V6(one), IpAddr::V6(other)) => {
                (one.to_bits() ^ other.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        common_bits >= self.prefix_bits
    }
}

/// Reads `ADDRESS/BITS`, or an address alone.
impl FromStr for Subnet {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let (ip, bits) = text.split_once('/').map_or((text, None), |(ip, bits)| (ip, Some(bits)));
        let ip: IpAddr = ip.parse().map_err(drop)?;
        let width = if ip.is_ipv4() { Ipv4Addr::BITS } else { Ipv6Addr::BITS };
        let prefix_bits = bits.map_or(Ok(width), str::parse).map_err(drop)?;
        (prefix_bits <= width).then_some(Self { ip, prefix_bits }).ok_or(())
    }
}

/// One address of one network interface.
#[derive(Clone, Debug)]
pub struct Interface {
    /// Such as `eth0`.
    pub name: String,
    /// The address, and its network.
    pub subnet: Subnet,
    /// Whether it is up, with a carrier.
    pub running: bool,
    /// What its driver claims, or 0.
    pub megabits_per_second: u32,
}

impl Interface {
    /// All but IPv6 link-local addresses, which mean nothing without the caller's own interface.
    pub fn list() -> io::Result<Vec<Self>> {
        let mut first = ptr::null_mut();
        // SAFETY: it only writes the pointer.
        if unsafe { libc::getifaddrs(&mut first) } != 0 {
            return Err(io::Error::last_os_error());
        }
        // SAFETY: the list is libc's and is valid until we free it, after our last use of it.
        unsafe {
            let entries = iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref());
            let found = entries.filter_map(|entry| Self::read(entry)).collect();
            libc::freeifaddrs(first);
            Ok(found)
        }
    }

    /// # Safety
    /// The entry is from `getifaddrs`.
    unsafe fn read(entry: &libc::ifaddrs) -> Option<Self> {
        // SAFETY: its addresses are null or whole, and its name is a C string.
        let (ip, mask, name) = unsafe {
            (read_ip(entry.ifa_addr)?, read_ip(entry.ifa_netmask)?, CStr::from_ptr(entry.ifa_name))
        };
        if matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local()) {
            return None;
        }
        let prefix_bits = match mask {
            IpAddr::V4(mask) => mask.to_bits().count_ones(),
            IpAddr::V6(mask) => mask.to_bits().count_ones(),
        };
        let name = name.to_string_lossy().into_owned();
        let has = |flag| entry.ifa_flags & flag as u32 != 0;
        // A tunnel's speed is made up.
        let speed = (!has(libc::IFF_POINTOPOINT)).then(|| speed(&name)).flatten();
        Some(Self {
            name,
            subnet: Subnet { ip, prefix_bits },
            running: has(libc::IFF_RUNNING),
            megabits_per_second: speed.unwrap_or(0),
        })
    }
}

fn speed(name: &str) -> Option<u32> {
    fs::read_to_string(format!("/sys/class/net/{name}/speed")).ok()?.trim().parse().ok()
}

/// # Safety
/// The address is null, or as long as its family says.
unsafe fn read_ip(address: *const libc::sockaddr) -> Option<IpAddr> {
    // SAFETY: the family says which structure this is.
    unsafe {
        match address.as_ref()?.sa_family.into() {
            libc::AF_INET => {
                let address = address.cast::<libc::sockaddr_in>().read_unaligned();
                Some(address.sin_addr.s_addr.to_ne_bytes().into())
            }
            libc::AF_INET6 => {
                Some(address.cast::<libc::sockaddr_in6>().read_unaligned().sin6_addr.s6_addr.into())
            }
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subnet_holds_the_addresses_that_share_its_prefix() {
        let holds = |subnet: &str, ip: &str| {
            subnet.parse::<Subnet>().unwrap().contains(ip.parse().unwrap())
        };
        assert!(holds("198.18.0.9/23", "198.18.1.255") && !holds("198.18.0.9/23", "198.18.2.0"));
        assert!(holds("198.18.0.9", "198.18.0.9") && !holds("198.18.0.9", "198.18.0.8"));
        assert!(holds("2001:2::/64", "2001:2::7") && !holds("2001:2::/64", "2001:2:0:1::7"));
        assert!(holds("0.0.0.0/0", "198.18.0.1") && !holds("0.0.0.0/0", "::1"));
    }

    #[test]
    fn loopback_is_listed_with_its_subnet() {
        let interfaces = Interface::list().unwrap();
        let found = interfaces.iter().find(|found| found.subnet.ip == Ipv4Addr::LOCALHOST).unwrap();
        assert_eq!((&*found.name, Ok(found.subnet)), ("lo", "127.0.0.1/8".parse()));
    }
}
