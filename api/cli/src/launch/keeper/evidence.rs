//! What the kernel can tell about a death, beyond its status.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};

use rustix::process::Pid;

const PF_EXITING: u64 = 0x4;
const PF_SIGNALED: u64 = 0x400;

/// What suggests that a rank, which cannot be reaped yet, is past saving. Greater is surer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Omen {
    /// A process of its group was killed, and is not reaped. A wrapper script would be about to end,
    /// but a program may leave such a child for as long as it runs.
    ChildDead,
    /// One is being killed, and a wrapper script cannot end before its program has.
    ChildDying,
    /// It is ending itself. A large process takes long to give back its memory.
    Dying,
}

/// Looks once at every process. The result takes a rank, which leads its process group.
pub(super) fn find_omens() -> impl Fn(Pid) -> Option<Omen> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let stats = entries.filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok());
    let mut groups = HashMap::new();
    for (group, omen) in stats.filter_map(|stat| omen_for_group(&stat)) {
        let surest = groups.entry(group).or_insert(omen);
        *surest = omen.max(*surest);
    }
    move |pid| {
        let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
        match shows(&stat, PF_EXITING | PF_SIGNALED) {
            Some(true) => Some(Omen::Dying),
            _ => groups.get(&(pid.as_raw_pid() as u64)).copied(),
        }
    }
}

fn omen_for_group(stat: &str) -> Option<(u64, Omen)> {
    if !shows(stat, PF_SIGNALED)? {
        return None;
    }
    // The first thread is a zombie while another may still be giving back the memory.
    let is_dead = stat.rsplit_once(") ")?.1.starts_with('Z') && field(stat, 20)? <= 1;
    Some((field(stat, 5)?, if is_dead { Omen::ChildDead } else { Omen::ChildDying }))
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
    use std::os::unix::process::CommandExt;
    use std::process::{Child, Command};

    use rustix::process::{WaitId, WaitIdOptions, waitid};

    use super::*;

    fn stat(state: char, flags: u64, threads: u64, pending: u64) -> String {
        let unused = "0 ".repeat(10);
        format!("8 (a) b) {state} 1 7 7 0 -1 {flags} {unused}{threads} {unused}{pending} 0 0")
    }

    #[test]
    fn exiting_or_a_pending_sigkill_is_dying() {
        let is_dying = |flags, pending| shows(&stat('R', flags, 1, pending), PF_EXITING);
        assert_eq!(is_dying(0x40_0000, 0x2), Some(false));
        assert_eq!(is_dying(0x40_0004, 0), Some(true));
        assert_eq!(is_dying(0x40_0000, 0x100), Some(true));
    }

    #[test]
    fn a_killed_child_is_dying_until_its_last_thread_has_gone() {
        let killed = PF_EXITING | PF_SIGNALED;
        assert_eq!(omen_for_group(&stat('Z', PF_EXITING, 1, 0)), None);
        assert_eq!(omen_for_group(&stat('R', killed, 1, 0)), Some((7, Omen::ChildDying)));
        assert_eq!(omen_for_group(&stat('Z', killed, 2, 0)), Some((7, Omen::ChildDying)));
        assert_eq!(omen_for_group(&stat('Z', killed, 1, 0)), Some((7, Omen::ChildDead)));
    }

    #[test]
    fn a_killed_process_is_an_omen_for_its_own_group_alone_until_it_is_reaped() {
        let start = |group| Command::new("sleep").arg("600").process_group(group).spawn().unwrap();
        let kill = |child: &mut Child| {
            child.kill().unwrap();
            let peek = WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
            waitid(WaitId::Pid(Pid::from_child(child)), peek).unwrap();
        };
        let mut ranks = [start(0), start(0)];
        let pids = ranks.each_ref().map(Pid::from_child);
        let mut program = start(pids[0].as_raw_pid());
        let omens = || pids.map(find_omens());

        let healthy = omens();
        kill(&mut program);
        let bereaved = omens();
        program.wait().unwrap();
        kill(&mut ranks[1]);
        let killed = omens();
        kill(&mut ranks[0]);
        ranks.iter_mut().for_each(|rank| _ = rank.wait().unwrap());
        assert_eq!(healthy, [None, None]);
        assert_eq!(bereaved, [Some(Omen::ChildDead), None]);
        assert_eq!(killed, [None, Some(Omen::Dying)]);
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
