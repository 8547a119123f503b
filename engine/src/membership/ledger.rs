//! A lane's recent calls, written by the thread that drives it and read by the agent.

use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};

use serde::{Deserialize, Serialize};

use crate::call::Signature;

/// No rank gets more than this many calls ahead of another.
pub(crate) const LEAD_MAX: u32 = 128;

/// Enough to hold any call that another rank can still be in.
const HISTORY: u64 = 2 * LEAD_MAX as u64;

/// How far a member has got.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Standing {
    /// The number and the signature of the last call that it began.
    pub(super) last: Option<(u64, Signature)>,
    /// Whether it has yet to finish that call.
    pub(super) busy: bool,
}

impl Standing {
    /// The number of the first call that it has not finished.
    pub(super) fn unfinished(&self) -> u64 {
        self.last.map_or(0, |(number, _)| number.saturating_add(u64::from(!self.busy)))
    }
}

/// Calls are numbered from 0, which is the barrier that opens a view. A side lane counts that too.
pub(crate) struct Ledger {
    /// Twice the calls finished, plus one during a call.
    progress: AtomicU64,
    history: [[AtomicU32; 4]; HISTORY as usize],
}

impl Ledger {
    pub(crate) fn new() -> Self {
        Self { progress: AtomicU64::new(0), history: std::array::from_fn(|_| Default::default()) }
    }

    #[inline]
    pub(crate) fn begin(&self, number: u64, signature: &Signature) {
        // A reader that sees the new words also sees that the call they replace is too old.
        fence(Release);
        let entry = &self.history[(number % HISTORY) as usize];
        entry.iter().zip(signature).for_each(|(word, &value)| word.store(value, Relaxed));
        self.progress.store(2 * number + 1, Release);
    }

    #[inline]
    pub(crate) fn finish(&self, number: u64) {
        self.progress.store(2 * number + 2, Release);
    }

    /// The signature of a call, if it has begun and is recent.
    pub(crate) fn call(&self, number: u64) -> Option<Signature> {
        let begun = || self.progress.load(Acquire).div_ceil(2);
        if number >= begun() {
            return None;
        }
        let signature =
            self.history[(number % HISTORY) as usize].each_ref().map(|word| word.load(Relaxed));
        fence(Acquire);
        (begun() - number < HISTORY).then_some(signature)
    }

    /// The number of the first call that has not finished.
    pub(crate) fn unfinished(&self) -> u64 {
        self.progress.load(Acquire) / 2
    }

    pub(super) fn standing(&self) -> Standing {
        loop {
            let progress = self.progress.load(Acquire);
            let Some(number) = progress.div_ceil(2).checked_sub(1) else {
                return Standing::default();
            };
            if let Some(signature) = self.call(number) {
                return Standing { last: Some((number, signature)), busy: progress % 2 == 1 };
            }
        }
    }
}
