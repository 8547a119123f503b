//! Which pairs are measured, and when. Every rank derives the same.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::Pair;
use super::hosts::{Hosts, Scope};

/// A rank keeps a link to every partner that it has had.
const COMPLETE_RANKS_MAX: usize = 64;
/// Exceeded only where it takes more to reach each rank of a crowded host.
const ROUNDS_MAX: usize = 256;

/// As many pairs of one scope as can run at once, with no rank in two.
pub(super) fn at_once(hosts: &Hosts, scope: Scope) -> Vec<Pair> {
    let mut by_size: Vec<_> = hosts.all.iter().map(|host| &host.ranks).collect();
    by_size.sort_by_key(|ranks| Reverse(ranks.len()));
    if scope == Scope::IntraHost {
        return by_size.iter().flat_map(|ranks| ranks.as_chunks().0).copied().collect();
    }
    // No host spans this distance.
    let distance = by_size[0].len().max(hosts.ranks().div_ceil(2));
    let line: Vec<_> = by_size.into_iter().flatten().copied().collect();
    line.iter().zip(&line[distance..]).map(|(&one, &other)| pair(one, other)).collect()
}

/// The matrix's pairs, in rounds. A round has each host in one pair at most, so that no pair is
/// slowed by another that shares its NIC or its memory.
pub(super) fn rounds(hosts: &Hosts) -> Vec<Vec<Pair>> {
    let size = hosts.ranks();
    if size <= COMPLETE_RANKS_MAX {
        let mut complete = Rounds::new(hosts);
        complete.add((0..size).flat_map(|one| (0..one).map(move |other| pair(one, other))));
        if complete.rounds.len() <= ROUNDS_MAX {
            return complete.rounds;
        }
    }
    // Rings, since with two partners a slow rank can be told from a slow link.
    let mut sample = Rounds::new(hosts);
    for ranks in hosts.all.iter().map(|host| &host.ranks) {
        sample.add((0..ranks.len()).map(|at| pair(ranks[at], ranks[(at + 1) % ranks.len()])));
    }
    let mut kept = sample.rounds.clone();
    for distance in (0..).map(|bit| 1 << bit).take_while(|distance| 2 * distance <= hosts.all.len())
    {
        sample.add(across(hosts, distance));
        if distance > 1 && sample.rounds.len() > ROUNDS_MAX {
            break;
        }
        kept.clone_from(&sample.rounds);
    }
    kept
}

/// Each rank with the one in its place, and so on its rail, `distance` hosts further on.
fn across(hosts: &Hosts, distance: usize) -> impl Iterator<Item = Pair> {
    hosts.all.iter().enumerate().flat_map(move |(at, host)| {
        let far = &hosts.all[(at + distance) % hosts.all.len()];
        host.ranks.iter().zip(far.ranks.iter().cycle()).map(|(&one, &other)| pair(one, other))
    })
}

fn pair(one: usize, other: usize) -> Pair {
    [one.min(other), one.max(other)]
}

struct Rounds<'a> {
    hosts: &'a Hosts,
    rounds: Vec<Vec<Pair>>,
    /// By round, then by host.
    busy: Vec<Vec<bool>>,
    added: BTreeSet<Pair>,
}

impl<'a> Rounds<'a> {
    fn new(hosts: &'a Hosts) -> Self {
        Self { hosts, rounds: Vec::new(), busy: Vec::new(), added: BTreeSet::new() }
    }

    /// Puts each new pair in the first round in which its hosts are free.
    fn add(&mut self, pairs: impl Iterator<Item = Pair>) {
        for pair in pairs.filter(|&pair| pair[0] != pair[1] && self.added.insert(pair)) {
            let [one, other] = pair.map(|rank| self.hosts.index_of(rank));
            let free = self.busy.iter().position(|busy| !busy[one] && !busy[other]);
            let round = free.unwrap_or_else(|| {
                self.busy.push(vec![false; self.hosts.all.len()]);
                self.rounds.push(Vec::new());
                self.rounds.len() - 1
            });
            (self.busy[round][one], self.busy[round][other]) = (true, true);
            self.rounds[round].push(pair);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn even(hosts: usize, each: usize) -> Hosts {
        Hosts::labelled((0..hosts * each).map(|rank| rank / each))
    }

    #[test]
    fn a_small_job_has_every_pair_once_and_no_host_twice_in_a_round() {
        for hosts in [even(1, 16), even(4, 8), even(64, 1), Hosts::labelled([0, 1, 0, 2, 0, 1])] {
            let (rounds, size) = (rounds(&hosts), hosts.ranks());
            assert_eq!(rounds.concat().len(), size * (size - 1) / 2);
            assert_eq!(BTreeSet::from_iter(rounds.concat()).len(), size * (size - 1) / 2);
            for round in rounds {
                let mut used = BTreeSet::new();
                let hosts_of = |pair: &Pair| BTreeSet::from(pair.map(|rank| hosts.index_of(rank)));
                assert!(round.iter().flat_map(hosts_of).all(|host| used.insert(host)));
            }
        }
    }

    #[test]
    fn a_large_job_reaches_every_rank_in_both_scopes_with_few_rounds_and_links() {
        for hosts in [even(16, 8), even(512, 8), even(64, 64), even(33, 3), even(2, 32)] {
            let rounds = rounds(&hosts);
            assert!(rounds.len() <= ROUNDS_MAX, "{}", rounds.len());
            let mut partners = vec![[0; 2]; hosts.ranks()];
            for pair in rounds.concat() {
                pair.iter().for_each(|&rank| partners[rank][hosts.scope(pair) as usize] += 1);
            }
            let most = 2 * hosts.all.len().ilog2();
            assert!(
                partners.iter().all(|&[intra, inter]| intra == 2 && (1..=most).contains(&inter))
            );
        }
    }

    #[test]
    fn pairs_at_once_keep_to_their_scope_and_leave_few_ranks_out() {
        let lopsided = Hosts::labelled([1, 0, 0, 0, 0, 0, 2]);
        for (hosts, counts) in [(even(3, 4), [6, 6]), (even(1, 5), [2, 0]), (lopsided, [2, 2])] {
            for scope in [Scope::IntraHost, Scope::InterHost] {
                let pairs = at_once(&hosts, scope);
                assert!(pairs.iter().all(|&pair| hosts.scope(pair) == scope));
                assert_eq!(BTreeSet::from_iter(pairs.concat()).len(), 2 * counts[scope as usize]);
            }
        }
    }
}
