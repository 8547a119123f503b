//! Whether a rank has a core to itself.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use rustix::thread::{CpuSet, sched_getaffinity};
use serde::{Deserialize, Serialize};

use super::door;
use crate::execute::Pace;

/// Where a rank runs.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Seat {
    /// The same for all that run on one kernel. This is a hint, and never proof, of locality.
    machine: u64,
    /// Its mount and network namespaces, which tell containers apart.
    container: [u64; 2],
    /// The device and inode of its `/dev/shm`.
    shm_folder: Option<(u64, u64)>,
    /// Ranks share memory only if this is the same.
    pub(super) domain: Option<String>,
    /// A bit for each core that it may use.
    cores: Vec<u8>,
}

impl Seat {
    pub(super) fn current(domain: Option<&str>) -> Self {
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
    pub(super) fn network(&self) -> (u64, u64) {
        (self.machine, self.container[1])
    }

    /// The same for ranks that may see the same files in `/dev/shm`.
    pub(super) fn shm_folder(&self) -> Option<(u64, (u64, u64))> {
        Some((self.machine, self.shm_folder?))
    }

    /// Whether both are in one container of one machine.
    pub(super) fn is_beside(&self, other: &Self) -> bool {
        (self.machine, self.container) == (other.machine, other.container)
    }

    /// `seats` are those of all ranks, and `quota` is our cgroup's, in cores.
    pub(super) fn pace<'a>(
        &self,
        seats: impl Iterator<Item = &'a Self>,
        quota: Option<f64>,
    ) -> Pace {
        let here: Vec<_> = seats.filter(|seat| seat.machine == self.machine).collect();
        let in_container = here.iter().filter(|seat| seat.is_beside(self)).count();
        let rivals = here.iter().filter(|seat| {
            seat.cores.iter().zip(&self.cores).any(|(theirs, ours)| theirs & ours != 0)
        });
        let mut cores = [0u8; CpuSet::MAX_CPU / 8];
        for seat in rivals.clone() {
            cores.iter_mut().zip(&seat.cores).for_each(|(all, theirs)| *all |= theirs);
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

/// The tightest CPU quota on this process's cgroup and its ancestors, in cores.
pub fn quota() -> Option<f64> {
    quota_under(Path::new("/sys/fs/cgroup"), &fs::read_to_string("/proc/self/cgroup").ok()?)
}

fn quota_under(root: &Path, memberships: &str) -> Option<f64> {
    let read = |folder: &Path, name| fs::read_to_string(folder.join(name)).ok();
    let limit = |folder: &Path| {
        let version_1 =
            || Some(read(folder, "cpu.cfs_quota_us")? + &read(folder, "cpu.cfs_period_us")?);
        let text = read(folder, "cpu.max").or_else(version_1)?;
        let mut numbers =
            text.split_whitespace().map(|word| word.parse::<u32>().ok().map(f64::from));
        Some(numbers.next()?? / numbers.next()??)
    };
    let folders = memberships.lines().filter_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(":/")?;
        let limits_cpu = controllers.is_empty() || controllers.split(',').any(|name| name == "cpu");
        limits_cpu.then(|| root.join(controllers).join(path))
    });
    let limits = |folder: std::path::PathBuf| {
        folder.ancestors().take_while(|up| up.starts_with(root)).filter_map(limit).reduce(f64::min)
    };
    folders.filter_map(limits).reduce(f64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pace(seats: &[(&str, &[u16])], quota: Option<f64>) -> Pace {
        let seat = |&(machine, cores): &(&str, &[u16])| Seat {
            machine: machine.as_bytes()[0].into(),
            container: [1, 1],
            shm_folder: None,
            domain: None,
            cores: bitmap(cores.iter().map(|&core| core.into())),
        };
        let seats: Vec<_> = seats.iter().map(seat).collect();
        seats[0].pace(seats.iter(), quota)
    }

    #[test]
    fn a_rank_spins_only_if_no_other_needs_its_core_or_its_quota() {
        assert_eq!(pace(&[("a", &[0]), ("a", &[1]), ("b", &[0])], None), Pace::Alone);
        assert_eq!(pace(&[("a", &[0, 1]), ("a", &[0, 1])], Some(2.0)), Pace::Alone);
        assert_eq!(pace(&[("a", &[0]), ("a", &[0])], None), Pace::Crowded);
        assert_eq!(pace(&[("a", &[0, 1][..]); 3], None), Pace::Crowded);
        assert_eq!(pace(&[("a", &[0]), ("a", &[1]), ("a", &[2])], Some(2.5)), Pace::Rationed);
    }

    #[test]
    fn the_tightest_quota_is_found_in_either_kind_of_cgroup() {
        let root = tempfile::tempdir().unwrap();
        let write = |path: &str, text: &str| {
            fs::create_dir_all(root.path().join(path).parent().unwrap()).unwrap();
            fs::write(root.path().join(path), text).unwrap();
        };
        write("pod/cpu.max", "150000 100000\n");
        write("pod/job/cpu.max", "max 100000\n");
        write("cpu,cpuacct/cpu.cfs_quota_us", "50000\n");
        write("cpu,cpuacct/cpu.cfs_period_us", "100000\n");
        assert_eq!(quota_under(root.path(), "0::/pod/job\n"), Some(1.5));
        assert_eq!(quota_under(root.path(), "4:memory:/\n3:cpu,cpuacct:/docker/1\n"), Some(0.5));
        assert_eq!(quota_under(root.path(), "0::/\n"), None);
    }
}
