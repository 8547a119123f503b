//! Where GPUs and NICs sit in the machine, according to sysfs.

mod gpus;

use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::{fmt, fs};

pub(crate) use self::gpus::gpu_in_use;
pub use self::gpus::visible_gpus;

const DEVICES: &str = "/sys/bus/pci/devices";

/// Such as `0000:3b:00.0`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Address {
    domain: u32,
    bus: u32,
    device: u32,
    function: u32,
}

impl Address {
    /// Where that is. Nothing is near a device that sysfs does not show.
    pub fn locate(self) -> Location {
        Location::of(&Path::new(DEVICES).join(self.to_string()))
    }
}

impl FromStr for Address {
    type Err = String;

    /// NVIDIA's tools write capitals, and a longer domain than the kernel does.
    fn from_str(text: &str) -> Result<Self, String> {
        let parse = || {
            let (domain, rest) = text.trim().split_once(':')?;
            let (bus, rest) = rest.split_once(':')?;
            let (device, function) = rest.split_once('.')?;
            let [domain, bus, device, function] =
                [domain, bus, device, function].map(|it| u32::from_str_radix(it, 16).ok());
            Some(Self { domain: domain?, bus: bus?, device: device?, function: function? })
        };
        parse().ok_or_else(|| format!("{text:?} is not a PCI address such as 0000:3b:00.0"))
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { domain, bus, device, function } = self;
        write!(f, "{domain:04x}:{bus:02x}:{device:02x}.{function:x}")
    }
}

/// A device's place in the PCI tree.
#[derive(Clone, Debug, Default)]
pub struct Location {
    /// Its host bridge, the bridges below that, and itself.
    branch: PathBuf,
    /// Its NUMA node, if the firmware tells.
    pub node: Option<usize>,
}

impl Location {
    /// `device` is a device's folder in sysfs, or a link to it.
    pub(crate) fn of(device: &Path) -> Self {
        let path = fs::canonicalize(device).unwrap_or_default();
        // Under a hypervisor, other folders come before the host bridge.
        let is_host_bridge = |name: &str| name.starts_with("pci") && name.contains(':');
        let branch = path.iter().skip_while(|name| !name.to_str().is_some_and(is_host_bridge));
        let node = fs::read_to_string(device.join("numa_node")).unwrap_or_default();
        Self { branch: branch.collect(), node: node.trim().parse().ok() }
    }

    /// Greater is closer: behind one switch, then one host bridge, then on one NUMA node.
    pub(crate) fn closeness(&self, other: &Self) -> (usize, bool) {
        let shared = self.branch.iter().zip(&other.branch).take_while(|(a, b)| a == b).count();
        (shared, self.node.is_some() && self.node == other.node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_shown_as_the_kernel_names_it() {
        assert_eq!("00000000:3B:00.0".parse::<Address>().unwrap().to_string(), "0000:3b:00.0");
        assert_eq!("1000a:5:1f.7".parse::<Address>().unwrap().to_string(), "1000a:05:1f.7");
        for text in ["", "3b:00.0", "0000:3b:00", "0000:3g:00.0", "../0000:3b:00.0"] {
            assert!(text.parse::<Address>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_switch_is_closer_than_a_host_bridge_and_that_than_a_node() {
        let root = tempfile::tempdir().unwrap();
        let locate = |(path, node): (&str, i32)| {
            let folder = root.path().join("devices/VMBUS:01").join(path);
            fs::create_dir_all(&folder).unwrap();
            fs::write(folder.join("numa_node"), format!("{node}\n")).unwrap();
            Location::of(&folder)
        };
        let gpu = locate(("pci0000:00/00:01.0/01:00.0/02:00.0/03:00.0/04:00.0/05:00.0", 0));
        let nics = [
            ("pci0000:00/00:01.0/01:00.0/02:00.0/03:00.0/04:01.0/06:00.0", 0),
            ("pci0000:00/00:01.0/01:00.0/02:04.0/07:00.0", 0),
            ("pci0000:00/00:02.0/08:00.0", 0),
            ("pci0000:40/40:01.0/41:00.0", 0),
            ("pci0000:80/80:01.0/81:00.0", 1),
        ];
        let closeness = nics.map(|nic| gpu.closeness(&locate(nic)));
        assert!(closeness.is_sorted_by(|a, b| a > b), "{closeness:?}");
        let (virtual_nic, absent) = (locate(("virtual/rxe0", -1)), Location::of(Path::new("")));
        assert_eq!(virtual_nic.closeness(&absent), closeness[4]);
    }
}
