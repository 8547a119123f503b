//! Finds and signals this process's own children, and never anybody else.
//!
//! A pid read from a process tree may have been reused by the time it is signalled. The pid of our
//! own child cannot be, until we reap it. So we signal only children, and reach deeper descendants
//! by adopting them as their parents die.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{self, Pid, Signal, WaitId, WaitIdOptions, WaitOptions, WaitStatus};

use super::outcome::Status;
use super::{Error, sys};

/// How long a killed process may take to go: enough to free hundreds of gigabytes. One that is
/// stuck in a driver, or belongs to another user, may never go.
const DEATH_WITHIN: Duration = Duration::from_secs(60);

/// Makes us, and not init, the parent of any descendant that loses its own.
pub(super) fn adopt_orphans() -> Result<(), Error> {
    process::set_child_subreaper(Some(process::getpid()))
        .map_err(Error::while_trying("adopt orphaned processes"))
}

/// Whether we have a child, alive or not yet reaped.
pub(super) fn any() -> bool {
    can_wait_for(WaitId::All)
}

/// Our children, alive or not yet reaped. Not every kernel has `/proc/*/task/*/children`.
pub(super) fn list() -> Vec<Pid> {
    if !any() {
        return Vec::new();
    }
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Pid::from_raw(entry.file_name().to_str()?.parse().ok()?))
        .filter(|&pid| can_wait_for(WaitId::Pid(pid)))
        .collect()
}

fn can_wait_for(id: WaitId<'_>) -> bool {
    let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    process::waitid(id, peek).is_ok()
}

/// Signals an unreaped child, once, together with the process group that it founded, if any.
pub(super) fn signal_with_group(child: Pid, signal: Signal) {
    let _ = process::kill_process_group(child, signal);
    if sys::group_of(child) != Some(child.as_raw_pid()) {
        let _ = process::kill_process(child, signal);
    }
}

/// Kills what is left of the process group of a child that has just been reaped. An orphan of ours
/// in it keeps its number from being reused.
pub(super) fn kill_orphans_of(leader: Pid) {
    if can_wait_for(WaitId::Pgid(Some(leader))) {
        let _ = process::kill_process_group(leader, Signal::KILL);
    }
}

/// Reaps one child that has ended, without blocking.
pub(super) fn reap() -> Option<(Pid, Status)> {
    process::wait(WaitOptions::NOHANG).ok()?.map(|(pid, status)| (pid, decode(status)))
}

/// Kills and reaps every descendant but the `spared` children and theirs, a generation at a time.
/// Returns those that would not die.
pub(super) fn kill_all(spared: &[Pid], mut reaped: impl FnMut(Pid, Status)) -> Vec<Pid> {
    let start = Instant::now();
    loop {
        let mut doomed = list();
        doomed.retain(|pid| !spared.contains(pid));
        if doomed.is_empty() || start.elapsed() > DEATH_WITHIN {
            return doomed;
        }
        doomed.iter().for_each(|&pid| signal_with_group(pid, Signal::KILL));
        thread::sleep(start.elapsed().clamp(Duration::from_millis(1), Duration::from_millis(50)));
        for pid in doomed {
            if let Ok(Some((_, status))) = process::waitpid(Some(pid), WaitOptions::NOHANG) {
                reaped(pid, decode(status));
            }
        }
    }
}

fn decode(status: WaitStatus) -> Status {
    ExitStatus::from_raw(status.as_raw()).into()
}
