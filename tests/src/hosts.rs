//! Runs a test among hosts of its own, which `tests/with-hosts` makes.
//!
//! The test starts itself again on their switch. There it sets the hosts up and runs its jobs, whose
//! ranks start it once more.

use std::ffi::OsStr;
use std::process::Command;

use crate::job::this_test;
use crate::{Job, repository, stdout_of};

const ON_THE_SWITCH: &str = "TEST_HOSTS";

/// Hosts `h1`, `h2` and so on, at 198.18.0.1, 198.18.0.2 and so on.
pub struct Hosts {
    count: usize,
}

/// Runs `test` among so many new hosts. It needs root, and a test calls it once.
pub fn with_hosts(count: usize, test: impl FnOnce(&Hosts)) {
    if std::env::var_os(ON_THE_SWITCH).is_some() {
        return test(&Hosts { count });
    }
    let (script, count) = (repository().join("tests/with-hosts"), count.to_string());
    let mut command = this_test(&[script.as_os_str(), OsStr::new(&count)]);
    let output = command.env(ON_THE_SWITCH, "1").output().unwrap();
    eprint!("{}", String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "among the hosts: {}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains(" 1 passed"), "it never ran");
}

impl Hosts {
    /// A job with a rank on each of these hosts, which meets at port 29400 of the first.
    pub fn job(&self, placement: &[usize]) -> Job {
        let job = Job::new(placement.len()).set("COORDINATOR", format!("h{}:29400", placement[0]));
        let place = |job: Job, (rank, host)| job.under(rank, &["on", &format!("h{host}")]);
        placement.iter().enumerate().fold(job, place)
    }

    /// Runs a shell script on the switch, and returns its output.
    pub fn on_switch(&self, script: &str) -> String {
        run(Command::new("sh").args(["-ec", script]))
    }

    /// The same on a host, whose number is `$K`.
    pub fn on(&self, host: usize, script: &str) -> String {
        let name = format!("h{host}");
        run(Command::new("on").args([&name, "sh", "-ec", script]).env("K", host.to_string()))
    }

    /// The same on every host.
    pub fn on_each(&self, script: &str) {
        (1..=self.count).for_each(|host| drop(self.on(host, script)));
    }
}

/// A rank passes over the scripts, as it does over the jobs before its own.
fn run(script: &mut Command) -> String {
    if std::env::var_os("TEST_JOB").is_some() { String::new() } else { stdout_of(script) }
}
