//! Runs a closure in several processes.
//!
//! Each rank is this test binary, started again on the same test. It passes over the test's earlier
//! jobs, runs its own and exits. So a test keeps its side effects inside the closures.

use std::cell::Cell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use ringfold_engine::settings::Coordinator;
use ringfold_engine::store::{Secret, Server};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::Rank;

/// Only a hang takes this long.
const HANG: Duration = Duration::from_secs(150);

thread_local! {
    static JOBS_SO_FAR: Cell<usize> = const { Cell::new(0) };
}

/// Some ranks, and their settings. They have no launcher: rank 0 runs the store.
#[derive(Clone, Debug)]
pub struct Job {
    size: usize,
    /// For one rank, or for all.
    env: Vec<(Option<usize>, String, String)>,
    /// For each rank and then each newcomer, the command that its own is appended to.
    wrappers: Vec<Vec<String>>,
    victims: Vec<(usize, Signal)>,
    has_coordinator: bool,
}

/// The processes of a job. Those still running when it is dropped are killed.
pub struct Running {
    children: Vec<Child>,
    folder: TempDir,
    coordinator: Option<Server>,
}

/// Makes a job of `size` for each transport in turn.
pub fn on_each_transport(size: usize) -> [Job; 2] {
    ["shm", "tcp"].map(|transport| Job::new(size).set("TRANSPORT", transport))
}

/// The same, and then one whose ranks are dealt out to two hosts.
pub fn on_each_layout(size: usize) -> [Job; 3] {
    let [shm, tcp] = on_each_transport(size);
    [shm, tcp, Job::on_hosts(&(0..size).map(|rank| rank % 2).collect::<Vec<_>>())]
}

impl Job {
    /// One rank for each of these hosts. Ranks of different hosts share no memory.
    pub fn on_hosts(hosts: &[usize]) -> Self {
        let ranks = hosts.iter().enumerate();
        ranks.fold(Self::new(hosts.len()), |job, (rank, host)| job.set_on(rank, "SHM_DOMAIN", host))
    }

    /// With default settings.
    pub fn new(size: usize) -> Self {
        let (env, victims, has_coordinator) = Default::default();
        Self { size, env, wrappers: vec![Vec::new(); size], victims, has_coordinator }
    }

    /// Sets `RINGFOLD_<name>` for every rank.
    pub fn set(mut self, name: &str, value: impl ToString) -> Self {
        self.env.push((None, format!("RINGFOLD_{name}"), value.to_string()));
        self
    }

    /// Sets `RINGFOLD_<name>` for one rank.
    pub fn set_on(mut self, rank: usize, name: &str, value: impl ToString) -> Self {
        self.env.push((Some(rank), format!("RINGFOLD_{name}"), value.to_string()));
        self
    }

    /// Sets any other variable, for one rank or for all.
    pub fn env(mut self, rank: Option<usize>, name: &str, value: impl ToString) -> Self {
        self.env.push((rank, name.into(), value.to_string()));
        self
    }

    /// Starts a rank through a command that ends by executing its arguments, such as `unshare`.
    pub fn under(mut self, rank: usize, command: &[&str]) -> Self {
        self.wrappers[rank].extend(command.iter().map(|&word| word.into()));
        self
    }

    /// This rank is to die of SIGKILL.
    pub fn victim(self, rank: usize) -> Self {
        self.doomed(rank, Signal::KILL)
    }

    /// This rank is to die of that signal.
    pub fn doomed(mut self, rank: usize, signal: Signal) -> Self {
        self.victims.push((rank, signal));
        self
    }

    /// Adds processes whose `init` joins the running group. They are numbered after the ranks.
    pub fn newcomers(mut self, count: usize) -> Self {
        self.wrappers.resize(self.size + count, Vec::new());
        self
    }

    /// The test's own process runs the store, as a launcher would.
    pub fn coordinated(self) -> Self {
        Self { has_coordinator: true, ..self }
    }

    /// Fails unless `body` returns in every rank.
    pub fn run(&self, body: impl FnOnce(Rank)) {
        self.run_with(body, |_| {});
    }

    /// The same, while `supervise` runs in the test's own process.
    pub fn run_with(&self, body: impl FnOnce(Rank), supervise: impl FnOnce(&mut Running)) {
        let number = JOBS_SO_FAR.replace(JOBS_SO_FAR.get() + 1).to_string();
        if let Ok(wanted) = std::env::var("TEST_JOB") {
            if wanted == number {
                body(Rank::current());
                std::process::exit(0);
            }
            return;
        }
        let folder = TempDir::new().unwrap();
        let coordinator = self.has_coordinator.then(|| {
            let name = job_name(folder.path());
            Server::host(&Coordinator::Unix(name.clone()), Secret::new(name)).unwrap()
        });
        let mut running = Running { children: Vec::new(), folder, coordinator };
        for rank in 0..self.wrappers.len() {
            running.children.push(self.start(rank, &number, running.folder.path()));
        }
        supervise(&mut running);
        for rank in 0..self.wrappers.len() {
            let status = running.wait_for_exit(rank);
            let as_expected = match self.victims.iter().find(|victim| victim.0 == rank) {
                Some((_, signal)) => status.signal() == Some(signal.as_raw()),
                None => status.success(),
            };
            assert!(as_expected, "rank {rank} of {self:?}: {status}");
            assert!(
                running.folder.path().join(format!("pid-{rank}")).exists(),
                "rank {rank} never ran its job"
            );
        }
    }

