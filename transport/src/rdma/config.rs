//! What a user can say about RDMA.

use std::str::FromStr;

use crate::pci::Address;

/// `docs/rdma.md` explains each.
#[derive(Clone, Debug, Default)]
#[allow(missing_docs)]
pub struct Config {
    pub devices: DeviceList,
    pub gid_index: Option<u8>,
    pub traffic_class: u8,
    pub service_level: u8,
    pub mtu_bytes: Option<usize>,
    /// By ordinal.
    pub gpu_addresses: Vec<Address>,
}

/// Such as `mlx5_0,mlx5_1:2` or `mlx5_*,^mlx5_4`. The default allows every port.
#[derive(Clone, Debug, Default)]
pub struct DeviceList {
    wanted: Vec<Pattern>,
    unwanted: Vec<Pattern>,
}

#[derive(Clone, Debug)]
struct Pattern {
    name: String,
    port: Option<u8>,
}

impl DeviceList {
    /// Lower comes first, and `None` is not to be used.
    pub(super) fn position(&self, device: &str, port: u8) -> Option<usize> {
        let matches = |pattern: &Pattern| {
            let by_prefix = pattern.name.strip_suffix('*').map(|start| device.starts_with(start));
            by_prefix.unwrap_or(device == pattern.name) && pattern.port.is_none_or(|n| n == port)
        };
        match self.unwanted.iter().any(matches) {
            true => None,
            false if self.wanted.is_empty() => Some(0),
            false => self.wanted.iter().position(matches),
        }
    }

    /// Whether the user has named the ports to use, and not just ruled some out.
    pub(super) fn is_explicit(&self) -> bool {
        !self.wanted.is_empty()
    }
}

impl FromStr for DeviceList {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut list = Self::default();
        for item in text.split(',').map(str::trim) {
            let (patterns, pattern) = match item.strip_prefix('^') {
                Some(pattern) => (&mut list.unwanted, pattern),
                None => (&mut list.wanted, item),
            };
            patterns.push(Pattern::parse(pattern).ok_or_else(|| {
                format!(
                    "{item:?} is not a device (mlx5_0, mlx5_*) or a port (mlx5_0:1), \
                     with or without ^ before it"
                )
            })?);
        }
        Ok(list)
    }
}

impl Pattern {
    fn parse(text: &str) -> Option<Self> {
        let (name, port) = match text.split_once(':') {
            Some((name, port)) => (name, Some(port.parse().ok().filter(|&port| port > 0)?)),
            None => (text, None),
        };
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
        let is_name = name.strip_suffix('*').unwrap_or(name).chars().all(is_plain);
        (is_name && !name.is_empty()).then(|| Self { name: name.into(), port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_orders_what_it_names_and_drops_the_rest() {
        let list: DeviceList = " hfi1_0:2, mlx5_* ,^mlx5_1".parse().unwrap();
        let ports = [("hfi1_0", 2), ("hfi1_0", 1), ("mlx5_10", 1), ("mlx5_1", 1), ("rxe0", 1)];
        let positions = ports.map(|(device, port)| list.position(device, port));
        assert_eq!(positions, [Some(0), None, Some(1), None, None]);
    }

    #[test]
    fn what_is_no_device_is_refused() {
        for text in ["a,,b", "^", "mlx5_0:", "mlx5_0:0", "mlx5_0:300", "a b", "*a", "=mlx5_0"] {
            assert!(text.parse::<DeviceList>().is_err(), "{text}");
        }
    }
}
