//! Every instruction set of this CPU against a scalar oracle, bit for bit.

#![allow(unsafe_code)]

mod case;
mod narrow;
mod oracle;
mod scale;
mod values;

use self::case::Case;
use self::oracle::{float_bits, is_float, is_legal, stored_as};
use self::values::{Random, edges};
use super::Form::{Element, Partial};
use super::environment::register;
use super::reducer::ALIGN_COUNT_MIN;
use super::tree::TILE_BYTES;
use super::{DType, Form, Op, Reducer};

const FORMS: [Form; 2] = [Element, Partial];
const HALVES: [DType; 2] = [DType::F16, DType::Bf16];

/// Flush to zero; denormals are zero; round down, up and to zero; trap everything; all at once.
#[cfg(target_arch = "x86_64")]
const MODES: [register::Bits; 7] = [0x9f80, 0x1fc0, 0x3f80, 0x5f80, 0x7f80, 0x0000, 0xe040];
/// Flush to zero, and for f16; round up, down and to zero; default NaN; Arm's own f16; traps.
#[cfg(target_arch = "aarch64")]
const MODES: [register::Bits; 8] =
    [1 << 24, 1 << 19, 1 << 22, 2 << 22, 3 << 22, 1 << 25, 1 << 26, 0x9f00];

fn pairs() -> impl Iterator<Item = (DType, Op)> {
    DType::ALL.into_iter().flat_map(|dtype| Op::ALL.map(|op| (dtype, op)))
}

fn legal_pairs() -> impl Iterator<Item = (DType, Op)> {
    pairs().filter(|&(dtype, op)| is_legal(dtype, op))
}

/// Random values, forms and rank count, with about half of the targets in place.
fn random_case(
    random: &mut Random,
    (dtype, op): (DType, Op),
    [sources, targets, count]: [usize; 3],
) -> Case {
    let columns = (0..sources).map(|_| {
        let form = random.pick(&FORMS);
        (form, (0..count).map(|_| random.value(stored_as(dtype, form), sources)).collect())
    });
    let mut case = Case::new(dtype, op, columns.collect(), random.pick(&FORMS));
    case.ranks = random.pick(&[1, 2, 3, 7, 8, 1000, 1024]);
    let target = |_| {
        let source = random.below(2 * sources);
        let (form, _) = case.sources.get(source)?;
        (dtype.bytes(*form) == dtype.bytes(case.form)).then_some(source)
    };
    case.targets = (0..targets).map(target).collect();
    case
}

#[test]
fn lengths_around_every_block_match_the_oracle() {
    let random = &mut Random(1);
    for pair in legal_pairs() {
        for count in (0..=70).chain(127..=133) {
            for (sources, targets) in [(1, 1), (2, 1), (2, 2)] {
                random_case(random, pair, [sources, targets, count]).check(random);
            }
        }
    }
}

#[test]
fn lengths_around_every_tile_match_the_oracle() {
    let random = &mut Random(2);
    for pair in legal_pairs() {
        let tile = TILE_BYTES / pair.0.bytes(Partial);
        for count in [0, 1, tile - 1, tile, tile + 1, 2 * tile, 3 * tile + 21] {
            for (sources, targets) in [(1, 2), (2, 3), (3, 1), (6, 5)] {
                random_case(random, pair, [sources, targets, count]).check(random);
            }
        }
    }
}

#[test]
fn lengths_that_align_the_target_match_the_oracle() {
    let random = &mut Random(9);
    for pair in legal_pairs() {
        for count in ALIGN_COUNT_MIN - 1..ALIGN_COUNT_MIN + 7 {
            for targets in [1, 2] {
                random_case(random, pair, [2, targets, count]).check(random);
            }
        }
    }
}

#[test]
fn any_number_of_sources_and_targets_keeps_the_tree_order() {
    let random = &mut Random(3);
    for pair in legal_pairs() {
        for sources in (1..=17).chain([31, 33, 100, 513, 1023, 1024]) {
            let targets = random.pick(&[1, 2, sources]);
            random_case(random, pair, [sources, targets, 21]).check(random);
        }
    }
    random_case(random, (DType::Bf16, Op::Sum), [1024, 1024, TILE_BYTES / 4 + 1]).check(random);
}

