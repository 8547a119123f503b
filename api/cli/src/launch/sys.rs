//! The launcher's `unsafe`: signal handlers, process groups, and the code that runs between `fork` and `exec`.

use std::io::{self, Read};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command};
use std::sync::OnceLock;
use std::{fs::File, mem, ptr};

use libc::c_int;
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::pipe::{PipeFlags, pipe_with};
use rustix::process::{self, Pid, Resource, Rlimit, Signal};
use rustix::thread::{CpuSet, sched_setaffinity};

/// The two ends of the pipe that handlers write to. Never closed, since a handler may still be
/// running on another thread after it has been removed.
static CAUGHT: OnceLock<(File, OwnedFd)> = OnceLock::new();

/// The number of a process's group. One that was founded outside our PID namespace reads as 0, which
/// rustix's `getpgid` cannot represent.
pub(super) fn group_of(process: Pid) -> Option<c_int> {
    // SAFETY: it only takes and gives a number.
    Some(unsafe { libc::getpgid(process.as_raw_pid()) }).filter(|&group| group >= 0)
}

/// A signal that arrived.
pub(super) struct Caught {
    pub(super) signal: c_int,
    /// Who sent it; for SIGCHLD, who ended. `None` for the terminal.
    pub(super) sender: Option<Pid>,
}

/// Turns signals into a readable descriptor until it is dropped. Unlike `signalfd`, this asks
/// nothing of the masks of the process's other threads.
pub(super) struct Signals {
    pipe: &'static File,
    previous: Vec<(c_int, libc::sigaction)>,
}

impl Signals {
    pub(super) fn catch(signals: &[c_int]) -> io::Result<Self> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC | PipeFlags::NONBLOCK)?;
        let (pipe, _) = CAUGHT.get_or_init(|| (reader.into(), writer));
        let mut action = default_action();
        action.sa_sigaction = record as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART | libc::SA_NOCLDSTOP;
        let previous = signals.iter().map(|&it| (it, swap_action(it, Some(&action)))).collect();
        change_mask(libc::SIG_UNBLOCK, signals.iter().copied());
        Ok(Self { pipe, previous })
    }

    /// The oldest signal not yet taken. Never blocks.
    pub(super) fn take(&self) -> Option<Caught> {
        let mut record = [[0; 4]; 2];
        { self.pipe }.read_exact(record.as_flattened_mut()).ok()?;
        let [signal, sender] = record.map(c_int::from_ne_bytes);
        Some(Caught { signal, sender: Pid::from_raw(sender.max(0)) })
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.pipe.as_fd()
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        for (signal, action) in &self.previous {
            swap_action(*signal, Some(action));
        }
    }
}

extern "C" fn record(signal: c_int, info: *mut libc::siginfo_t, _context: *mut libc::c_void) {
    let Some((_, pipe)) = CAUGHT.get() else { return };
    // SAFETY: with SA_SIGINFO the kernel passes a valid, fully initialised `info`. `write` is
    // async-signal-safe and reads only `record`; the interrupted thread gets its errno back.
    unsafe {
        let record = [signal, (*info).si_pid()];
        let errno = *libc::__errno_location();
        libc::write(pipe.as_raw_fd(), record.as_ptr().cast(), size_of_val(&record));
        *libc::__errno_location() = errno;
    }
}

/// Sets a variable of our own environment. To be called only while this is the only thread.
pub(super) fn export(name: &str, value: &str) {
    // SAFETY: no other thread can be reading the environment.
    unsafe { std::env::set_var(name, value) };
}

pub(super) fn is_ignored(signal: c_int) -> bool {
    swap_action(signal, None).sa_sigaction == libc::SIG_IGN
}

/// Stops this process as an uncaught Ctrl-Z would, and returns when it is continued.
pub(super) fn suspend() {
    let previous = swap_action(libc::SIGTSTP, Some(&default_action()));
    // SAFETY: `raise` takes no pointer, and the default action runs none of our code.
    unsafe { libc::raise(libc::SIGTSTP) };
    swap_action(libc::SIGTSTP, Some(&previous));
}

