//! The sizes of this host's caches.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// Those of its first core.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Caches {
    /// The first level, for data.
    pub first_bytes: usize,
    /// The second.
    pub second_bytes: usize,
    /// The last.
    pub last_bytes: usize,
    /// How many hardware threads share that.
    pub last_sharers: usize,
}

/// For whatever the kernel does not tell.
impl Default for Caches {
    fn default() -> Self {
        Self {
            first_bytes: 32 << 10,
            second_bytes: 512 << 10,
            last_bytes: 32 << 20,
            last_sharers: 16,
        }
    }
}

impl Caches {
    /// They are read once.
    pub fn here() -> Self {
        static HERE: LazyLock<Caches> =
            LazyLock::new(|| Caches::read(Path::new("/sys/devices/system/cpu/cpu0/cache")));
        *HERE
    }

    fn read(folder: &Path) -> Self {
        let mut caches = Self::default();
        let mut levels =
            Vec::from_iter((0..8).filter_map(|it| level(&folder.join(format!("index{it}")))));
        levels.sort_unstable();
        for (level, bytes, sharers) in levels {
            match level {
                1 => caches.first_bytes = bytes,
                2 => caches.second_bytes = bytes,
                _ => (caches.last_bytes, caches.last_sharers) = (bytes, sharers),
            }
        }
        caches
    }
}

/// The level of a cache that holds data, its size, and how many threads share it.
fn level(folder: &Path) -> Option<(u8, usize, usize)> {
    let read = |name| fs::read_to_string(folder.join(name)).ok();
    read("type").filter(|kind| kind.trim() != "Instruction")?;
    let kibibytes: u32 =
        read("size")?.trim().strip_suffix('K')?.parse().ok().filter(|&it| it > 0)?;
    let map = read("shared_cpu_map")?;
    let sharers: u32 = map.chars().filter_map(|it| it.to_digit(16)).map(u32::count_ones).sum();
    Some((read("level")?.trim().parse().ok()?, (kibibytes as usize) << 10, sharers.max(1) as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_the_kernel_tells_replaces_the_defaults() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(Caches::read(folder.path()), Caches::default());
        let entries = [
            ["1", "Data", "48K", "00,00000003"],
            ["1", "Instruction", "64K", "00,00000003"],
            ["2", "Unified", "0K", "00,00000003"],
            ["3", "Unified", "107520K", "0f,ffff0003"],
        ];
        for (index, values) in entries.iter().enumerate() {
            let entry = folder.path().join(format!("index{index}"));
            fs::create_dir(&entry).unwrap();
            for (name, value) in ["level", "type", "size", "shared_cpu_map"].iter().zip(values) {
                fs::write(entry.join(name), format!("{value}\n")).unwrap();
            }
        }
        let expected = Caches {
            first_bytes: 48 << 10,
            last_bytes: 105 << 20,
            last_sharers: 22,
            ..Caches::default()
        };
        assert_eq!(Caches::read(folder.path()), expected);
    }
}
