//! Real processes that come and go.

mod newcomers;
mod recovery;
mod resizing;
mod state;

use ringfold::{Change, Group, Op};
use ringfold_tests::{Job, Rank, on_each_transport, oracle};

/// A job for each transport, and one in which processes share memory in pairs.
fn on_each_layout(size: usize, newcomers: usize) -> impl Iterator<Item = Job> {
    let pairs = (0..size + newcomers)
        .fold(Job::new(size), |job, index| job.set_on(index, "SHM_DOMAIN", index / 2));
    on_each_transport(size)
        .into_iter()
        .chain([pairs])
        .map(move |job| job.newcomers(newcomers).coordinated())
}

/// Checks calls of each tier, and returns the processes' indices in rank order.
fn roll_call(rank: &Rank, group: &mut Group) -> Vec<usize> {
    oracle::allreduce(group, &mut [0i32; 3], Op::Sum);
    oracle::allreduce(group, &mut vec![0f32; 300_000], Op::Sum);
    let mut shared = group.alloc::<f32>(100_000).unwrap();
    oracle::allreduce(group, &mut shared, Op::Sum);
    oracle::broadcast(group, &mut vec![0u32; 100_000], group.size() - 1);
    let mut indices = vec![0; group.size()];
    indices[group.rank()] = rank.index as u64;
    group.allreduce(&mut indices, Op::Sum).unwrap();
    indices.into_iter().map(|index| index as usize).collect()
}

/// The founders resize, which is what admits the newcomers.
fn grown_to(rank: &Rank, size: usize) -> Group {
    let mut group = rank.init();
    if group.epoch() == 1 {
        group.resize(size).unwrap();
    }
    group
}

fn flags(change: Change) -> (bool, bool) {
    (change.changed, change.detached)
}

/// Calls `update` until the group has this size, or this rank is detached.
fn update_until(group: &mut Group, size: usize) {
    while group.size() != size && !group.is_detached() {
        group.update().unwrap();
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
}
