//! A real etcd cluster that belongs to one test.

use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};

use ringfold_tests::stdout_of;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::session::{Site, eventually, is_rank};

pub(crate) struct Cluster {
    pub(crate) folder: TempDir,
    /// By member: the port for clients, which the one for peers follows.
    ports: Vec<u16>,
    members: Vec<Option<Child>>,
    uses_tls: bool,
}

/// An address that no other process of the tests uses, so that its ports are ours to hand out.
pub(crate) fn ip() -> String {
    let [_, high, middle, low] = std::process::id().to_be_bytes();
    format!("127.{}.{middle}.{low}", high + 1)
}

impl Cluster {
    pub(crate) fn start() -> Self {
        Self::start_in(TempDir::new().unwrap(), false)
    }

    /// With TLS, the folder holds `ca.pem`, and `etcd` and `admin` with `.pem` and `.key`.
    pub(crate) fn start_in(folder: TempDir, uses_tls: bool) -> Self {
        static NEXT_PORT: AtomicU16 = AtomicU16::new(21_000);
        let ports = (0..3).map(|_| NEXT_PORT.fetch_add(2, Relaxed)).collect();
        let mut cluster = Self { folder, ports, members: vec![None, None, None], uses_tls };
        if is_rank() {
            // It only passes through here, and may be killed before it could tidy up.
            fs::remove_dir_all(&cluster.folder).unwrap();
        } else {
            cluster.restart();
        }
        cluster
    }

    pub(crate) fn endpoint(&self, member: usize) -> String {
        format!("{}:{}", ip(), self.ports[member])
    }

    pub(crate) fn address(&self) -> String {
        let scheme = if self.uses_tls { "etcds" } else { "etcd" };
        format!("{scheme}://{}", [0, 1, 2].map(|member| self.endpoint(member)).join(","))
    }

    pub(crate) fn site(&self) -> Site {
        Site::new(&self.address())
    }

    /// Starts the members that are down, and waits until all serve.
    pub(crate) fn restart(&mut self) {
        for member in 0..3 {
            if self.members[member].is_none() {
                self.members[member] = Some(self.spawn(member));
            }
        }
        for member in 0..3 {
            let mut list = self.etcdctl(member, "--command-timeout 1s lease grant 2");
            eventually("etcd serves", || list.output().unwrap().status.success().then_some(()));
        }
    }

    pub(crate) fn leader(&self) -> usize {
        let leads = |&member: &usize| {
            let status = self.etcdctl(member, "endpoint status").output().unwrap().stdout;
            String::from_utf8_lossy(&status).split(", ").find(|it| ["true", "false"].contains(it))
                == Some("true")
        };
        eventually("a leader", || {
            (0..3).filter(|&member| self.members[member].is_some()).find(leads)
        })
    }

    pub(crate) fn kill(&mut self, member: usize) {
        if let Some(mut child) = self.members[member].take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub(crate) fn kill_leader(&mut self) {
        self.kill(self.leader());
    }

    pub(crate) fn kill_all(&mut self) {
        (0..3).for_each(|member| self.kill(member));
    }

    /// Its connections stay open, as those of a host that has lost power do.
    pub(crate) fn freeze(&self, member: usize) {
        kill_process(Pid::from_child(self.members[member].as_ref().unwrap()), Signal::STOP)
            .unwrap();
    }

    /// Runs etcdctl.
    pub(crate) fn control(&self, words: &str) -> String {
        stdout_of(&mut self.etcdctl(self.members.iter().position(Option::is_some).unwrap(), words))
    }

    fn url(&self, member: usize) -> String {
        format!("{}://{}", if self.uses_tls { "https" } else { "http" }, self.endpoint(member))
    }

    /// Nothing in our own environment is to steer it.
    fn command(&self, program: &str) -> Command {
        let mut command = Command::new("setpriv");
        command
            .args(["--pdeathsig", "KILL", program])
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        command
    }

    fn etcdctl(&self, member: usize, words: &str) -> Command {
        let mut command = self.command("etcdctl");
        command.args(["--endpoints", &self.url(member)]).args(words.split(' '));
        if self.uses_tls {
            command.args("--cacert ca.pem --cert admin.pem --key admin.key".split(' '));
        }
        command
    }

    fn spawn(&self, member: usize) -> Child {
        let peer = |member: usize| format!("http://{}:{}", ip(), self.ports[member] + 1);
        let all = [0, 1, 2].map(|member| format!("m{member}={}", peer(member))).join(",");
        let mut command = self.command("etcd");
        command.env("ETCD_UNSUPPORTED_ARCH", "arm64");
        command.args([
            "--name",
            &format!("m{member}"),
            "--initial-cluster",
            &all,
            "--unsafe-no-fsync",
        ]);
        command.args([
            "--listen-peer-urls",
            &peer(member),
            "--initial-advertise-peer-urls",
            &peer(member),
        ]);
        command.args([
            "--listen-client-urls",
            &self.url(member),
            "--advertise-client-urls",
            &self.url(member),
        ]);
        if self.uses_tls {
            let tls = "--cert-file etcd.pem --key-file etcd.key --trusted-ca-file ca.pem --client-cert-auth";
            command.args(tls.split(' '));
        }
        let log = File::create(self.folder.path().join(format!("log-{member}"))).unwrap();
        command.stdout(Stdio::null()).stderr(log).spawn().unwrap()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.kill_all();
        for member in (0..3).filter(|_| std::thread::panicking()) {
            let log = fs::read_to_string(self.folder.path().join(format!("log-{member}")));
            let lines: Vec<_> = log.iter().flat_map(|log| log.lines().rev().take(4)).collect();
            lines.iter().rev().for_each(|line| eprintln!("[etcd {member}] {line}"));
        }
    }
}
