//! What the kernel can tell about a death, beyond its status.

use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

/// Whether an unreaped process is past saving. A large one takes long to give back its memory,
/// and cannot be reaped until it has.
pub(super) fn is_dying(pid: Pid) -> bool {
    fs::read_to_string(format!("/proc/{pid}/stat")).is_ok_and(|it| shows_dying(&it) == Some(true))
}

fn shows_dying(stat: &str) -> Option<bool> {
    const PF_EXITING: u64 = 0x4;
    const PF_SIGNALED: u64 = 0x400;
    // Numbered as in proc_pid_stat(5). Field 2, the name, may itself hold spaces and brackets.
    let (_, rest) = stat.rsplit_once(')')?;
    let field = |number: usize| rest.split_whitespace().nth(number - 3)?.parse::<u64>().ok();
    let (flags, pending) = (field(9)?, field(31)?);
    Some(flags & (PF_EXITING | PF_SIGNALED) != 0 || pending & (1 << (libc::SIGKILL - 1)) != 0)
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
