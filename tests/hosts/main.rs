//! Jobs on many hosts, and in containers. Each test has a network of its own.

mod addresses;
mod containers;
mod firewalls;
mod layouts;
mod outages;
mod startup;
mod strangers;

use ringfold::{Group, Op, Transport};
use ringfold_tests::oracle;

/// Every collective, at a size that fits one message and at one that is pipelined.
fn exercise(group: &mut Group) {
    for count in [3, 200_003] {
        oracle::allreduce(group, &mut vec![0f32; count], Op::Sum);
        oracle::broadcast(group, &mut vec![0u32; count], group.size() - 1);
    }
    group.barrier().unwrap();
}

/// Joins, and checks the results and that just the ranks with equal labels share memory.
fn join_and_exercise(labels: &[usize]) -> Group {
    let mut group = ringfold::init().unwrap();
    let rank = group.rank();
    for peer in (0..labels.len()).filter(|&peer| peer != rank) {
        let expected = if labels[peer] == labels[rank] { Transport::Shm } else { Transport::Tcp };
        assert_eq!(group.transport(peer), Some(expected), "to rank {peer}");
    }
    exercise(&mut group);
    group
}
