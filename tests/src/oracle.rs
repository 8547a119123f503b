//! Inputs, and the results that they should give, worked out with none of ringfold's code.
//!
//! Floating-point inputs are small whole numbers or powers of two, so that every order of reduction
//! gives the same exact value. That is then rounded once.

use std::fmt::Debug;

use ringfold::{Element, Group, Op, bf16, f16};

/// Values repeat after so many elements. It is prime, so a misplaced block never looks right.
const PERIOD: usize = 4099;

/// A type that the oracle knows.
pub trait Sample: Element + Default + PartialEq + Debug {
    /// The operations that make sense for it.
    const OPS: &[Op];
    /// An input, from random bits.
    fn sample(bits: u64, op: Op) -> Self;
    /// The result for these inputs.
    fn reduce(values: &[Self], op: Op) -> Self;
}

macro_rules! integers {
    ($($type:ty),*) => {$(
        impl Sample for $type {
            const OPS: &[Op] = &[Op::Sum, Op::Prod, Op::Min, Op::Max, Op::And, Op::Or, Op::Xor];

            fn sample(bits: u64, op: Op) -> Self {
                let (one, other, third) = (bits as Self, bits.rotate_left(21) as Self, bits.rotate_left(42) as Self);
                // Plain random bits would soon make each of these results all zeroes or all ones.
                match op {
                    Op::Prod => one | 1,
                    Op::And => one | other | third,
                    Op::Or => one & other & third,
                    _ => one,
                }
            }

            fn reduce(values: &[Self], op: Op) -> Self {
                let combine = |a: Self, b: Self| match op {
                    Op::Sum => a.wrapping_add(b),
                    Op::Prod => a.wrapping_mul(b),
                    Op::Min => a.min(b),
                    Op::Max => a.max(b),
                    Op::And => a & b,
                    Op::Or => a | b,
                    _ => a ^ b,
                };
                values.iter().copied().reduce(combine).unwrap()
            }
        }
    )*};
}

macro_rules! floats {
    ($($type:ty: $limit:literal, $round:expr;)*) => {$(
        impl Sample for $type {
            const OPS: &[Op] = &[Op::Sum, Op::Avg, Op::Prod, Op::Min, Op::Max];

            fn sample(bits: u64, op: Op) -> Self {
                let whole = (bits % (2 * $limit + 1)) as f64 - $limit as f64;
                $round(if op == Op::Prod { [1.0, -1.0, 2.0, 0.5, -0.5, -2.0][bits as usize % 6] } else { whole })
            }

            fn reduce(values: &[Self], op: Op) -> Self {
                let exact = values.iter().map(|&value| f64::from(value));
                $round(match op {
                    Op::Sum => exact.sum(),
                    Op::Avg => exact.sum::<f64>() / values.len() as f64,
                    Op::Prod => exact.product(),
                    Op::Min => exact.fold(f64::INFINITY, f64::min),
                    _ => exact.fold(f64::NEG_INFINITY, f64::max),
                })
            }
        }
    )*};
}

integers!(i8, i16, i32, i64, u8, u16, u32, u64);
floats! {
    f16: 2047u64, |exact: f64| f16::from_f32(exact as f32);
    bf16: 255u64, |exact: f64| bf16::from_f32(exact as f32);
    f32: 65_535u64, |exact: f64| exact as f32;
    f64: 1_000_000_000_000u64, std::convert::identity::<f64>;
}

impl Sample for bool {
    const OPS: &[Op] = &[Op::Min, Op::Max, Op::And, Op::Or, Op::Xor];

    fn sample(bits: u64, op: Op) -> Self {
        bits.is_multiple_of(8) != matches!(op, Op::And | Op::Min)
    }

    fn reduce(values: &[Self], op: Op) -> Self {
        let trues = values.iter().filter(|&&value| value).count();
        match op {
            Op::And | Op::Min => trues == values.len(),
            Op::Or | Op::Max => trues > 0,
            _ => trues % 2 == 1,
        }
    }
}

/// Well-mixed bits for one element of one rank's input.
pub fn bits(rank: usize, index: usize, salt: usize) -> u64 {
    [rank, index, salt].iter().fold(0x243f_6a88_85a3_08d3, |state, &word| {
        let mixed = u128::from(state ^ word as u64) * 0x9e37_79b9_7f4a_7c15;
        mixed as u64 ^ (mixed >> 64) as u64
    })
}

/// One period of a rank's input. It depends on the length, so that no two calls have the same.
fn period<T: Sample>(rank: usize, count: usize, op: Op) -> Vec<T> {
    (0..count.min(PERIOD)).map(|index| T::sample(bits(rank, index, count), op)).collect()
}

/// Writes a rank's input.
pub fn fill<T: Sample>(buffer: &mut [T], rank: usize, op: Op) {
    let values = period(rank, buffer.len(), op);
    buffer.chunks_mut(PERIOD).for_each(|part| part.copy_from_slice(&values[..part.len()]));
}

/// Asserts that a buffer holds the reduction of these ranks' inputs.
#[track_caller]
pub fn assert_reduced<T: Sample>(buffer: &[T], ranks: std::ops::Range<usize>, op: Op) {
    let inputs: Vec<Vec<T>> = ranks.map(|rank| period(rank, buffer.len(), op)).collect();
    let column = |index| {
        T::reduce(&inputs.iter().map(|input: &Vec<T>| input[index]).collect::<Vec<_>>(), op)
    };
    let expected: Vec<T> = (0..buffer.len().min(PERIOD)).map(column).collect();
    for (lap, part) in buffer.chunks(PERIOD).enumerate() {
        if let Some(index) =
            part.iter().zip(&expected).position(|(found, expected)| found != expected)
        {
            let what = format!("{op} of {} {}", buffer.len(), std::any::type_name::<T>());
            panic!(
                "{what}: element {} is {:?}, not {:?}",
                lap * PERIOD + index,
                part[index],
                expected[index]
            );
        }
    }
}

/// Runs an allreduce in place in `buffer`, and checks it.
pub fn allreduce<T: Sample>(group: &mut Group, buffer: &mut [T], op: Op) {
    fill(buffer, group.rank(), op);
    group.allreduce(buffer, op).unwrap();
    assert_reduced(buffer, 0..group.size(), op);
}

/// Runs an allreduce out of place, and checks the output and that the input is unchanged.
pub fn allreduce_into<T: Sample>(group: &mut Group, input: &mut [T], output: &mut [T], op: Op) {
    fill(input, group.rank(), op);
    group.allreduce_into(input, output, op).unwrap();
    assert_reduced(output, 0..group.size(), op);
    assert_reduced(input, group.rank()..group.rank() + 1, op);
}

/// Runs a broadcast, and checks it.
pub fn broadcast<T: Sample>(group: &mut Group, buffer: &mut [T], root: usize) {
    fill(buffer, group.rank(), Op::Max);
    group.broadcast(buffer, root).unwrap();
    assert_reduced(buffer, root..root + 1, Op::Max);
}

/// Of such different magnitudes that nearly any other order of addition gives other bits.
pub fn touchy(rank: usize, index: usize) -> f32 {
    let bits = bits(rank, index, 0);
    (bits as i32) as f32 * 2f32.powi((bits >> 32) as i32 % 8)
}
