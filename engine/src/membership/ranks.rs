//! Sets of ranks, kept short for people and for the store.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Rank;

/// So many runs are shown.
const SHOWN_MAX: usize = 8;

/// It shows as in `ranks 0-3, 5`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ranks(Vec<[Rank; 2]>);

impl Ranks {
    /// Adds one that is higher than all so far.
    pub fn push(&mut self, rank: Rank) {
        match self.0.last_mut() {
            Some([_, last]) if *last + 1 == rank => *last = rank,
            _ => self.0.push([rank, rank]),
        }
    }

    /// The first and the last of each run of consecutive ranks.
    pub fn runs(&self) -> &[[Rank; 2]] {
        &self.0
    }

    /// Whether a set that another process has sent is in order, and within a group of this size.
    pub(super) fn is_sound(&self, size: usize) -> bool {
        self.0.iter().all(|&[first, last]| first <= last && last < size)
            && self.0.is_sorted_by(|one, next| one[1] < next[0])
    }

    /// In order.
    pub fn iter(&self) -> impl Iterator<Item = Rank> {
        self.0.iter().flat_map(|&[first, last]| first..=last)
    }
}

/// In any order, and with any repeats.
impl FromIterator<Rank> for Ranks {
    fn from_iter<I: IntoIterator<Item = Rank>>(ranks: I) -> Self {
        let (mut all, mut set) = (Vec::from_iter(ranks), Self::default());
        all.sort_unstable();
        all.dedup();
        all.into_iter().for_each(|rank| set.push(rank));
        set
    }
}

impl fmt::Display for Ranks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.iter().nth(1).is_some() { "ranks" } else { "rank" })?;
        let (shown, rest) = self.0.split_at(self.0.len().min(SHOWN_MAX));
        for (index, [first, last]) in shown.iter().enumerate() {
            write!(f, "{} {first}", if index == 0 { "" } else { "," })?;
            if last > first {
                write!(f, "-{last}")?;
            }
        }
        match rest.iter().map(|[first, last]| last - first + 1).sum() {
            0usize => Ok(()),
            more => write!(f, " and {more} more"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_joined_and_a_long_list_is_cut_short() {
        assert_eq!(Ranks::from_iter([7]).to_string(), "rank 7");
        assert_eq!(Ranks::from_iter([5, 2, 0, 1, 2, 3]).to_string(), "ranks 0-3, 5");
        let even = Ranks::from_iter((0..4096).step_by(2));
        assert_eq!(even.to_string(), "ranks 0, 2, 4, 6, 8, 10, 12, 14 and 2040 more");
    }
}
