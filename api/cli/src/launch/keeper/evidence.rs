//! What the kernel can tell about a death, beyond its status.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

const PF_EXITING: u64 = 0x4;
const PF_SIGNALED: u64 = 0x400;

/// Finds the ranks that are past saving. A large process takes long to give back its memory, and
/// cannot be reaped until it has. Nor can a wrapper script end before its program has.
pub(super) fn find_dying() -> impl Fn(Pid) -> bool {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let stats = entries.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok());
    let bereaved: HashSet<_> = stats
        .filter(|stat| shows(stat, PF_SIGNALED) == Some(true))
        .filter_map(|stat| field(&stat, 5))
        .collect();
    move |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        shows(&stat, PF_EXITING | PF_SIGNALED) == Some(true)
            || bereaved.contains(&(pid.as_raw_pid() as u64))
    }
}

/// Whether it has one of these flags, or a SIGKILL pending.
fn shows(stat: &str, flags: u64) -> Option<bool> {
    Some(field(stat, 9)? & flags != 0 || field(stat, 31)? & (1 << (libc::SIGKILL - 1)) != 0)
}

/// Numbered as in proc_pid_stat(5). Field 2, the name, may itself hold spaces and brackets.
fn field(stat: &str, number: usize) -> Option<u64> {
    stat.rsplit_once(')')?.1.split_whitespace().nth(number - 3)?.parse().ok()
}

/// The kernel's count of out-of-memory kills: our cgroup's if we can read it, or else the host's.
pub(super) struct OomKills(Option<(PathBuf, u64)>);

impl OomKills {
    pub(super) fn from_now() -> Self {
        Self::first_of(counters(&fs::read_to_string("/proc/self/cgroup").unwrap_or_default()))
    }

    fn first_of(files: Vec<PathBuf>) -> Self {
        Self(files.into_iter().find_map(|file| count(&file).map(|count| (file, count))))
    }

    pub(super) fn any(&self) -> bool {
        self.0.as_ref().is_some_and(|(file, before)| count(file) > Some(*before))
    }
}

fn counters(cgroups: &str) -> Vec<PathBuf> {
    let of_cgroup = |line: &str| match line.split_once(':')?.1.split_once(':')? {
        ("", path) => Some(format!("/sys/fs/cgroup{path}/memory.events")),
        ("memory", path) => Some(format!("/sys/fs/cgroup/memory{path}/memory.oom_control")),
        _ => None,
    };
    let files = cgroups.lines().filter_map(of_cgroup).chain(["/proc/vmstat".to_owned()]);
    files.map(PathBuf::from).collect()
}

fn count(file: &Path) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exiting_or_a_pending_sigkill_is_dying() {
        let stat = |flags: u64, pending: u64| {
            format!("7 (a) b) R 1 7 7 0 -1 {flags} {}{pending} 0 0", "0 ".repeat(21))
        };
        let shows_dying = |stat: &str| shows(stat, PF_EXITING | PF_SIGNALED);
        assert_eq!(field(&stat(0, 0), 5), Some(7));
        assert_eq!(shows_dying(&stat(0x40_0000, 0x2)), Some(false));
        assert_eq!(shows_dying(&stat(0x40_0004, 0)), Some(true));
        assert_eq!(shows_dying(&stat(0x40_0000, 0x100)), Some(true));
    }

    #[test]
    fn the_cgroup_is_asked_before_the_host() {
        let expected = [
            "/sys/fs/cgroup/memory/old/memory.oom_control",
            "/sys/fs/cgroup/new/memory.events",
            "/proc/vmstat",
        ];
        assert_eq!(counters("4:memory:/old\n3:cpu:/\n0::/new\n"), expected.map(PathBuf::from));
    }

    #[test]
    fn only_kills_since_the_start_count() {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("memory.events");
        fs::write(&file, "oom_kill_disable 0\noom_kill 2\n").unwrap();
        let kills = OomKills::first_of(vec![directory.path().join("absent"), file.clone()]);
        assert!(!kills.any());
        fs::write(&file, "oom_kill_disable 0\noom_kill 3\n").unwrap();
        assert!(kills.any());
    }
}
