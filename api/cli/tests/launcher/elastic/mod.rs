//! Jobs that change size, lose workers, and gain and lose hosts.

mod etcd;
mod hosts;
mod one_host;
mod operator;
mod spot;
pub(crate) mod worker;

use std::fs;

use rustix::process::Pid;
use serde_json::Value;

use crate::harness::{Launcher, Running, eventually, ringfold, shell};

/// Workers that run `prelude` in a shell first. Each leaves a line in the file `started`.
pub(crate) fn elastic(options: &str, prelude: &str) -> Launcher {
    shell(options, &format!("echo $$ >> started\n{prelude}\n{}", worker::command()))
}

impl Running {
    /// Runs an operator's command on this launcher's job.
    pub(crate) fn operate(&self, words: &str) -> Running {
        ringfold(&format!("{words} --pid {}", self.child.id())).start()
    }

    pub(crate) fn status(&self) -> Value {
        assert!(self.operate("status").expect_exit(0).read("stdout").contains("\nrank 0 "));
        serde_json::from_str(&self.operate("status --json").expect_exit(0).read("stdout")).unwrap()
    }

    /// Waits until the group has so many live members, and one of ours has summed with them.
    /// Returns their pids, by rank.
    #[track_caller]
    pub(crate) fn await_size(&self, size: usize) -> Vec<Pid> {
        self.await_size_by(size, || self.operate("status --json"))
    }

    #[track_caller]
    pub(crate) fn await_size_by(&self, size: usize, status: impl Fn() -> Running) -> Vec<Pid> {
        eventually(&format!("a size of {size}"), || {
            let mut status = status();
            status.child.wait().unwrap();
            let status: Value = serde_json::from_str(&status.read("stdout")).ok()?;
            let pid = |member: &Value| Pid::from_raw(member["pid"].as_i64()? as i32);
            let pids: Vec<_> =
                status["members"].as_array()?.iter().map(pid).collect::<Option<_>>()?;
            let has_summed = self.read("stdout").contains(&format!("epoch {}:", status["epoch"]));
            (pids.len() == size && has_summed).then_some(pids)
        })
    }

    /// Fails unless every member tells `status` what it is doing.
    pub(crate) fn expect_answers(&self) {
        let status = self.operate("status --json --wait 50s").expect_exit(0).read("stdout");
        let status: Value = serde_json::from_str(&status).unwrap();
        for rank in 0..status["members"].as_array().unwrap().len() {
            assert_eq!(status["ranks"][rank]["calls"][0]["lane"], "collectives", "{status:#}");
        }
    }

    /// Has the workers call `resize`.
    pub(crate) fn ask(&self, size: usize) {
        fs::write(self.path().join("draft"), size.to_string()).unwrap();
        fs::rename(self.path().join("draft"), self.path().join("resize")).unwrap();
    }

    /// Returns once the workers have made their last `update`.
    pub(crate) fn hold(&self) {
        self.touch("hold");
        eventually("the workers to hold", || self.path().join("held").exists().then_some(()));
    }

    pub(crate) fn remove(&self, name: &str) {
        fs::remove_file(self.path().join(name)).unwrap();
    }

    pub(crate) fn started(&self) -> usize {
        self.read("started").lines().count()
    }

    /// Ends the job, which must succeed with no wrong sum.
    #[track_caller]
    pub(crate) fn finish(&mut self) -> &Self {
        self.touch("stop");
        self.expect_exit(0).expect_no_stderr("wrong").await_no_processes();
        self
    }

    #[track_caller]
    pub(crate) fn expect_no_stderr(&self, text: &str) -> &Self {
        let stderr = self.read("stderr");
        assert!(!stderr.contains(text), "{text:?} in:\n{stderr}");
        self
    }
}