/// Every pair of special values, in every mix of forms.
fn edge_cases(dtype: DType, op: Op) -> impl Iterator<Item = Case> {
    let signed_edges = move |form| {
        let sign = 1 << (8 * dtype.bytes(form) - 1);
        edges(stored_as(dtype, form)).map(|bits| [bits, bits | sign]).concat()
    };
    (0..8).map(move |mix: usize| {
        let [a, b, form] = [0, 1, 2].map(|bit| FORMS[(mix >> bit) & 1]);
        let (left, right) = (signed_edges(a), signed_edges(b));
        let slow = left.iter().flat_map(|&bits| vec![bits; right.len()]).collect();
        Case::new(dtype, op, vec![(a, slow), (b, right.repeat(left.len()))], form)
    })
}

#[test]
fn every_pair_of_special_values_matches_the_oracle_in_place_and_out() {
    let random = &mut Random(4);
    for mut case in legal_pairs().flat_map(|(dtype, op)| edge_cases(dtype, op)) {
        case.check(random);
        let [a, b] = [0, 1].map(|source| (case.sources[source].0 == case.form).then_some(source));
        for targets in [vec![a], vec![b], vec![a, b], vec![b, a]] {
            case.targets = targets;
            case.check(random);
        }
    }
}

#[test]
fn the_callers_floating_point_modes_change_nothing_and_are_kept() {
    let random = &mut Random(5);
    for (dtype, op) in legal_pairs().filter(|&(dtype, _)| is_float(dtype)) {
        let shapes = [1, 2, 5].map(|sources| random_case(random, (dtype, op), [sources, 2, 101]));
        for mut case in edge_cases(dtype, op).chain(shapes) {
            for modes in MODES {
                case.modes = Some(modes);
                case.check(random);
            }
        }
    }
}

#[test]
fn every_half_converts_exactly() {
    let random = &mut Random(6);
    for (dtype, form) in HALVES.into_iter().flat_map(|dtype| FORMS.map(|form| (dtype, form))) {
        Case::new(dtype, Op::Sum, vec![(Element, (0..1 << 16).collect())], form).check(random);
    }
}

#[test]
fn partials_at_and_beside_every_tie_round_to_nearest_even() {
    let random = &mut Random(7);
    // Each half, and each midpoint of two, is an f32 whose low 12 (f16) or 15 (bf16) bits are zero.
    for (dtype, zeros) in [(DType::F16, 12), (DType::Bf16, 15)] {
        let ties = (0..=u32::MAX).step_by(1 << zeros);
        let values = ties.flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]).map(u64::from);
        Case::new(dtype, Op::Sum, vec![(Partial, values.collect())], Element).check(random);
    }
}

/// Checks a finished reduction against a result worked out on paper, and so checks the oracle.
fn assert_gives(dtype: DType, op: Op, inputs: &[f64], expected: f64) {
    let sources = inputs.iter().map(|&input| (Element, vec![float_bits(dtype, input); 21]));
    let result = Case::new(dtype, op, sources.collect(), Element).check(&mut Random(8));
    assert_eq!(result, [float_bits(dtype, expected); 21], "{op} of {dtype} {inputs:?}");
}

#[test]
fn partials_of_halves_neither_overflow_nor_round() {
    assert_gives(DType::F16, Op::Avg, &[65504.0; 2], 65504.0);
    assert_gives(DType::F16, Op::Avg, &[65504.0; 7], 65504.0);
    assert_gives(DType::F16, Op::Sum, &[60000.0, 60000.0, -60000.0], 60000.0);
    assert_gives(DType::F16, Op::Sum, &[60000.0, 60000.0], f64::INFINITY);
    assert_gives(DType::F16, Op::Sum, &[2048.0, 1.0, 1.0], 2050.0);
    assert_gives(DType::Bf16, Op::Sum, &[256.0, 1.0, 1.0], 258.0);
}

#[test]
fn neighbours_are_paired_first() {
    assert_gives(DType::F32, Op::Sum, &[1e30, 1.0, -1e30, 1.0], 0.0);
    assert_gives(DType::F32, Op::Sum, &[1e30, 1.0, -1e30, 1.0, 3.0], 3.0);
}

#[test]
fn negative_zero_is_less_than_positive_zero() {
    for zeros in [[0.0, -0.0], [-0.0, 0.0]] {
        assert_gives(DType::F32, Op::Min, &zeros, -0.0);
        assert_gives(DType::F32, Op::Max, &zeros, 0.0);
    }
}

#[test]
fn illegal_pairs_are_refused_with_advice() {
    for (dtype, op) in pairs() {
        assert_eq!(Reducer::new(dtype, op, 2).is_ok(), is_legal(dtype, op), "{op} of {dtype}");
    }
    assert_eq!(
        Reducer::new(DType::I32, Op::Avg, 2).unwrap_err().to_string(),
        "avg is not defined for i32; use sum and then divide, or convert to a floating-point type"
    );
}
