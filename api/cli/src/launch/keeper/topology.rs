//! Where the CPUs that we may use sit in the machine, according to sysfs.

use std::collections::BTreeSet;
use std::path::Path;
use std::{fs, thread};

use rustix::thread::{CpuSet, sched_getaffinity};

/// One hardware thread. The order of the fields makes neighbours sort together.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cpu {
    pub(super) package: usize,
    pub(super) node: usize,
    /// The lowest id among the core's threads. Unlike `core_id`, it is unique in the machine.
    pub(super) core: usize,
    pub(super) id: usize,
}

/// The CPUs in our affinity mask. Where sysfs is silent, each counts as a core of its own.
pub(super) fn allowed_cpus() -> Vec<Cpu> {
    let Ok(allowed) = sched_getaffinity(None) else { return Vec::new() };
    (0..CpuSet::MAX_CPU).filter(|&id| allowed.is_set(id)).map(locate).collect()
}

/// How many physical cores `cpus` amount to, within the cgroup's CPU quota.
pub(super) fn usable_cores(cpus: &[Cpu]) -> usize {
    let cores: BTreeSet<_> = cpus.iter().map(|cpu| cpu.core).collect();
    cores.len().min(thread::available_parallelism().map_or(usize::MAX, usize::from))
}

fn locate(id: usize) -> Cpu {
    let directory = format!("/sys/devices/system/cpu/cpu{id}");
    let first_number = |file: &str| {
        let text = fs::read_to_string(Path::new(&directory).join("topology").join(file)).ok()?;
        text.split(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
    };
    let mut entries = fs::read_dir(&directory).into_iter().flatten().flatten();
    let node = entries.find_map(|it| it.file_name().to_str()?.strip_prefix("node")?.parse().ok());
    Cpu {
        package: first_number("physical_package_id").unwrap_or(0),
        node: node.unwrap_or(0),
        core: first_number("thread_siblings_list").unwrap_or(id),
        id,
    }
}
