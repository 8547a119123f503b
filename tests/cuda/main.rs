//! Device memory through every call, against the double in `driver/`.
//!
//! With `TEST_REAL_GPU=1`, as under `tests/run gpu`, the host's own driver takes its place.

#![allow(unsafe_code)]

mod bad_input;
mod c;
mod case;
mod collectives;
mod double;
mod failures;
mod gpu;
mod gradients;
mod kernels;
mod routes;
mod state;
mod streams;
mod values;

use std::io::Write;
use std::process::Command;
use std::sync::LazyLock;

use ringfold::cuda::{DeviceBuffer, DeviceSlice};
use ringfold::{Call, Element, Group, Op};
use ringfold_tests::{Job, Rank, oracle, repository, stdout_of};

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
    let line = format!("skipped {test}: it needs the double, {reason}\n");
    // Unlike `eprintln`, this is not captured.
    std::io::stderr().write_all(line.as_bytes()).unwrap();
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

fn staging(size: usize) -> Job {
    ranks(size).set("CUDA_IPC", 0)
}

/// Three ranks, by IPC, by staging, and on two hosts.
fn on_each_route() -> [Job; 3] {
    [ranks(3), staging(3), hosts(&[0, 1, 0])]
}

/// Joins the group with a GPU selected. Ranks share GPUs if there are too few.
fn init(rank: &Rank) -> Group {
    gpu::select(rank.index);
    rank.init()
}

/// The oracle's input to a sum.
fn summand(rank: usize, count: usize) -> Vec<u32> {
    let mut values = vec![0; count];
    oracle::fill(&mut values, rank, Op::Sum);
    values
}

fn upload<T: Element>(group: &Group, values: &[T]) -> DeviceBuffer<T> {
    let mut buffer = group.alloc_device(values.len()).unwrap();
    gpu::write(buffer.as_mut_ptr(), values);
    buffer
}

fn download<T: Element + Default>(slice: &DeviceSlice<T>) -> Vec<T> {
    gpu::read(slice.as_ptr(), slice.len())
}

/// Runs an allreduce on device memory, and checks it if it succeeds.
fn sum(group: &mut Group, count: usize) -> ringfold::Result<()> {
    let mut buffer = upload(group, &summand(group.rank(), count));
    group.run(Call::allreduce(&mut buffer, Op::Sum))?;
    oracle::assert_reduced(&download(&buffer), 0..group.size(), Op::Sum);
    Ok(())
}