    fn start(&self, rank: usize, number: &str, folder: &Path) -> Child {
        let mut command = this_test(&self.wrappers[rank]);
        let inherited = std::env::vars().map(|(name, _)| name);
        inherited
            .filter(|name| name.starts_with("RINGFOLD_") && name != "RINGFOLD_LOG")
            .for_each(|name| _ = command.env_remove(name));
        let name = job_name(folder);
        match rank < self.size {
            true => command
                .env("RINGFOLD_RANK", rank.to_string())
                .env("RINGFOLD_SIZE", self.size.to_string()),
            false => command.env("RINGFOLD_JOIN", "1"),
        };
        command
            .envs([
                ("TEST_JOB", number),
                ("TEST_RANK", &rank.to_string()),
                ("TEST_FOLDER", folder.to_str().unwrap()),
            ])
            .envs([("RINGFOLD_COORDINATOR", format!("unix:{name}")), ("RINGFOLD_SECRET", name)])
            .env("RINGFOLD_TIMEOUT", "1m")
            .envs(
                self.env
                    .iter()
                    .filter(|(only, ..)| only.is_none_or(|only| only == rank))
                    .map(|(_, name, value)| (name, value)),
            );
        let log = File::create(folder.join(format!("log-{rank}"))).unwrap();
        command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn().unwrap()
    }
}

fn job_name(folder: &Path) -> String {
    format!("test-{}{}", std::process::id(), folder.file_name().unwrap().display())
}

impl Running {
    /// Ends the store of a [`Job::coordinated`].
    pub fn stop_coordinator(&mut self) {
        drop(self.coordinator.take().unwrap());
    }

    /// Sends a signal to a rank.
    pub fn signal(&self, rank: usize, signal: Signal) {
        kill_process(Pid::from_child(&self.children[rank]), signal).unwrap();
    }

    /// Waits for a rank to [`Rank::post`] this note, and returns its text.
    pub fn wait_for(&mut self, note: &str) -> String {
        wait_until(|| {
            let failed = self
                .children
                .iter_mut()
                .filter_map(|child| child.try_wait().unwrap())
                .find(|status| status.code() > Some(0));
            assert_eq!(failed, None, "a rank failed before {note:?} was posted");
            fs::read_to_string(self.folder.path().join(note)).ok()
        })
    }

    /// Waits for something other than a note.
    pub fn wait_until<T>(&self, probe: impl FnMut() -> Option<T>) -> T {
        wait_until(probe)
    }

    /// Waits for a rank to end.
    pub fn wait_for_exit(&mut self, rank: usize) -> ExitStatus {
        wait_until(|| self.children[rank].try_wait().unwrap())
    }

    /// Waits for a rank to stop, and lets it go on.
    pub fn resume(&self, rank: usize) {
        let status = format!("/proc/{}/status", self.children[rank].id());
        wait_until(|| fs::read_to_string(&status).unwrap().contains("T (stopped)").then_some(()));
        self.signal(rank, Signal::CONT);
    }

    /// Posts a note for [`Rank::wait_for`].
    pub fn post(&self, note: &str) {
        post(self.folder.path(), note, "");
    }

    /// What a rank has written to standard error.
    pub fn log(&self, rank: usize) -> String {
        String::from_utf8_lossy(&fs::read(self.folder.path().join(format!("log-{rank}"))).unwrap())
            .into_owned()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        for rank in 0..self.children.len() {
            let _ = self.children[rank].kill();
            let _ = self.children[rank].wait();
            if std::thread::panicking() {
                self.log(rank).lines().for_each(|line| eprintln!("[{rank}] {line}"));
            }
        }
    }
}

/// The command that runs the current test again.
pub(crate) fn this_test(wrapper: &[impl AsRef<OsStr>]) -> Command {
    let binary = std::env::current_exe().unwrap();
    let mut words = wrapper.iter().map(AsRef::as_ref).chain([binary.as_os_str()]);
    let mut command = Command::new(words.next().unwrap());
    command.args(words).arg(std::thread::current().name().unwrap());
    command.args(["--exact", "--include-ignored", "--nocapture"]);
    command
}

pub(crate) fn post(folder: &Path, note: &str, text: &str) {
    let draft = folder.join(format!("draft-{}", std::process::id()));
    fs::write(&draft, text).unwrap();
    fs::rename(draft, folder.join(note)).unwrap();
}

pub(crate) fn wait_until<T>(mut probe: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + HANG;
    loop {
        if let Some(found) = probe() {
            return found;
        }
        assert!(Instant::now() < deadline, "still waiting after {HANG:?}");
        std::thread::sleep(Duration::from_millis(5));
    }
}
