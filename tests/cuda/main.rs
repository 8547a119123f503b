//! Device memory through every call, against the double in `driver/`.
//!
//! With `TEST_REAL_GPU=1`, as under `tests/run gpu`, the host's own driver takes its place.

#![allow(unsafe_code)]

mod double;
mod gpu;
mod kernels;
mod values;

use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use ringfold_tests::{Job, repository, stdout_of};

fn is_real() -> bool {
    std::env::var_os("TEST_REAL_GPU").is_some_and(|value| value == "1")
}

/// Ends a test that a real driver cannot run, and says why.
macro_rules! needs_double {
    ($reason:literal) => {
        if $crate::is_real() {
            return $crate::note_skip($reason);
        }
    };
}
use needs_double;

fn note_skip(reason: &str) {
    let test = std::thread::current().name().unwrap().to_owned();
    // Unlike `eprintln`, this is not captured.
    writeln!(std::io::stderr(), "skipped {test}: it needs the double, {reason}").unwrap();
}

/// What the ranks get as `LD_LIBRARY_PATH`.
static LIBRARY_PATH: LazyLock<String> = LazyLock::new(|| {
    let inherited = std::env::var("LD_LIBRARY_PATH").unwrap_or_default();
    if is_real() || std::env::var_os("TEST_JOB").is_some() {
        return inherited;
    }
    let folder = std::env::current_exe().unwrap().ancestors().nth(2).unwrap().join("cuda-double");
    stdout_of(Command::new(repository().join("tests/cuda/driver/build")).arg(&folder));
    folder.display().to_string()
});

/// A rank on each of these hosts, with a driver to load. Each has a seed of its own.
fn hosts(hosts: &[usize]) -> Job {
    let seed = std::env::var("CUDA_DOUBLE_SEED").map_or(0, |seed| seed.parse().unwrap());
    let job = Job::on_hosts(hosts).env(None, "LD_LIBRARY_PATH", &*LIBRARY_PATH);
    (0..hosts.len()).fold(job, |job, rank| job.env(Some(rank), "CUDA_DOUBLE_SEED", seed + rank))
}

fn ranks(size: usize) -> Job {
    hosts(&vec![0; size])
}
