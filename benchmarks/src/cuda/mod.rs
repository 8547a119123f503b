//! A workload on device memory, and its largest size beside what the GPU can do by itself.

mod buffers;
mod copies;
mod report;

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};

use ringfold::{Error, ErrorKind, Group, Op, Result};
use ringfold_transport::cuda::Device;
use ringfold_transport::pci;

pub(crate) use self::buffers::Mirror;
use self::copies::Copier;
pub(crate) use self::report::Figures;
use self::report::{Basis, Comparison};
use crate::measure;
use crate::report::Run;
use crate::workload::{Operation, Workload};

/// The size for which the goals are set.
const GOAL_BYTES: usize = 256 << 20;
const STAGING_GOAL: f64 = 0.8;
const IPC_GOAL: f64 = 0.7;

/// Like [`measure`](crate::measure()), on the GPU with this ordinal. With none, the ranks of a host
/// take its GPUs in turn.
pub fn measure_on_gpu(
    group: &mut Group,
    workload: &Workload,
    ordinal: Option<usize>,
) -> Result<Run> {
    let all = pci::visible_gpus().map_err(|why| failure(format!("cannot find a GPU: {why}")))?;
    let ordinal = ordinal.or(group.local_rank().checked_rem(all.len())).unwrap_or(0);
    let device = Device::open(ordinal).map_err(failure)?;
    let (gpus, sharers) = census(group, all[ordinal])?;

    let free_before = free_bytes(group, device)?;
    let mut run = measure::measure_with(group, workload, Some(device))?;
    // The buffers are gone by now, and ringfold keeps all that it has taken.
    let mut extra = [(free_before.saturating_sub(free_bytes(group, device)?) / sharers) as u64];
    group.allreduce(&mut extra, Op::Max)?;

    let row = run.rows.last().expect("a sweep has a size");
    let (path, size) = (group.device_path().unwrap_or("none"), group.size());
    let mut is_one_host = [group.local_size() == size];
    group.allreduce(&mut is_one_host, Op::And)?;
    let has_goal =
        is_one_host[0] && workload.operation == Operation::Allreduce && row.bytes >= GOAL_BYTES;
    let mut copier = Copier { group, workload, device };
    let page_locked = copier.page_locked(row.bytes)?;
    let comparison = match path {
        _ if size == 1 => None,
        "ipc" if is_one_host[0] => {
            let (rate, goal) = (copier.peer_to_peer(row.bytes)?, has_goal && gpus == size);
            Some(Comparison::new(
                Basis::PeerToPeer,
                row.bus_gb_per_s,
                rate,
                goal.then_some(IPC_GOAL),
            ))
        }
        "staging" => {
            let (rate, goal) = (page_locked.to_host.min(page_locked.to_device), has_goal);
            let goal = goal.then_some(STAGING_GOAL);
            Some(Comparison::new(Basis::PageLocked, row.algorithm_gb_per_s, rate, goal))
        }
        _ => None,
    };
    let (path, bytes) = (path.into(), row.bytes);
    let extra_device_bytes = extra[0];
    run.cuda = Some(Figures { path, gpus, bytes, page_locked, comparison, extra_device_bytes });
    Ok(run)
}

/// How many GPUs the group uses, and how many ranks use ours.
fn census(group: &mut Group, ours: pci::Address) -> Result<(usize, usize)> {
    let mut hasher = DefaultHasher::new();
    (fs::read("/proc/sys/kernel/random/boot_id").ok(), ours.to_string()).hash(&mut hasher);
    let mut gpus = vec![0; group.size()];
    gpus[group.rank()] = hasher.finish();
    group.allreduce(&mut gpus, Op::Or)?;
    let sharers = gpus.iter().filter(|&&gpu| gpu == hasher.finish()).count();
    gpus.sort_unstable();
    gpus.dedup();
    Ok((gpus.len(), sharers))
}

/// At a moment when no rank is allocating or freeing.
fn free_bytes(group: &mut Group, device: Device) -> Result<usize> {
    group.barrier()?;
    let free = device.free_bytes().map_err(failure)?;
    group.barrier().map(|()| free)
}

fn failure(why: String) -> Error {
    Error::new(ErrorKind::System, why)
}
