//! A job's state on GPUs: admitting a newcomer, and the peer store.

use ringfold::{Op, StatePart};
use ringfold_tests::oracle;

use crate::gpu::{Array, Stream};
use crate::{download, hosts, init, ranks, sum, summand, upload};

const COUNT: usize = 300_001;

#[test]
fn a_newcomer_gets_the_state_and_joins_the_sums_until_it_leaves() {
    ranks(2).newcomers(1).coordinated().run(|rank| {
        let mut group = init(&rank);
        if rank.index < 2 {
            sum(&mut group, 8).unwrap();
            group.resize(3).unwrap();
        }
        let mut weights = upload(&group, &summand(rank.index, COUNT));
        let (mut flags, mut on_host) = (upload(&group, &[rank.index == 1; 3]), [rank.index as u8]);
        let mut progress = [4, 9, 0][rank.index];
        let [weights_part, flags_part] =
            [StatePart::on_device(&mut weights), StatePart::on_device(&mut flags)];
        let mut parts = [weights_part, StatePart::new(&mut on_host), flags_part];
        group.sync_state(&mut progress, &mut parts).unwrap();
        assert_eq!((progress, on_host, download(&flags)), (9, [1], vec![true; 3]));
        oracle::assert_reduced(&download(&weights), 1..2, Op::Sum);

        sum(&mut group, COUNT).unwrap();
        group.resize(2).unwrap();
        if !group.is_detached() {
            sum(&mut group, COUNT).unwrap();
            assert_eq!(group.device_path(), Some("ipc"));
        }
    });
}

#[test]
fn the_peer_store_copies_between_any_two_kinds_of_memory_after_the_default_stream() {
    hosts(&[0, 0, 1]).run(|rank| {
        let (mut group, peer) = (init(&rank), (rank.index + 1) % 3);
        let source = Array::of(&summand(rank.index, COUNT));
        let mut buffer = group.alloc_device::<u32>(COUNT).unwrap();
        Stream::NULL.copy(buffer.as_mut_ptr(), source.data, COUNT);
        group.publish_device("from a GPU", &buffer).unwrap();
        group.publish("from the host", &summand(rank.index + 3, COUNT)).unwrap();
        group.barrier().unwrap();

        for (name, owner) in [("from a GPU", peer), ("from the host", peer + 3)] {
            let mut on_host = vec![0; COUNT];
            assert_eq!(group.fetch(peer, name, &mut on_host).unwrap(), Some(1));
            assert_eq!(group.fetch_device(peer, name, &mut buffer).unwrap(), Some(1));
            oracle::assert_reduced(&on_host, owner..owner + 1, Op::Sum);
            assert!(download(&buffer) == on_host);
        }
        assert_eq!(group.fetch_device(peer, "nothing", &mut buffer).unwrap(), None);
        group.barrier().unwrap();
    });
}
