//! Runs the launcher in a scratch directory. Ranks and tests meet through files there, so no test
//! depends on how long anything takes.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tempfile::TempDir;

pub(crate) const RINGFOLD: &str = env!("CARGO_BIN_EXE_ringfold");

/// Far above any wait that succeeds, and far below the `--grace 30m` that tests must not sit out.
const PATIENCE: Duration = Duration::from_secs(60);

const SHELL_PRELUDE: &str = r#"
await() { until [ -e "$1" ]; do sleep 0.02; done; }
ready() { echo $$ > "new.$RANK"; mv "new.$RANK" "ready.$RANK"; }
"#;

const PYTHON_PRELUDE: &str = r#"
import os, signal, sys, time
rank = int(os.environ["RANK"])
def wait_for(name):
    while not os.path.exists(name): time.sleep(0.02)
def ready():
    with open(f"new.{rank}", "w") as file: file.write(str(os.getpid()))
    os.rename(f"new.{rank}", f"ready.{rank}")
"#;

pub(crate) fn shell(options: &str, script: &str) -> Launcher {
    run(options, &["sh", "-c", &format!("{SHELL_PRELUDE}{script}")])
}

pub(crate) fn python(options: &str, script: &str) -> Launcher {
    run(options, &["python3", "-c", &format!("{PYTHON_PRELUDE}{script}")])
}

pub(crate) fn run(options: &str, program: &[&str]) -> Launcher {
    let head = [RINGFOLD, "run"].into_iter().chain(options.split_whitespace()).chain(["--"]);
    Launcher(head.chain(program.iter().copied()).map(str::to_owned).collect())
}

pub(crate) fn coordinator(address: &str) -> Launcher {
    ringfold(&format!("coordinator {address}"))
}

pub(crate) fn ringfold(words: &str) -> Launcher {
    Launcher([RINGFOLD].into_iter().chain(words.split_whitespace()).map(str::to_owned).collect())
}

/// A command line.
pub(crate) struct Launcher(pub(crate) Vec<String>);

impl Launcher {
    /// Has a shell run `setup` and then become the launcher.
    pub(crate) fn after(self, setup: &str) -> Self {
        self.under(&["sh", "-c", &format!("{setup}\nexec \"$@\""), "sh"])
    }

    pub(crate) fn under(self, wrapper: &[&str]) -> Self {
        Self(wrapper.iter().map(|&word| word.to_owned()).chain(self.0).collect())
    }

    pub(crate) fn start(self) -> Running {
        self.start_with(|command| command)
    }

    pub(crate) fn start_with(self, adjust: impl FnOnce(&mut Command) -> &mut Command) -> Running {
        let directory = TempDir::new().unwrap();
        let file = |name| File::create(directory.path().join(name)).unwrap();
        let mut command = Command::new(&self.0[0]);
        command.args(&self.0[1..]).current_dir(&directory).process_group(0);
        command.stdin(Stdio::null()).stdout(file("stdout")).stderr(file("stderr"));
        for name in ["MASTER_ADDR", "MASTER_PORT", "OMP_NUM_THREADS", "PYTHONUNBUFFERED"] {
            command.env_remove(name);
        }
        command.env("SCRATCH", directory.path());
        heed_signals(&mut command);
        Running { child: adjust(&mut command).spawn().unwrap(), directory }
    }
}

/// Under `nohup`, or in a script's background, the tests ignore these, and so would the launcher.
#[allow(unsafe_code)]
fn heed_signals(command: &mut Command) {
    let reset = || {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT] {
            // SAFETY: this installs no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: `signal` may be called after a fork.
    unsafe { command.pre_exec(reset) };
}

pub(crate) struct Running {
    pub(crate) child: Child,
    directory: TempDir,
}

impl Running {
    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }

    pub(crate) fn bytes(&self, name: &str) -> Vec<u8> {
        fs::read(self.directory.path().join(name)).unwrap_or_default()
    }

    pub(crate) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&self.bytes(name)).into_owned()
    }

    pub(crate) fn sorted_lines(&self, name: &str) -> Vec<String> {
        let mut lines: Vec<_> = self.read(name).lines().map(str::to_owned).collect();
        lines.sort();
        lines
    }

    pub(crate) fn touch(&self, name: &str) {
        File::create(self.directory.path().join(name)).unwrap();
    }

    /// Waits for each rank to call `ready`, and returns their pids.
    pub(crate) fn await_ready(&self, ranks: usize) -> Vec<Pid> {
        (0..ranks).map(|rank| self.await_rank(rank)).collect()
    }

    pub(crate) fn await_rank(&self, rank: usize) -> Pid {
        let pid = || Pid::from_raw(self.read(&format!("ready.{rank}")).trim().parse().ok()?);
        eventually("a rank to be ready", pid)
    }

    pub(crate) fn await_stderr(&self, text: &str) {
        eventually(text, || self.read("stderr").contains(text).then_some(()));
    }

    pub(crate) fn await_no_processes(&self) {
        eventually("the job's processes to go", || self.processes().is_empty().then_some(()));
    }

    pub(crate) fn await_stdout(&self, text: &str, times: usize) {
        eventually(text, || (self.read("stdout").matches(text).count() >= times).then_some(()));
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub(crate) fn signal_group(&self, signal: Signal) {
        kill_process_group(Pid::from_child(&self.child), signal).unwrap();
    }

    #[track_caller]
    pub(crate) fn expect_exit(&mut self, code: i32) -> &Self {
        let status = eventually("the launcher to exit", || self.child.try_wait().unwrap());
        assert_eq!(status.code(), Some(code), "{status}; stderr:\n{}", self.read("stderr"));
        self
    }

    #[track_caller]
    pub(crate) fn expect_stderr(&self, text: &str) -> &Self {
        let stderr = self.read("stderr");
        assert!(stderr.contains(text), "no {text:?} in:\n{stderr}");
        self
    }

    /// The `/proc` directories of this job's live processes, known by a variable that all inherit
    /// or, beyond ssh, by their working directory.
    pub(crate) fn processes(&self) -> Vec<PathBuf> {
        let mark = format!("SCRATCH={}\0", self.directory.path().display());
        let all = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.path());
        let environment = |path: &Path| fs::read(path.join("environ"));
        let over_ssh = std::env::var_os("TEST_SSH").is_some();
        all.filter(|it| {
            environment(it).is_ok_and(|it| String::from_utf8_lossy(&it).contains(&mark))
                || (over_ssh && fs::read_link(it.join("cwd")).is_ok_and(|it| it == self.path()))
        })
        .collect()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the standard error of pid {}:\n{}", self.child.id(), self.read("stderr"));
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// A line of `/proc/PID/status`, such as `State` or `PPid`.
pub(crate) fn status_field(pid: Pid, name: &str) -> Option<String> {
    let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    status.lines().find_map(|line| Some(line.strip_prefix(name)?.strip_prefix(":\t")?.to_owned()))
}

pub(crate) fn await_state(pid: Pid, state: &str) {
    eventually(state, || status_field(pid, "State").filter(|it| it.contains(state)));
}

/// Until it has been reaped.
pub(crate) fn await_gone(pid: Pid) {
    eventually("a process to go", || rustix::process::test_kill_process(pid).err());
}

pub(crate) fn parent(pid: Pid) -> Pid {
    Pid::from_raw(status_field(pid, "PPid").unwrap().parse().unwrap()).unwrap()
}

#[track_caller]
pub(crate) fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}");
        thread::sleep(Duration::from_millis(10));
    }
}
