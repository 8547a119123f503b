//! f32 in 16 bits.

use super::MODES;
use super::case::{DETECTED, Memory, under_modes};
use super::oracle;
use super::values::{Random, edges};
use crate::reduce::Form::{Element, Partial};
use crate::reduce::environment::register;
use crate::reduce::narrow::convert;
use crate::reduce::reducer::NO_MIRROR;
use crate::reduce::{DType, Narrow, Op};

const FORMATS: [(Narrow, DType); 2] = [(Narrow::Bf16, DType::Bf16), (Narrow::F16, DType::F16)];

/// Encodes, decodes and rounds `values`, through the methods and with every instruction set, and
/// checks every byte of every buffer.
fn check(random: &mut Random, values: &[u64], modes: Option<register::Bits>) {
    let count = values.len();
    for (narrow, dtype) in FORMATS {
        let converted = |values: &[u64], from, to| {
            let one = |&bits| oracle::reduce(dtype, Op::Sum, 1, 1.0, &[(bits, from)], to);
            Vec::from_iter(values.iter().map(one))
        };
        let halves = converted(values, Partial, Element);
        let singles = converted(&halves, Element, Partial);
        let wrong = Vec::from_iter(halves.iter().map(|bits| !bits));

        let mut before = Memory::default();
        let offsets = [(4, values), (2, &wrong), (4, &wrong), (4, values)]
            .map(|(bytes, values)| before.add(random, bytes, values));
        let mut expected = before.clone();
        for (offset, (bytes, values)) in
            offsets.into_iter().zip([(4, &singles), (2, &halves), (4, &singles), (4, &singles)])
        {
            expected.write(offset, bytes, values);
        }

        for set in DETECTED.iter().map(Some).chain([None]) {
            let mut memory = before.clone();
            let base = memory.0.as_mut_ptr();
            let [sent, wire, received, kept] = offsets.map(|offset| base.wrapping_add(offset));
            // SAFETY: the set was detected, the buffers lie apart in `memory`, and nothing but the
            // conversions runs under the modes.
            unsafe {
                under_modes(modes, || match set.map(|set| set.table.conversions(narrow)) {
                    Some(kernels) => {
                        convert(kernels.round, sent, [sent, wire], count);
                        convert(kernels.widen, wire, [received, NO_MIRROR], count);
                        convert(kernels.round, kept, [kept, NO_MIRROR], count);
                    }
                    None => {
                        narrow.encode(sent, wire, count);
                        narrow.decode(wire, received, count);
                        narrow.round(kept, count);
                    }
                });
            }
            let byte = memory.0.iter().zip(&expected.0).position(|(got, wanted)| got != wanted);
            let set = set.map(|set| set.name);
            assert_eq!(byte, None, "{set:?}: {count} {dtype} at {offsets:?}, modes {modes:x?}");
        }
    }
}

#[test]
fn lengths_around_every_block_match_the_oracle() {
    let random = &mut Random(20);
    for count in (0..=70).chain(127..=133) {
        let values = Vec::from_iter((0..count).map(|_| random.value(DType::F32, 1)));
        check(random, &values, None);
    }
}

#[test]
fn values_at_and_beside_every_tie_round_to_nearest_even() {
    let ties = (0..=u32::MAX).step_by(1 << 12);
    let values = ties.flat_map(|tie| [tie.wrapping_sub(1), tie, tie + 1]).map(u64::from);
    check(&mut Random(21), &Vec::from_iter(values), None);
}

#[test]
fn the_callers_floating_point_modes_change_nothing_and_are_kept() {
    let random = &mut Random(22);
    let mut values = edges(DType::F32).map(|bits| [bits, bits | 1 << 31]).concat();
    values.extend((0..1001).map(|_| random.bits() >> 32));
    for modes in MODES {
        check(random, &values, Some(modes));
    }
}
