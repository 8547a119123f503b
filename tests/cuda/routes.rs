//! Which way the data goes, what that costs, and what happens when a way is shut.

use ringfold::{Call, Op};
use ringfold_tests::{Job, oracle};

use crate::gpu::{self, Array, count};
use crate::{download, hosts, init, needs_double, ranks, sum, summand, upload};

const MIB: usize = 1 << 20;

/// Every rank takes this path, gets the right sum, and logs the reason.
fn assert_falls_back(job: Job, path: &str, reason: &[&str]) {
    job.set("LOG", "info").run_with(
        |rank| {
            let mut group = init(&rank);
            sum(&mut group, 100_001).unwrap();
            assert_eq!(group.device_path(), Some(path));
        },
        |running| {
            for rank in 0..3 {
                running.wait_for_exit(rank);
                let log = running.log(rank);
                reason.iter().for_each(|part| assert!(log.contains(part), "no {part:?} in: {log}"));
            }
        },
    );
}

#[test]
fn all_ranks_stage_if_one_has_ipc_turned_off() {
    let job = ranks(3).set_on(2, "CUDA_IPC", 0);
    assert_falls_back(job, "staging", &["WARN", "on rank 2, RINGFOLD_CUDA_IPC is off"]);
}

#[test]
fn all_ranks_stage_if_ipc_fails_on_one() {
    needs_double!("to break IPC");
    for (name, value, reason) in [
        ("CUDA_DOUBLE_IPC", "0", "CUDA IPC is refused"),
        ("CUDA_DOUBLE_IPC", "closed", "cannot map a peer's memory"),
        ("CUDA_DOUBLE_PEER_ACCESS", "0", "PEER_ACCESS_UNSUPPORTED"),
        ("CUDA_DOUBLE_MEMORY", "1000000", "out of memory"),
    ] {
        let job = ranks(3).env(Some(1), name, value);
        assert_falls_back(job, "staging", &["WARN", "on rank 1", reason]);
    }
    let job = ranks(3).env(Some(1), "CUDA_DOUBLE_IPC", "wrong");
    assert_falls_back(job, "staging", &["WARN", "a check of CUDA IPC gave it the wrong answer"]);
}

#[test]
fn hosts_do_without_gpudirect_if_the_driver_or_the_network_lacks_it() {
    needs_double!("to offer dma-buf or not");
    for (has_dma_buf, reason) in [(0, "offers no dma-buf"), (1, "cannot reach rank")] {
        let job = hosts(&[0, 0, 1]).set("TRANSPORT", "shm,tcp");
        let job = job.env(None, "CUDA_DOUBLE_DMA_BUF", has_dma_buf);
        assert_falls_back(job, "ipc", &["without GPUDirect", reason]);
    }
}

#[test]
fn in_a_host_no_data_leaves_the_gpus_and_between_hosts_only_each_ranks_shard() {
    needs_double!("to count bytes");
    for (layout, shard) in [(&[0, 0][..], 0), (&[0, 0, 0, 1, 1, 1], MIB)] {
        hosts(layout).run(|rank| {
            let mut group = init(&rank);
            sum(&mut group, 1).unwrap();
            let mut buffer = upload(&group, &summand(rank.index, 3 * MIB / 4));
            let moved = || ["to_host", "to_device"].map(count);
            let before = moved();
            group.run(Call::allreduce(&mut buffer, Op::Sum)).unwrap();
            assert_eq!(moved(), before.map(|bytes| bytes + shard));
            assert_eq!(count("to_peer"), 0);
            oracle::assert_reduced(&download(&buffer), 0..layout.len(), Op::Sum);
        });
    }
}

#[test]
fn any_number_of_groups_and_any_length_take_at_most_128_mib() {
    needs_double!("to count memory");
    ranks(2).run(|rank| {
        let mut group = init(&rank);
        // Three rounds of the largest window.
        sum(&mut group, 11 * MIB).unwrap();
        let subgroup = |group: &mut ringfold::Group| {
            let mut subgroup = group.split(Some(0), 0).unwrap().unwrap();
            sum(&mut subgroup, 1000).unwrap();
            subgroup
        };
        assert!(count("peak") <= 44 * MIB + 128 * MIB);
        let many: Vec<_> = (0..7).map(|_| subgroup(&mut group)).collect();
        assert_eq!(many[6].device_path(), Some("staging"));
        assert!(count("allocated") <= 128 * MIB);
        drop(many);
        for _ in 0..8 {
            group.barrier().unwrap();
            assert_eq!(subgroup(&mut group).device_path(), Some("ipc"));
        }
        assert!(count("allocated") <= 128 * MIB);
    });
}

#[test]
fn the_driver_is_never_loaded_for_host_memory_and_is_noticed_when_the_program_loads_it() {
    ranks(2).run(|rank| {
        let mut group = rank.init();
        oracle::allreduce(&mut group, &mut [0u32; 1000], Op::Sum);
        assert!(!std::fs::read_to_string("/proc/self/maps").unwrap().contains("libcuda"));

        // Loaded, but not yet initialised.
        let mut version = 0i32;
        gpu::cu!(cuDriverGetVersion(&raw mut version));
        oracle::allreduce(&mut group, &mut [0u32; 1000], Op::Sum);

        gpu::select(rank.index);
        let data = Array::of(&summand(rank.index, 1000));
        // Nothing but the address says that this is a GPU's, as in C.
        // SAFETY: the slice is only passed on.
        let disguised = unsafe { std::slice::from_raw_parts_mut(data.data, 1000) };
        group.allreduce(disguised, Op::Sum).unwrap();
        oracle::assert_reduced(&data.read(), 0..2, Op::Sum);
        oracle::allreduce(&mut group, &mut [0u32; 1000], Op::Sum);
    });
}

#[test]
fn a_rank_allocates_on_the_gpu_that_it_was_given_even_if_it_sees_no_other() {
    needs_double!("for two GPUs");
    let job = ranks(2).set("GPU", 1).env(Some(0), "CUDA_VISIBLE_DEVICES", 0);
    job.run(|rank| {
        const DEVICE_ORDINAL: i32 = 9;
        let (mut group, mut ordinal) = (rank.init(), -1i32);
        let mut buffer = group.alloc_device::<u32>(1000).unwrap();
        gpu::cu!(cuPointerGetAttribute(&raw mut ordinal, DEVICE_ORDINAL, buffer.as_ptr()));
        assert_eq!(ordinal as usize, rank.index);

        let mut values = vec![1; 1000];
        buffer.copy_to_host(&mut values).unwrap();
        assert_eq!(values, [0; 1000]);
        buffer.copy_from_host(&summand(rank.index, 1000)).unwrap();
        group.run(Call::allreduce(&mut buffer, Op::Sum)).unwrap();
        drop(group);
        buffer.copy_to_host(&mut values).unwrap();
        oracle::assert_reduced(&values, 0..2, Op::Sum);
    });
}

#[test]
fn inexact_sums_have_the_same_bits_on_every_rank_and_every_time() {
    hosts(&[0, 1, 2, 0]).run(|rank| {
        let mut group = init(&rank);
        let input: Vec<_> = (0..100_001).map(|index| oracle::touchy(rank.index, index)).collect();
        let [ours, mut first_ranks] = [0; 2].map(|_| {
            let mut buffer = upload(&group, &input);
            group.run(Call::allreduce(&mut buffer, Op::Sum)).unwrap();
            download(&buffer)
        });
        group.broadcast(&mut first_ranks, 0).unwrap();
        assert!(ours == first_ranks);
    });
}