/// Starts `command` in a new session, with every signal blocked and `channel` left open.
pub(super) fn spawn_keeper(mut command: Command, channel: OwnedFd) -> io::Result<Child> {
    let prepare = move || {
        change_mask(libc::SIG_BLOCK, 1..=libc::SIGRTMAX());
        process::setsid()?;
        Ok(fcntl_setfd(&channel, FdFlags::empty())?)
    };
    // SAFETY: `prepare` only makes system calls: it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// The keeper's half of [`spawn_keeper`]. To be called once, before anything is opened.
pub(super) fn inherit_channel(fd: RawFd) -> io::Result<OwnedFd> {
    // SAFETY: `fcntl` takes no pointer here, and its success shows that `fd` is open. It is no
    // standard stream and this process has opened nothing yet, so it has no other owner.
    unsafe {
        if fd <= libc::STDERR_FILENO || libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC) != 0 {
            return Err(io::Error::from_raw_os_error(libc::EBADF));
        }
        Ok(OwnedFd::from_raw_fd(fd))
    }
}

/// Starts `command` as [`spawn_rank`] does, but in a new session: it has no terminal to prompt on
/// or to get signals from.
pub(super) fn spawn_detached(mut command: Command, descriptors: Rlimit) -> io::Result<Child> {
    // SAFETY: `setsid` is a bare system call.
    unsafe { command.pre_exec(|| Ok(process::setsid().map(drop)?)) };
    spawn_rank(command, None, descriptors)
}

/// Makes this thread's reads of a terminal fail while we are in the background, and not stop us.
pub(super) fn block_sigttin() {
    change_mask(libc::SIG_BLOCK, [libc::SIGTTIN]);
}

/// Starts `command` with none of our signal state, to be killed when the calling thread ends.
pub(super) fn spawn_rank(
    mut command: Command,
    cpus: Option<CpuSet>,
    descriptors: Rlimit,
) -> io::Result<Child> {
    let parent = process::getpid();
    let prepare = move || {
        process::set_parent_process_death_signal(Some(Signal::KILL))?;
        if process::getppid() != Some(parent) {
            return Err(io::Error::from_raw_os_error(libc::ESRCH));
        }
        if let Some(cpus) = &cpus {
            // Binding is only for speed, so a sandbox that forbids it does not fail the job.
            let _ = sched_setaffinity(None, cpus);
        }
        process::setrlimit(Resource::Nofile, descriptors)?;
        for signal in 1..=libc::SIGRTMAX() {
            swap_action(signal, Some(&default_action()));
        }
        change_mask(libc::SIG_SETMASK, []);
        Ok(())
    };
    // SAFETY: `prepare` only makes system calls: it neither allocates nor locks.
    unsafe { command.pre_exec(prepare) }.spawn()
}

fn default_action() -> libc::sigaction {
    // SAFETY: all zeroes is a valid `sigaction`: SIG_DFL, no flags, an empty mask.
    unsafe { mem::zeroed() }
}

/// Returns the action that was in force. Signals that cannot be caught are left as they are.
fn swap_action(signal: c_int, action: Option<&libc::sigaction>) -> libc::sigaction {
    let mut previous = default_action();
    // SAFETY: both pointers are valid for the call, or null where allowed. This module installs
    // only the default action, `record`, or an action that was in force before.
    unsafe { libc::sigaction(signal, action.map_or(ptr::null(), ptr::from_ref), &mut previous) };
    previous
}

fn change_mask(how: c_int, signals: impl IntoIterator<Item = c_int>) {
    // SAFETY: all zeroes is the empty set, which outlives the calls that borrow it.
    unsafe {
        let mut set = mem::zeroed();
        for signal in signals {
            libc::sigaddset(&mut set, signal);
        }
        libc::pthread_sigmask(how, &set, ptr::null_mut());
    }
}
