//! Many ranks, uneven hosts, and the connections that they need.

use ringfold::{Group, Op, bf16};
use ringfold_tests::{Rank, oracle, sockets, with_hosts};

use crate::join_and_exercise;

/// Hosts of 5, 1, 3, 2 and 2 ranks.
const UNEVEN: [usize; 13] = [3, 1, 4, 1, 5, 2, 1, 3, 5, 1, 4, 3, 1];

#[test]
#[ignore = "needs root"]
fn uneven_hosts_in_shuffled_order_reduce_with_every_algorithm() {
    with_hosts(5, |hosts| {
        for algorithm in ["auto", "recursive-doubling", "halving-doubling", "ring", "tree"] {
            hosts.job(&UNEVEN).set("ALLREDUCE_ALGORITHM", algorithm).run(|rank| {
                let mut group = join_and_exercise(&UNEVEN);
                let beside = |ranks: &[usize]| {
                    ranks.iter().filter(|&&host| host == UNEVEN[rank.index]).count()
                };
                let place = (beside(&UNEVEN[..rank.index]), beside(&UNEVEN));
                assert_eq!((group.local_rank(), group.local_size()), place);
                oracle::allreduce(&mut group, &mut vec![bf16::ZERO; 300_007], Op::Avg);
                let mut shared = group.alloc::<i64>(150_001).unwrap();
                oracle::allreduce(&mut group, &mut shared, Op::Max);
                (0..13).for_each(|root| oracle::broadcast(&mut group, &mut [0u8; 999], root));
            });
        }
    });
}

#[test]
#[ignore = "needs root"]
fn a_link_has_as_many_connections_as_streams() {
    with_hosts(2, |hosts| {
        for streams in [1, 3, 16] {
            hosts.job(&[1, 2]).set("TCP_STREAMS", streams).run(|rank| {
                let mut group = join_and_exercise(&[1, 2]);
                oracle::allreduce(&mut group, &mut vec![0u32; 3_000_001], Op::Sum);
                // And the control link.
                rank.wait_until(|| connections() == streams + 1);
                rank.meet("counted", 2);
            });
        }
    });
}

fn connections() -> usize {
    sockets::tcp().iter().filter(|socket| socket.remote.is_some()).count()
}

/// Opens every link that the three collectives use, at any size and from any root.
fn use_every_link(group: &mut Group) {
    for count in [1, 3000, 70_001, 1 << 20] {
        oracle::allreduce(group, &mut vec![0i32; count], Op::Sum);
    }
    for root in 0..group.size() {
        oracle::broadcast(group, &mut [0u16; 5], root);
    }
    oracle::broadcast(group, &mut vec![0u32; 1 << 20], 1);
    group.barrier().unwrap();
}

/// Counts all of a rank's sockets: links, control links, pairings and listeners.
fn assert_logarithmic(rank: &Rank, placement: &[usize]) {
    let mut group = rank.init();
    let (size, local) = (group.size(), group.local_size());
    assert_eq!(local, placement.iter().filter(|&&host| host == placement[rank.index]).count());
    use_every_link(&mut group);
    let (tcp, all) = (connections(), sockets::count());
    // Control links go to the ranks, and links to the hosts, that are a power of two away.
    let tcp_max = 2 * size.ilog2() as usize + 2 * (size / local).ilog2() as usize;
    assert!(tcp <= tcp_max && all <= tcp + local + 2, "{tcp} connections in {all} sockets");
    let mut most = [tcp as u64, all as u64];
    group.allreduce(&mut most, Op::Max).unwrap();
    rank.post_text("most", &format!("{} TCP connections and {} sockets", most[0], most[1]));
}

fn count_connections(host_count: usize, local_size: usize) {
    with_hosts(host_count, |hosts| {
        let placement = Vec::from_iter((0..host_count * local_size).map(|at| 1 + at / local_size));
        // So many ranks on a few cores can each go a long while without one.
        hosts.job(&placement).set("LIVENESS", "1m").set("TIMEOUT", "2m").run_with(
            |rank| assert_logarithmic(&rank, &placement),
            |running| {
                let most = running.wait_for("most");
                eprintln!("{host_count} hosts of {local_size}: at most {most} a rank");
            },
        );
    });
}

#[test]
#[ignore = "needs root"]
fn connections_are_few_on_4_hosts_of_8() {
    count_connections(4, 8);
}

#[test]
#[ignore = "needs root"]
fn connections_are_few_on_16_hosts_of_8() {
    count_connections(16, 8);
}

/// All namespaces share the kernel's table of 1,024 neighbours, which many more hosts would fill.
#[test]
#[ignore = "needs root"]
fn connections_are_few_on_32_hosts_of_1() {
    count_connections(32, 1);
}
