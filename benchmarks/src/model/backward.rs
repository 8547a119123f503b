//! A stand-in for a backward pass.
//!
//! It is an amount of arithmetic, not of time. A loop that watched the clock would lose nothing
//! when the transfer took its core, and so would show that cost as hidden.

use std::hint::black_box;

use ringfold::{Group, Op, Result};

use super::trial::timed;
use crate::measure::percentile;

const FIRST_GUESS: f64 = 1e5;
/// For each correction of the guess. The first ones only find the scale.
const TRIALS: [usize; 3] = [1, 1, 5];

#[derive(Clone, Copy, Default)]
pub(super) struct Backward {
    turns_per_element: f64,
}

impl Backward {
    /// A pass over so many `elements` that takes the slowest rank `seconds`, when all run it at once.
    pub(super) fn lasting(group: &mut Group, seconds: f64, elements: usize) -> Result<Self> {
        let mut pass = Self { turns_per_element: FIRST_GUESS / elements as f64 };
        for trials in TRIALS {
            let trials = (0..trials).map(|_| {
                timed(group, |_| {
                    pass.compute(elements);
                    Ok(())
                })
            });
            let mut taken = trials.collect::<Result<Vec<_>>>()?;
            group.allreduce(&mut taken, Op::Max)?;
            pass.turns_per_element *= seconds / percentile(&mut taken, 50);
        }
        Ok(pass)
    }

    /// Keeps the core busy for a tensor of `count` elements.
    #[inline(never)]
    pub(super) fn compute(self, count: usize) {
        let turns = (self.turns_per_element * count as f64) as u64;
        // Each turn needs the last one's result, so none can be skipped or run beside another.
        let turn = |bits: u64, _| (bits ^ bits >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        black_box((0..turns).fold(black_box(1), turn));
    }
}
