//! Symbolic values: which contributions were combined, and in what order.

use std::collections::HashMap;

use super::lineage::Event;
use crate::Rank;

/// A tree of contributions. Equal trees have equal numbers, and rank `r`'s own is number `r`.
pub(super) type Term = u32;

/// What one block holds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Value {
    /// The block of the call's buffer, counted across chunks, that it is a value for.
    pub(super) position: u32,
    pub(super) term: Term,
    pub(super) origin: Event,
    /// It has been rounded and, for an average, divided.
    pub(super) finished: bool,
}

pub(super) struct Terms {
    ranks: usize,
    pairs: Vec<(Term, Term)>,
    numbers: HashMap<(Term, Term), Term>,
    leaf_counts: Vec<usize>,
}

impl Terms {
    pub(super) fn new(ranks: usize) -> Self {
        Self { ranks, pairs: Vec::new(), numbers: HashMap::new(), leaf_counts: vec![1; ranks] }
    }

    /// Combines terms as the kernels do: in pairs, with an odd one carried up.
    pub(super) fn reduce(&mut self, mut terms: Vec<Term>) -> Term {
        while terms.len() > 1 {
            terms = terms
                .chunks(2)
                .map(|pair| pair.get(1).map_or(pair[0], |&right| self.pair(pair[0], right)))
                .collect();
        }
        terms[0]
    }

    /// Every operation is commutative to the bit, so the order within a pair is dropped.
    fn pair(&mut self, left: Term, right: Term) -> Term {
        let pair = (left.min(right), left.max(right));
        *self.numbers.entry(pair).or_insert_with(|| {
            self.pairs.push(pair);
            let leaves =
                self.leaf_counts[left as usize].saturating_add(self.leaf_counts[right as usize]);
            self.leaf_counts.push(leaves);
            (self.leaf_counts.len() - 1) as Term
        })
    }

    /// All the ranks, in the fixed order.
    pub(super) fn fixed(&mut self) -> Term {
        self.reduce((0..self.ranks as Term).collect())
    }

    pub(super) fn leaf_count(&self, term: Term) -> usize {
        self.leaf_counts[term as usize]
    }

    /// Whether every rank contributes to the term exactly once.
    pub(super) fn is_complete(&self, term: Term) -> bool {
        let (mut seen, mut pending) = (vec![false; self.ranks], vec![term]);
        while let Some(term) = pending.pop() {
            match (term as Rank).checked_sub(self.ranks) {
                Some(index) => pending.extend(<[Term; 2]>::from(self.pairs[index])),
                None if std::mem::replace(&mut seen[term as Rank], true) => return false,
                None => {}
            }
        }
        !seen.contains(&false)
    }
}
