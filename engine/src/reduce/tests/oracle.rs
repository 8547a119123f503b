//! What a reduction should give, one value at a time, sharing no code with the kernels.
//!
//! Values travel as their bits, in the low end of a `u64`.

use half::{bf16, f16};

use crate::reduce::{DType, Form, Op};

pub(super) fn is_float(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::Bf16 | DType::F32 | DType::F64)
}

pub(super) fn is_legal(dtype: DType, op: Op) -> bool {
    match op {
        Op::Min | Op::Max => true,
        Op::Sum | Op::Prod => dtype != DType::Bool,
        Op::Avg => is_float(dtype),
        Op::And | Op::Or | Op::Xor => !is_float(dtype),
    }
}

/// The type that values of `dtype` have in `form`.
pub(super) fn stored_as(dtype: DType, form: Form) -> DType {
    match (dtype, form) {
        (DType::F16 | DType::Bf16, Form::Partial) => DType::F32,
        _ => dtype,
    }
}

pub(super) fn reduce(
    dtype: DType,
    op: Op,
    ranks: u32,
    factor: f64,
    inputs: &[(u64, Form)],
    form: Form,
) -> u64 {
    if is_float(dtype) {
        return floats(dtype, op, ranks, factor, inputs, form);
    }
    let unused = 64 - 8 * dtype.bytes(form);
    let values = inputs.iter().map(|&(bits, _)| match dtype {
        DType::Bool => i128::from(bits != 0),
        DType::I8 | DType::I16 | DType::I32 | DType::I64 => {
            i128::from((bits << unused) as i64 >> unused)
        }
        _ => i128::from(bits),
    });
    let result = tree(values.collect(), |a, b| match op {
        Op::Sum => a + b,
        Op::Prod => a.wrapping_mul(b),
        Op::Min => a.min(b),
        Op::Max => a.max(b),
        Op::And => a & b,
        Op::Or => a | b,
        Op::Xor => a ^ b,
        Op::Avg => unreachable!(),
    });
    (result as u64) << unused >> unused
}

/// Works in f64, whose mantissa is long enough that rounding twice to f32 equals rounding once.
fn floats(
    dtype: DType,
    op: Op,
    ranks: u32,
    factor: f64,
    inputs: &[(u64, Form)],
    form: Form,
) -> u64 {
    let round = |x: f64| if dtype == DType::F64 { x } else { f64::from(x as f32) };
    let values = inputs.iter().map(|&(bits, form)| match stored_as(dtype, form) {
        DType::F16 => f64::from(f16::from_bits(bits as u16)),
        DType::Bf16 => f64::from(bf16::from_bits(bits as u16).to_f32()),
        DType::F32 => f64::from(f32::from_bits(bits as u32)),
        _ => f64::from_bits(bits),
    });
    let mut result = tree(values.collect(), |a, b| match op {
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Op::Sum | Op::Avg => round(a + b),
        Op::Prod => round(a * b),
        Op::Min => std::cmp::min_by(a, b, f64::total_cmp),
        Op::Max => std::cmp::max_by(a, b, f64::total_cmp),
        Op::And | Op::Or | Op::Xor => unreachable!(),
    });
    if (op, form) == (Op::Avg, Form::Element) {
        result = round(result / f64::from(ranks));
    }
    if form == Form::Element {
        result = round(result * round(factor));
    }
    match (stored_as(dtype, form), result.is_nan()) {
        (DType::F16, true) => 0x7e00,
        (DType::Bf16, true) => 0x7fc0,
        (DType::F32, true) => 0x7fc0_0000,
        (_, true) => 0x7ff8_0000_0000_0000,
        (stored, false) => float_bits(stored, result),
    }
}

pub(super) fn float_bits(dtype: DType, value: f64) -> u64 {
    match dtype {
        DType::F16 => f16::from_f32(value as f32).to_bits().into(),
        DType::Bf16 => bf16::from_f32(value as f32).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

/// Pairs 2i with 2i+1, carries an odd one up, and repeats.
fn tree<V: Copy>(mut level: Vec<V>, combine: impl Fn(V, V) -> V) -> V {
    while level.len() > 1 {
        let parents = level.len().div_ceil(2);
        for i in 0..parents {
            let left = level[2 * i];
            level[i] = level.get(2 * i + 1).map_or(left, |&right| combine(left, right));
        }
        level.truncate(parents);
    }
    level[0]
}
