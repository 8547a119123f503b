//! Scales, and where their labels go.

use crate::size;

/// The least part of the size axis that a label needs.
const LABEL_SHARE: f64 = 0.15;
const STEPS_MAX: f64 = 6.0;

pub(super) struct Axis {
    ends: [f64; 2],
    is_log: bool,
    pub(super) ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From the largest of `sizes` down, it labels each that has room.
    pub(super) fn sizes(sizes: &[usize]) -> Self {
        let ends = [sizes[0], sizes[sizes.len() - 1]].map(|bytes| bytes as f64);
        let mut axis = Self { ends, is_log: true, ticks: Vec::new() };
        for &bytes in sizes.iter().rev() {
            let share = axis.share(bytes as f64);
            if axis.ticks.last().is_none_or(|(last, _)| axis.share(*last) - share > LABEL_SHARE) {
                axis.ticks.push((bytes as f64, size::show(bytes)));
            }
        }
        axis
    }

    /// The powers of ten around those `values` that are above zero.
    pub(super) fn decades(values: impl Iterator<Item = f64> + Clone) -> Self {
        let powers = values.filter(|&it| is_positive(it)).map(|it| it.log10().floor() as i32);
        let (low, high) = (powers.clone().min().unwrap_or(0), powers.max().unwrap_or(0) + 1);
        let ticks = (low..=high).map(|power| match power {
            ..3 => tick(1, power),
            3..6 => (10f64.powi(power), tick(1, power - 3).1 + "k"),
            _ => (10f64.powi(power), tick(1, power - 6).1 + "M"),
        });
        Self { ends: [low, high].map(|it| 10f64.powi(it)), is_log: true, ticks: ticks.collect() }
    }

    /// In round steps, up to the largest of `values`.
    pub(super) fn from_zero(values: impl Iterator<Item = f64>) -> Self {
        let top = values.filter(|&it| is_positive(it)).reduce(f64::max).unwrap_or(1.0);
        let power = (top / STEPS_MAX).log10().floor() as i32;
        let steps = |digit: u32| (top / tick(digit, power).0).ceil();
        let (digit, power, steps) = match [1, 2, 5].into_iter().find(|&it| steps(it) <= STEPS_MAX) {
            Some(digit) => (digit, power, steps(digit)),
            None => (1, power + 1, steps(10)),
        };
        let ticks: Vec<_> = (0..=steps as u32).map(|step| tick(step * digit, power)).collect();
        Self { ends: [0.0, ticks[ticks.len() - 1].0], is_log: false, ticks }
    }

    /// How far along it a value lies, from 0 to 1. An axis of one value has it in the middle.
    pub(super) fn share(&self, value: f64) -> f64 {
        let [low, high, value] =
            [self.ends[0], self.ends[1], value].map(|it| if self.is_log { it.ln() } else { it });
        if low == high { 0.5 } else { ((value - low) / (high - low)).clamp(0.0, 1.0) }
    }
}

fn is_positive(value: f64) -> bool {
    value.is_finite() && value > 0.0
}

/// At `digits` × 10 to the `power`.
fn tick(digits: u32, power: i32) -> (f64, String) {
    let value = f64::from(digits) * 10f64.powi(power);
    let decimals = if digits == 0 { 0 } else { (-power).max(0) as usize };
    (value, format!("{value:.decimals$}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: Axis) -> String {
        Vec::from_iter(axis.ticks.into_iter().map(|(_, label)| label)).join(" ")
    }

    #[test]
    fn ticks_are_round_and_enclose_the_values() {
        assert_eq!(labels(Axis::decades([0.25, 0.0, 4e3].into_iter())), "0.1 1 10 100 1k 10k");
        assert_eq!(labels(Axis::decades([2e5].into_iter())), "100k 1M");
        assert_eq!(labels(Axis::from_zero([3.0, 17.0].into_iter())), "0 5 10 15 20");
        assert_eq!(labels(Axis::from_zero([0.031].into_iter())), "0 0.01 0.02 0.03 0.04");
        assert_eq!(labels(Axis::from_zero([0.0].into_iter())), "0 0.2 0.4 0.6 0.8 1.0");
    }

    #[test]
    fn sizes_too_close_for_labels_get_none() {
        assert_eq!(labels(Axis::sizes(&[8, 9, 1000, 1024])), "1 KiB 9 B");
        assert_eq!(Axis::sizes(&[8]).share(8.0), 0.5);
    }
}
