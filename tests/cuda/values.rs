//! Inputs as bytes, for tests that run over every type.

use ringfold::{Op, bf16, f16};
use ringfold_engine::reduce::{DType, Form, Reducer};
use ringfold_tests::oracle::{self, Sample};

/// Values repeat after so many. It is prime, so a misplaced block never looks right.
const PERIOD: usize = 4099;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Values {
    /// Every order of reduction gives the same bits.
    Exact,
    /// Only one order does, and there are NaNs, infinities, zeros and subnormals of both signs.
    Awkward,
}

pub(crate) fn operations(dtype: DType) -> impl Iterator<Item = Op> {
    Op::ALL.into_iter().filter(move |&op| Reducer::new(dtype, op, 1).is_ok())
}

impl Values {
    pub(crate) fn bytes(self, dtype: DType, op: Op, rank: usize, count: usize) -> Vec<u8> {
        let width = dtype.bytes(Form::Element);
        let value = |index| {
            let bits = oracle::bits(rank, index, count);
            // Runs of values are tiny or special on every rank, even if the ranks are a bit askew.
            match (self, index / 13 % 8) {
                (Self::Awkward, kind) if dtype.is_float() => awkward(dtype, kind, bits),
                (Self::Awkward, 0) if dtype == DType::Bool => bits,
                _ => exact(dtype, op, bits),
            }
        };
        let period = (0..count.min(PERIOD)).map(value);
        let period = period.flat_map(|bits| bits.to_le_bytes().into_iter().take(width));
        let mut bytes = period.collect::<Vec<_>>().repeat(count.div_ceil(PERIOD));
        bytes.truncate(count * width);
        bytes
    }
}

fn exact(dtype: DType, op: Op, bits: u64) -> u64 {
    match dtype {
        DType::F16 => f16::sample(bits, op).to_bits().into(),
        DType::Bf16 => bf16::sample(bits, op).to_bits().into(),
        DType::F32 => f32::sample(bits, op).to_bits().into(),
        DType::F64 => f64::sample(bits, op).to_bits(),
        DType::Bool => bool::sample(bits, op).into(),
        _ => u64::sample(bits, op),
    }
}

fn awkward(dtype: DType, kind: usize, bits: u64) -> u64 {
    let (exponent_bits, fraction_bits) = match dtype {
        DType::F16 => (5, 10),
        DType::Bf16 => (8, 7),
        DType::F32 => (8, 23),
        _ => (11, 52),
    };
    let (top, fraction) = ((1 << exponent_bits) - 1, bits & ((1 << fraction_bits) - 1));
    let (sign, choice) = (bits >> 63, bits >> 52 & 0x7ff);
    let (exponent, fraction) = match (kind, choice % 16) {
        (0, _) => (choice % 2, fraction),
        (1, 0) => (top, fraction),
        (1, 1) => (top, 0),
        (1, 2..5) => (top - 1, fraction),
        (1, _) => (0, 0),
        _ => (top / 2 - 4 + choice % 8, fraction),
    };
    (sign << exponent_bits | exponent) << fraction_bits | fraction
}

#[track_caller]
pub(crate) fn assert_same(found: &[u8], expected: &[u8], what: impl std::fmt::Debug) {
    if found != expected {
        let at =
            found.iter().zip(expected).position(|(found, expected)| found != expected).unwrap();
        let [found, expected] = [found, expected].map(|bytes| &bytes[at..bytes.len().min(at + 16)]);
        panic!("{what:?}: from byte {at} on, the GPU has {found:x?} and the CPU {expected:x?}");
    }
}
