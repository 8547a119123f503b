//! One call of `reduce`, run on every instruction set and compared with the oracle.

use std::io::{self, Write};
use std::sync::LazyLock;

use super::oracle;
use super::values::Random;
use crate::reduce::environment::register;
use crate::reduce::isa::{self, InstructionSet};
use crate::reduce::{DType, Form, Op, Operand, Reducer};

pub(super) static DETECTED: LazyLock<Vec<&InstructionSet>> = LazyLock::new(|| {
    for InstructionSet { name, .. } in isa::ALL.iter().filter(|set| !(set.detected)()) {
        // Not `eprintln!`, which the harness would swallow.
        writeln!(io::stderr(), "skipped the {name} kernels: this CPU lacks {name}").unwrap();
    }
    isa::ALL.iter().copied().filter(|set| (set.detected)()).collect()
});

pub(super) struct Case {
    pub(super) dtype: DType,
    pub(super) op: Op,
    pub(super) ranks: u32,
    pub(super) factor: Option<f64>,
    pub(super) sources: Vec<(Form, Vec<u64>)>,
    /// For each target, the source that it overwrites, if any.
    pub(super) targets: Vec<Option<usize>>,
    pub(super) form: Form,
    /// The caller's MXCSR or FPCR, if not the usual one.
    pub(super) modes: Option<register::Bits>,
}

impl Case {
    /// These sources into one separate target.
    pub(super) fn new(dtype: DType, op: Op, sources: Vec<(Form, Vec<u64>)>, form: Form) -> Self {
        let ranks = sources.len() as u32;
        Self { dtype, op, ranks, factor: None, sources, targets: vec![None], form, modes: None }
    }

    /// Checks every byte of every buffer, and returns the result.
    pub(super) fn check(&self, random: &mut Random) -> Vec<u64> {
        let Self { dtype, op, ranks, factor, form, .. } = *self;
        let count = self.sources[0].1.len();
        let mut inputs = Vec::new();
        let result = Vec::from_iter((0..count).map(|index| {
            inputs.clear();
            inputs.extend(self.sources.iter().map(|(form, values)| (values[index], *form)));
            oracle::reduce(dtype, op, ranks, factor.unwrap_or(1.0), &inputs, form)
        }));

        let mut before = Memory::default();
        let mut add = |form, values: &[u64]| before.add(random, dtype.bytes(form), values);
        let sources = Vec::from_iter(self.sources.iter().map(|(f, values)| (add(*f, values), *f)));
        let wrong = Vec::from_iter(result.iter().map(|bits| !bits));
        let targets = Vec::from_iter(self.targets.iter().map(|overwrites| match overwrites {
            Some(source) => sources[*source].0,
            None => add(form, &wrong),
        }));
        let mut expected = before.clone();
        targets.iter().for_each(|&offset| expected.write(offset, dtype.bytes(form), &result));

        for set in &*DETECTED {
            let mut memory = before.clone();
            self.run(set, &mut memory, &sources, &targets);
            if memory != expected {
                let byte = memory.0.iter().zip(&expected.0).position(|(a, b)| a != b).unwrap();
                panic!(
                    "{}: {op} of {count} {dtype} over {ranks} ranks by {factor:?}, from {sources:?} \
                     to {form:?} at {targets:?}, modes {:x?}: from byte {byte}, got {:02x?}, not \
                     {:02x?}",
                    set.name,
                    self.modes,
                    &memory.0[byte..][..8],
                    &expected.0[byte..][..8],
                );
            }
        }
        result
    }

    fn run(
        &self,
        set: &InstructionSet,
        memory: &mut Memory,
        sources: &[(usize, Form)],
        targets: &[usize],
    ) {
        let base = memory.0.as_mut_ptr();
        let operand = |&(offset, form)| Operand { data: base.wrapping_add(offset), form };
        let sources = Vec::from_iter(sources.iter().map(operand));
        let targets = Vec::from_iter(targets.iter().map(|&offset| base.wrapping_add(offset)));
        // SAFETY: the set was detected. The buffers lie in `memory`, disjoint or exactly in place.
        // Nothing but the reducer runs under the case's modes.
        unsafe {
            let plain = Reducer::on(set, self.dtype, self.op, self.ranks).unwrap();
            under_modes(self.modes, || {
                let reducer = self.factor.map_or(plain, |factor| plain.scaled(factor).unwrap());
                reducer.reduce(&sources, &targets, self.form, self.sources[0].1.len());
            });
        }
    }
}

/// Runs `action` with this MXCSR or FPCR, and checks that it is kept.
///
/// # Safety
///
/// `action` does not depend on the floating-point modes.
pub(super) unsafe fn under_modes(modes: Option<register::Bits>, action: impl FnOnce()) {
    let usual = register::read();
    // SAFETY: the caller's promise.
    unsafe { register::write(modes.unwrap_or(usual)) };
    // A CPU may ignore some of the bits, as most Arm cores do those that enable traps.
    let given = register::read();
    action();
    let left = register::read();
    // SAFETY: the thread was running under these.
    unsafe { register::write(usual) };
    assert_eq!(left & register::MODES, given & register::MODES, "the caller's modes changed");
}

/// Buffers at random alignments, with guard bytes around each.
#[derive(Clone, Default, PartialEq)]
pub(super) struct Memory(pub(super) Vec<u8>);

impl Memory {
    const GUARD: u8 = 0xa5;
    const GUARD_BYTES: usize = 64;

    pub(super) fn add(&mut self, random: &mut Random, value_bytes: usize, values: &[u64]) -> usize {
        let offset = self.0.len() + Self::GUARD_BYTES + random.below(64);
        self.0.resize(offset + values.len() * value_bytes + Self::GUARD_BYTES, Self::GUARD);
        self.write(offset, value_bytes, values);
        offset
    }

    pub(super) fn write(&mut self, offset: usize, value_bytes: usize, values: &[u64]) {
        for (place, value) in self.0[offset..].chunks_mut(value_bytes).zip(values) {
            place.copy_from_slice(&value.to_le_bytes()[..value_bytes]);
        }
    }
}
