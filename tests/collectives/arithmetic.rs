//! Every type and operation, and the promises about awkward values.

use ringfold::{Group, Op, bf16, f16};
use ringfold_engine::plan::Algorithm;
use ringfold_tests::oracle::{self, Sample};
use ringfold_tests::{Job, on_each_transport};

/// A job of five for each algorithm and transport.
fn jobs() -> impl Iterator<Item = Job> {
    Algorithm::ALLREDUCE.iter().flat_map(|algorithm| {
        on_each_transport(5).map(|job| job.set("ALLREDUCE_ALGORITHM", algorithm.name()))
    })
}

fn every_operation<T: Sample>(group: &mut Group) {
    let (mut input, mut output) =
        (group.alloc::<T>(9001).unwrap(), group.alloc::<T>(9001).unwrap());
    for (&op, count) in T::OPS.iter().flat_map(|op| [(op, 3), (op, 9001)]) {
        oracle::allreduce(group, &mut output[..count], op);
        oracle::allreduce_into(group, &mut input[..count], &mut output[..count], op);
    }
    oracle::broadcast(group, &mut input, group.size() - 1);
}

/// Allocated, so that the direct algorithm is used where it is forced.
fn reduce<T: Sample>(group: &mut Group, value: T, op: Op) -> T {
    let mut buffer = group.alloc(1000).unwrap();
    buffer.fill(value);
    group.allreduce(&mut buffer, op).unwrap();
    assert!(buffer.iter().all(|value| format!("{value:?}") == format!("{:?}", buffer[0])));
    buffer[0]
}

#[test]
fn every_type_and_operation_matches_the_oracle() {
    for job in jobs().chain([Job::new(1), Job::new(2)]) {
        job.run(|rank| {
            let group = &mut rank.init();
            macro_rules! types {
                ($($type:ty),*) => { $(every_operation::<$type>(group);)* };
            }
            types!(f16, bf16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64, bool);
        });
    }
}

#[test]
fn nan_wins_on_whichever_rank_it_is_and_integers_wrap() {
    for job in jobs() {
        job.run(|rank| {
            let group = &mut rank.init();
            for (holder, op) in
                (0..5).flat_map(|holder| [(holder, Op::Min), (holder, Op::Max), (holder, Op::Sum)])
            {
                let value =
                    if rank.index == holder { f32::from_bits(0xffc0_1234) } else { f32::INFINITY };
                assert_eq!(reduce(group, value, op).to_bits(), 0x7fc0_0000);
                assert!(reduce(group, bf16::from_f32(value), op).is_nan());
            }
            let infinities = [f64::INFINITY, 1.0, f64::NEG_INFINITY, 2.0, 3.0][rank.index];
            assert!(reduce(group, infinities, Op::Sum).is_nan());
            assert_eq!(reduce(group, infinities, Op::Min), f64::NEG_INFINITY);
            assert_eq!(reduce(group, i64::MAX, Op::Sum), i64::MAX - 4);
            assert_eq!(reduce(group, i8::MIN, Op::Prod), 0);
            assert_eq!(reduce(group, u64::MAX - rank.index as u64, Op::Min), u64::MAX - 4);
        });
    }
}

#[test]
fn half_precision_partials_neither_overflow_nor_round() {
    for job in jobs() {
        job.run(|rank| {
            let group = &mut rank.init();
            assert_eq!(reduce(group, f16::MAX, Op::Avg), f16::MAX);
            let cancelling = [60_000.0, 60_000.0, -60_000.0, -60_000.0, 1.0][rank.index];
            assert_eq!(reduce(group, f16::from_f32(cancelling), Op::Sum), f16::ONE);
            // In bf16, 256 + 1 is 256.
            let small_steps = [256.0, 1.0, 1.0, 1.0, 1.0][rank.index];
            assert_eq!(reduce(group, bf16::from_f32(small_steps), Op::Sum), bf16::from_f32(260.0));
        });
    }
}

#[test]
fn inexact_sums_have_the_same_bits_on_every_rank_and_every_time() {
    for job in jobs() {
        job.run(|rank| {
            let mut group = rank.init();
            let input: Vec<f32> = (0..300_001)
                .map(|index| oracle::bits(rank.index, index, 0) as i32 as f32 / 7.0)
                .collect();
            let mut bits_of_sum = || {
                let mut sum = group.alloc(input.len()).unwrap();
                sum.copy_from_slice(&input);
                group.allreduce(&mut sum, Op::Sum).unwrap();
                sum.iter().map(|value| value.to_bits()).collect::<Vec<_>>()
            };
            let (ours, mut first_ranks) = (bits_of_sum(), bits_of_sum());
            group.broadcast(&mut first_ranks, 0).unwrap();
            assert!(ours == first_ranks);
        });
    }
}
