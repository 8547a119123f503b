//! Every collective gives on a GPU the bits that it gives on the CPU, by every route.

use ringfold::Op;
use ringfold_engine::Collective::*;
use ringfold_engine::Group;
use ringfold_engine::reduce::DType;
use ringfold_tests::Job;

use crate::case::{Case, collectives, join};
use crate::values::{Values, operations};
use crate::{hosts, ranks, staging};

const MIB: usize = 1 << 20;

fn every_type_and_operation(group: &mut Group, values: Values) {
    for dtype in DType::ALL {
        for (index, op) in operations(dtype).enumerate() {
            let others = [ReduceScatter(op), Reduce(op, index % group.size())];
            for collective in [Allreduce(op), others[(index + dtype as usize) % 2]] {
                let is_scaled = dtype.is_float() && (index + dtype as usize).is_multiple_of(3);
                let scale = if is_scaled { -0.3 } else { 1.0 };
                Case { scale, ..Case::new(collective, dtype, values, 333) }.check(group);
            }
        }
    }
}

/// Empty, tiny and middling; aligned or not, even or not, and in place or not.
fn every_shape(group: &mut Group, values: Values) {
    let shapes = [0, 1, 17, 16, 1000, 33, 5003, 1, 48].into_iter().enumerate();
    for (index, count) in shapes {
        let dtype = [DType::F16, DType::U8, DType::F64, DType::Bf16, DType::I32][index % 5];
        let [is_uneven, is_in_place, is_skewed] = [1, 2, 4].map(|bit| index & bit != 0);
        let op = if dtype.is_float() { Op::Avg } else { Op::Sum };
        for collective in
            collectives(op, index % group.size()).into_iter().chain([AllreduceList(op)])
        {
            let case = Case::new(collective, dtype, values, count);
            Case { is_uneven, is_in_place, is_skewed, ..case }.check(group);
        }
    }
}

/// Parts of `bytes` go through several rounds, and so use each slot again.
fn many_rounds(group: &mut Group, values: Values, bytes: usize) {
    let collectives = collectives(Op::Sum, group.size() - 1).into_iter();
    for (index, collective) in collectives.chain([AllreduceList(Op::Sum)]).enumerate() {
        let is_whole = matches!(collective, Allreduce(_) | Reduce(..) | Broadcast(_));
        let count = bytes / 4 * if is_whole { group.size() } else { 1 } + 1;
        let case = Case::new(collective, DType::F32, values, count);
        Case { is_uneven: index != 1, is_in_place: index % 2 == 0, ..case }.check(group);
    }
    Case::new(Allreduce(Op::Avg), DType::Bf16, values, bytes + 3).check(group);
}

/// Takes windows until one of 2 MiB is next. The groups that hold them must be kept.
fn use_up_the_large_windows(group: &mut Group) -> Vec<Group> {
    let mut hold = |_| {
        let mut subgroup = group.split(Some(0), 0).unwrap().unwrap();
        Case::new(Allreduce(Op::Sum), DType::U8, Values::Exact, 1).check(&mut subgroup);
        subgroup
    };
    (0..5).map(&mut hold).collect()
}

/// Only a job that fixes the order can be compared on values that depend on it.
fn check(job: Job, values: Values, path: &str) {
    job.set("GPUDIRECT", 0).set("REPRODUCIBLE", u8::from(values == Values::Awkward)).run(|rank| {
        let mut group = join(rank.index);
        every_type_and_operation(&mut group, values);
        every_shape(&mut group, values);
        assert_eq!(group.device_path(), Some(path));
    });
}

#[test]
fn a_group_of_one_matches_the_cpu() {
    check(ranks(1), Values::Awkward, "staging");
}

#[test]
fn ipc_matches_the_cpu() {
    check(ranks(5), Values::Awkward, "ipc");
}

#[test]
fn staging_matches_the_cpu() {
    check(staging(3), Values::Awkward, "staging");
    check(hosts(&[0, 1]), Values::Exact, "staging");
}

#[test]
fn even_hosts_match_the_cpu() {
    check(hosts(&[0, 0, 1, 1]), Values::Awkward, "ipc");
    check(hosts(&[0, 1, 1, 0]), Values::Exact, "ipc");
}

#[test]
fn uneven_hosts_match_the_cpu() {
    check(hosts(&[0, 1, 0, 1, 0]), Values::Exact, "ipc");
    check(hosts(&[0, 0, 1]), Values::Awkward, "ipc");
}

#[test]
fn hosts_that_cannot_keep_the_fixed_order_still_give_its_bits() {
    hosts(&[0, 1, 0, 1]).set("REPRODUCIBLE", 1).run(|rank| {
        let mut group = join(rank.index);
        for collective in collectives(Op::Sum, 1) {
            Case::new(collective, DType::F32, Values::Awkward, 3001).check(&mut group);
        }
    });
}

#[test]
fn calls_of_many_rounds_through_small_windows_match_the_cpu() {
    for layout in [&[0, 0, 0][..], &[0, 1, 1, 0]] {
        hosts(layout).set("GPUDIRECT", 0).run(|rank| {
            let mut group = join(rank.index);
            let _holders = use_up_the_large_windows(&mut group);
            many_rounds(&mut group, Values::Exact, MIB);
            // In one host, a round of an allreduce has this many i64, and one more starts another.
            for count in [-1, 0, 1].map(|by| (3 * 32_768usize).wrapping_add_signed(by)) {
                Case::new(Allreduce(Op::Sum), DType::I64, Values::Exact, count).check(&mut group);
            }
            assert_eq!(group.device_path(), Some("ipc"));
        });
    }
}

#[test]
fn staged_calls_longer_than_the_ring_match_the_cpu() {
    staging(2).run(|rank| {
        let mut group = join(rank.index);
        many_rounds(&mut group, Values::Awkward, 4 * MIB);
        for count in [-1, 0, 1].map(|by| MIB.wrapping_add_signed(by)) {
            Case::new(Allreduce(Op::Sum), DType::U8, Values::Exact, count).check(&mut group);
        }
        Case::new(Allreduce(Op::Sum), DType::I64, Values::Exact, 2 * MIB + 1).check(&mut group);
    });
}

#[test]
fn sends_and_receives_match_the_cpu() {
    hosts(&[0, 0, 1]).run(|rank| {
        let mut group = join(rank.index);
        for (count, (from, to)) in [0, 1, 5003, 7 * MIB + 1]
            .into_iter()
            .flat_map(|count| [(count, (0, 1)), (count, (2, 0))])
        {
            for (_, collective) in
                [(from, Send(to)), (to, Receive(from))].iter().filter(|it| it.0 == rank.index)
            {
                let case = Case::new(*collective, DType::F16, Values::Awkward, count);
                Case { is_skewed: true, ..case }.check(&mut group);
            }
        }
    });
}

#[test]
fn subgroups_in_any_order_match_the_cpu() {
    hosts(&[0, 0, 0, 1]).run(|rank| {
        let (mut group, index) = (join(rank.index), rank.index as u64);
        let mut subgroups = [(index % 2, 0), (index / 3, -(index as i64))]
            .map(|(color, key)| group.split(Some(color), key).unwrap().unwrap());
        for collective in collectives(Op::Sum, 0) {
            for subgroup in &mut subgroups {
                Case::new(collective, DType::F32, Values::Exact, 1001).check(subgroup);
            }
        }
    });
}
