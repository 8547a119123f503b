//! Reductions that end with a factor.

use super::case::Case;
use super::oracle::{float_bits, is_float};
use super::values::Random;
use super::{MODES, edge_cases, legal_pairs, random_case};
use crate::reduce::Form::Element;
use crate::reduce::reducer::ALIGN_COUNT_MIN;
use crate::reduce::{DType, Op, Operand, Reducer};

/// Among them are some that f32 must round, and some that make subnormals or overflow.
const FACTORS: [f64; 9] = [1.0, 0.1, -3.0, 0.0, 1.0 / 65536.0, 1e-39, 1e38, 1e-310, 1e308];

fn float_pairs() -> impl Iterator<Item = (DType, Op)> {
    legal_pairs().filter(|&(dtype, _)| is_float(dtype))
}

#[test]
fn every_shape_and_length_matches_the_oracle() {
    let random = &mut Random(10);
    for pair in float_pairs() {
        for count in (0..=37).chain([ALIGN_COUNT_MIN + 3]) {
            for (sources, targets) in [(1, 1), (1, 2), (2, 1), (2, 2), (5, 3)] {
                let case = random_case(random, pair, [sources, targets, count]);
                Case { factor: Some(random.pick(&FACTORS)), ..case }.check(random);
            }
        }
    }
}

#[test]
fn special_values_match_the_oracle_in_any_floating_point_mode() {
    let random = &mut Random(11);
    for mut case in float_pairs().flat_map(|(dtype, op)| edge_cases(dtype, op)) {
        for factor in FACTORS {
            (case.factor, case.modes) = (Some(factor), Some(random.pick(&MODES)));
            case.check(random);
        }
    }
}

#[test]
fn halves_are_rounded_only_after_the_factor() {
    for (dtype, op, inputs, factor, expected) in [
        (DType::F16, Op::Sum, [60000.0, 60000.0], 0.25, 30000.0),
        // Rounding 257 first would give 768.
        (DType::Bf16, Op::Sum, [256.0, 1.0], 3.0, 772.0),
        (DType::Bf16, Op::Avg, [256.0, 1.0], 6.0, 772.0),
    ] {
        let sources = inputs.map(|input| (Element, vec![float_bits(dtype, input); 21]));
        let case = Case { factor: Some(factor), ..Case::new(dtype, op, sources.into(), Element) };
        assert_eq!(case.check(&mut Random(12)), [float_bits(dtype, expected); 21]);
    }
}

#[test]
fn a_second_factor_replaces_the_first() {
    let doubling = Reducer::new(DType::F32, Op::Sum, 1).unwrap().scaled(2.0).unwrap();
    for factor in [1.0, 3.0] {
        let mut value = 5f32;
        let data = (&raw mut value).cast::<u8>();
        let (reducer, source) = (doubling.scaled(factor).unwrap(), Operand { data, form: Element });
        // SAFETY: one f32, in place.
        unsafe { reducer.reduce(&[source], &[data], Element, 1) };
        assert_eq!(f64::from(value), 5.0 * factor);
    }
}

#[test]
fn only_floating_point_types_take_a_factor() {
    for (dtype, op) in legal_pairs() {
        for factor in [1.0, 2.0] {
            let scaled = Reducer::new(dtype, op, 2).unwrap().scaled(factor);
            assert_eq!(scaled.is_some(), is_float(dtype), "{op} of {dtype}");
        }
    }
}
