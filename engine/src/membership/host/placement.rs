//! Where a rank runs, and whether it has a core to itself.

use std::fs;
use std::os::unix::fs::MetadataExt;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use super::door;
use crate::execute::Pace;

/// Where a rank runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Placement {
    /// The same for all that run on one kernel. This is a hint, and never proof, of locality.
    machine: u64,
    /// Its mount and network namespaces, which tell containers apart.
    container: [u64; 2],
    /// The device and inode of its `/dev/shm`.
    shm_folder: Option<(u64, u64)>,
    /// Ranks share memory only if this is the same.
    pub(crate) domain: Option<String>,
    /// A bit for each core that it may use.
    cores: Vec<u8>,
}

impl Placement {
    pub(crate) fn current(domain: Option<&str>) -> Self {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        let boot = fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap_or_default();
        let digits = boot.chars().filter_map(|digit| digit.to_digit(16));
        Self {
            machine: digits.fold(0, |id: u64, digit| id.rotate_left(4) ^ u64::from(digit)),
            container: ["/proc/self/ns/mnt", "/proc/self/ns/net"]
                .map(|path| fs::metadata(path).map_or(0, |namespace| namespace.ino())),
            shm_folder: fs::metadata(door::FOLDER).ok().map(|folder| (folder.dev(), folder.ino())),
            domain: domain.map(Into::into),
            cores: bitmap((0..CpuSet::MAX_CPU).filter(|&core| allowed.is_set(core))),
        }
    }

    /// The same for ranks that may reach each other's abstract sockets.
    pub(crate) fn network(&self) -> (u64, u64) {
        (self.machine, self.container[1])
    }

    /// The same for ranks that may see the same files in `/dev/shm`.
    pub(crate) fn shm_folder(&self) -> Option<(u64, (u64, u64))> {
        Some((self.machine, self.shm_folder?))
    }

    /// Whether both are in one container of one machine.
    pub(crate) fn is_beside(&self, other: &Self) -> bool {
        (self.machine, self.container) == (other.machine, other.container)
    }

    /// `placements` are those of all ranks, and `quota` is our cgroup's, in cores.
    pub(crate) fn pace<'a>(
        &self,
        placements: impl Iterator<Item = &'a Self>,
        quota: Option<f64>,
    ) -> Pace {
        let here: Vec<_> =
            placements.filter(|placement| placement.machine == self.machine).collect();
        let in_container = here.iter().filter(|placement| placement.is_beside(self)).count();
        let rivals = here.iter().filter(|placement| {
            placement.cores.iter().zip(&self.cores).any(|(theirs, ours)| theirs & ours != 0)
        });
        let mut cores = [0u8; CpuSet::MAX_CPU / 8];
        for placement in rivals.clone() {
            cores.iter_mut().zip(&placement.cores).for_each(|(all, theirs)| *all |= theirs);
        }
        if quota.is_some_and(|quota| quota < in_container as f64) {
            Pace::Rationed
        } else if rivals.count() > cores.iter().map(|byte| byte.count_ones() as usize).sum() {
            Pace::Crowded
        } else {
            Pace::Alone
        }
    }
}

fn bitmap(cores: impl Iterator<Item = usize>) -> Vec<u8> {
    let mut bytes = Vec::new();
    for core in cores {
        bytes.resize(bytes.len().max(core / 8 + 1), 0);
        bytes[core / 8] |= 1 << (core % 8);
    }
    bytes
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(placements: &[(&str, &[u16])], quota: Option<f64>) -> Pace {
        let placement = |&(machine, cores): &(&str, &[u16])| Placement {
            machine: machine.as_bytes()[0].into(),
            container: [1, 1],
            shm_folder: None,
            domain: None,
            cores: bitmap(cores.iter().map(|&core| core.into())),
        };
        let placements: Vec<_> = placements.iter().map(placement).collect();
        placements[0].pace(placements.iter(), quota)
    }

    #[test]
    fn a_rank_spins_only_if_no_other_needs_its_core_or_its_quota() {
        assert_eq!(pace(&[("a", &[0]), ("a", &[1]), ("b", &[0])], None), Pace::Alone);
        assert_eq!(pace(&[("a", &[0, 1]), ("a", &[0, 1])], Some(2.0)), Pace::Alone);
        assert_eq!(pace(&[("a", &[0]), ("a", &[0])], None), Pace::Crowded);
        assert_eq!(pace(&[("a", &[0, 1][..]); 3], None), Pace::Crowded);
        assert_eq!(pace(&[("a", &[0]), ("a", &[1]), ("a", &[2])], Some(2.5)), Pace::Rationed);
    }
}
