//! Races between values of a threshold, run in every host at once.

use ringfold::{Group, Op, Result};
use ringfold_engine::plan::Tuning;

use super::candidates::Threshold;
use super::report::Row;
use super::trial::{Case, Trial};
use super::{Effort, nearly_always};
use crate::measure::percentile;

/// A winner takes at most this share of the derived value's time,
const WINNING_SHARE: f64 = 0.95;
/// and in no case more than this.
const LOSING_SHARE: f64 = 1.10;

pub(super) struct Track<'a> {
    pub(super) world: &'a mut Group,
    /// The ranks that share our memory.
    pub(super) host: Group,
    pub(super) trial: Trial,
    pub(super) effort: Effort,
}

/// A candidate's time over the derived value's, by round and then by case.
struct Shares(Vec<Vec<f64>>);

impl Track<'_> {
    /// Chooses the threshold's value, with the others as in `base`.
    pub(super) fn settle(&mut self, threshold: &Threshold, mut base: Tuning) -> Result<Row> {
        let (derived, max_bytes) = (*(threshold.field)(&mut base), self.effort.max_bytes);
        let mut race = |value: usize| -> Result<Option<(usize, Shares)>> {
            let cases = (threshold.cases)([value.min(derived), value.max(derived)], max_bytes);
            if value == derived || cases.is_empty() {
                return Ok(None);
            }
            let mut rival = base;
            *(threshold.field)(&mut rival) = value;
            Ok(Some((value, self.race([base, rival], &cases)?)))
        };
        let mut heats = Vec::new();
        for value in (threshold.candidates)(derived) {
            heats.extend(race(value)?);
        }
        let order = |(_, it): &(usize, Shares)| (it.wins(), it.gain());
        let best = heats.into_iter().reduce(|a, b| if order(&b) > order(&a) { b } else { a });
        // The best of several has had several chances to be lucky, so it must win again.
        let best = match best {
            Some((value, shares)) if shares.wins() => race(value)?,
            other => other,
        };
        let winner = best.as_ref().filter(|(_, shares)| shares.wins()).map(|(value, _)| *value);
        Ok(Row {
            name: threshold.name.into(),
            derived,
            candidate: best.as_ref().map(|(value, _)| *value),
            time_share: best.map(|(_, shares)| shares.typical()),
            chosen: winner.unwrap_or(derived),
        })
    }

    /// The two take turns to go first, and each is compared only with the other's time in that round.
    fn race(&mut self, tunings: [Tuning; 2], cases: &[Case]) -> Result<Shares> {
        let mut rounds = Vec::new();
        for round in 0..self.effort.rounds as usize {
            let mut seconds = vec![[0.0; 2]; cases.len()];
            for runner in [round % 2, 1 - round % 2] {
                self.host.engine().retune(tunings[runner])?;
                for (&case, seconds) in cases.iter().zip(&mut seconds) {
                    // The first builds the plan, and leaves the caches as this runner leaves them.
                    self.trial.sample(&mut self.host, case)?;
                    seconds[runner] = self.trial.sample(&mut self.host, case)?;
                }
            }
            self.world.allreduce(seconds.as_flattened_mut(), Op::Max)?;
            rounds.push(seconds.iter().map(|[derived, rival]| rival / derived).collect());
        }
        Ok(Shares(rounds))
    }
}

/// These use only arithmetic that rounds alike everywhere, so that all ranks reach one verdict.
impl Shares {
    /// The mean over the cases, in each round.
    fn by_round(&self) -> Vec<f64> {
        self.0.iter().map(|cases| cases.iter().sum::<f64>() / cases.len() as f64).collect()
    }

    /// The median over the rounds, in each case.
    fn by_case(&self) -> impl Iterator<Item = f64> {
        let median = |case| percentile(&mut Vec::from_iter(self.0.iter().map(|it| it[case])), 50);
        (0..self.0[0].len()).map(move |case: usize| median(case))
    }

    fn typical(&self) -> f64 {
        percentile(&mut self.by_round(), 50)
    }

    /// A sum, since a value that speeds more calls is worth more.
    fn gain(&self) -> f64 {
        self.by_case().map(|share| 1.0 - share).sum()
    }

    fn wins(&self) -> bool {
        self.typical() <= WINNING_SHARE
            && nearly_always(&self.by_round(), |share| share < 1.0)
            && self.by_case().all(|share| share <= LOSING_SHARE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wins(round: impl Fn(usize) -> [f64; 2]) -> bool {
        Shares((0..15).map(|at| round(at).into()).collect()).wins()
    }

    #[test]
    fn a_steady_gain_wins_even_if_two_rounds_were_disturbed() {
        assert!(wins(|round| if round < 2 { [9.0, 0.9] } else { [0.8, 1.0] }));
    }

    #[test]
    fn a_gain_that_is_slight_or_fitful_or_paid_for_elsewhere_does_not_win() {
        assert!(!wins(|_| [0.97, 0.97]));
        assert!(!wins(|round| if round < 3 { [1.1, 1.1] } else { [0.5, 0.5] }));
        assert!(!wins(|_| [0.3, 1.2]));
    }
}
