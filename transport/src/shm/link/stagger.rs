//! When to take the first look at a message that is being written at this very moment.
//!
//! A writer claims its next cell beforehand, so that a message costs one trip between the cores. A
//! reader that looks a little too early takes the cell away, and it then costs two. Ranks that
//! exchange in a tight loop would do so every time. Waiting some 50 ns first cut such an exchange from
//! 0.32 to 0.24 µs between distant cores, and added a third between close ones, so the wait is learned.

/// The wait is kept in such fractions of a pause.
const STEPS: u32 = 16;
const PAUSES_MAX: u32 = 8;

#[derive(Default)]
pub(super) struct Stagger(u32);

impl Stagger {
    #[inline(always)]
    pub(super) fn wait(&self) {
        (0..self.0 / STEPS).for_each(|_| std::hint::spin_loop());
    }

    /// After so many looks in vain. A peer that needed many was late, and no wait would have helped.
    #[inline(always)]
    pub(super) fn learn(&mut self, misses: u32) {
        self.0 = match misses {
            1..=PAUSES_MAX => (self.0 + STEPS / 2).min(PAUSES_MAX * STEPS),
            _ => self.0.saturating_sub(1),
        };
    }
}
