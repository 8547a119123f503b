//! `RINGFOLD_TUNING`: ranks agree on it, use it, and are right at any value.

use ringfold::{Call, ErrorKind, Group, Op, bf16};
use ringfold_engine::plan::Tuning;
use ringfold_tests::oracle::{self, Sample};
use ringfold_tests::{Job, assert_error};

use crate::parts::join;

/// In bytes: around each extreme of the thresholds, and enough to fill a pipeline of the longest blocks.
const LENGTHS: [usize; 8] = [4, 68, 4092, 5004, 20_484, 65_532, 65_540, 400_012];
/// So many elements lie on each side of an output, and must stay zero.
const GUARD: usize = 33;

/// Runs `call` on an input and an output that start `skew` elements past a multiple of 16 bytes.
fn output_of<T: Sample>(
    input: &[T],
    (count, skew): (usize, usize),
    call: impl FnOnce(&[T], &mut [T]),
) -> Vec<T> {
    let input = [&vec![T::default(); skew], input].concat();
    let (mut memory, start) = (vec![T::default(); count + 2 * GUARD + skew], GUARD + skew);
    call(&input[skew..], &mut memory[start..][..count]);
    let output = Vec::from_iter(memory.drain(start..start + count));
    assert!(memory.iter().all(|it| *it == T::default()), "wrote outside an output of {count}");
    output
}

fn every_collective<T: Sample>(group: &mut Group) {
    let (me, size) = (group.rank(), group.size());
    for (turn, bytes) in LENGTHS.into_iter().enumerate() {
        let (count, skew) = ((bytes / size_of::<T>()) | 1, (me + turn) % 4);
        // The oracle's rank `to * size + from` is what one rank has for another.
        let mut input = vec![T::default(); size * count];
        for (to, part) in input.chunks_mut(count).enumerate() {
            oracle::fill(part, to * size + me, Op::Sum);
        }
        let (first, one, all) = (&input[..count], (count, skew), (size * count, skew));
        let assert_from_each = |output: Vec<T>, to: usize| {
            for (part, source) in output.chunks(count).zip(to * size..) {
                oracle::assert_reduced(part, source..source + 1, Op::Sum);
            }
        };

        output_of(&[], one, |_, data: &mut [T]| oracle::allreduce(group, data, Op::Sum));
        output_of(&[], one, |_, data: &mut [T]| oracle::broadcast(group, data, turn % size));
        oracle::allreduce(group, &mut group.alloc::<T>(count + skew).unwrap()[skew..], Op::Sum);
        let sum =
            output_of(first, one, |from, to| group.allreduce_into(from, to, Op::Sum).unwrap());
        oracle::assert_reduced(&sum, 0..size, Op::Sum);
        assert_from_each(
            output_of(first, all, |from, to| group.run(Call::all_gather(from, to)).unwrap()),
            0,
        );
        assert_from_each(
            output_of(&input, all, |from, to| group.run(Call::all_to_all(from, to)).unwrap()),
            me,
        );
        let share = output_of(&input, one, |from, to| {
            group.run(Call::reduce_scatter(from, to, Op::Sum)).unwrap();
        });
        oracle::assert_reduced(&share, me * size..(me + 1) * size, Op::Sum);
    }
}

fn is_right_at_the_extremes(job: Job) {
    for tuning in [
        "block_bytes=4096,one_round_bytes=64,stream_bytes=0,latency_bytes=64",
        "block_bytes=4096,one_round_bytes=65536,latency_bytes=1073741824",
        "block_bytes=5000,one_round_bytes=64",
        "block_bytes=5000,one_round_bytes=65536,stream_bytes=0",
        "block_bytes=65536,one_round_bytes=64,stream_bytes=0",
        "block_bytes=65536,one_round_bytes=65536",
    ] {
        job.clone().set("TUNING", tuning).run(|rank| {
            let mut group = rank.init();
            every_collective::<f32>(&mut group);
            every_collective::<bf16>(&mut group);
        });
    }
}

#[test]
fn two_ranks_are_right_at_extreme_thresholds() {
    is_right_at_the_extremes(Job::new(2));
}

#[test]
fn three_ranks_are_right_at_extreme_thresholds() {
    is_right_at_the_extremes(Job::new(3));
}

#[test]
fn two_hosts_are_right_at_extreme_thresholds() {
    is_right_at_the_extremes(Job::on_hosts(&[0, 1, 0, 1]));
}

/// Files that users have saved must load for good, so this text never changes.
const SAVED: &str = "\
# Written by `ringfold bench tune`. Name this file in RINGFOLD_TUNING, on every rank.
#
# 4 ranks in 2 hosts, 15 rounds
#
# threshold          derived  candidate  its time     chosen
# block_bytes         32 KiB      8 KiB     0.91x      8 KiB
# one_round_bytes      4 KiB     16 KiB     0.84x     16 KiB
# stream_bytes        16 MiB      4 MiB     0.88x      4 MiB
# latency_bytes       32 KiB     96 KiB         -     96 KiB
one_round_bytes=16384
block_bytes=8192
stream_bytes=4194304
latency_bytes=98304
";

#[test]
fn a_saved_file_and_the_same_as_a_list_set_what_a_group_and_its_subgroups_use() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, SAVED).unwrap();
    let list = "latency_bytes=98304,stream_bytes=4194304,block_bytes=8192,one_round_bytes=16384";
    Job::new(3).set("TUNING", file.path().display()).set_on(2, "TUNING", list).run(|_| {
        let mut group = join();
        let subgroup = group.split(Some(0), 0).unwrap().unwrap();
        let saved = Tuning {
            one_round_bytes: 16 << 10,
            block_bytes: 8 << 10,
            stream_bytes: 4 << 20,
            latency_bytes: 96 << 10,
        };
        assert_eq!([group.tuning(), subgroup.tuning()], [saved; 2]);
    });
}

#[test]
fn a_rank_with_another_tuning_is_named() {
    let job = Job::new(3).set("TUNING", "block_bytes=8192").set_on(2, "TUNING", "block_bytes=4096");
    job.run(|rank| {
        let parts = ["RINGFOLD_TUNING", "block_bytes=8192", "block_bytes=4096", &rank.name_of(2)];
        assert_eq!(assert_error(ringfold::init(), ErrorKind::Mismatch, &parts).rank(), Some(2));
    });
}

#[test]
fn a_newcomer_without_the_tuning_is_told_it_and_the_group_works_on() {
    let job = Job::new(2).newcomers(1).set("TUNING", "block_bytes=8192").set_on(2, "TUNING", "");
    job.run(|rank| {
        if rank.index == 2 {
            rank.wait_for("formed");
            let parts = ["RINGFOLD_TUNING", "block_bytes=8192", "auto"];
            assert_error(ringfold::init(), ErrorKind::Mismatch, &parts);
            return rank.post("told");
        }
        let mut group = rank.init();
        rank.post("formed");
        rank.wait_for("told");
        oracle::allreduce(&mut group, &mut [0f32; 9001], Op::Sum);
    });
}
