//! Works out the next view from the statuses.
//!
//! Every view holds a *veteran*, who has been a member ever since some view that really ran. So a
//! view shares a member with any older one that may still be running, and the two cannot both be.

use std::collections::{BTreeMap, BTreeSet};

use ringfold_transport::shm::LOCAL_RANKS_MAX;

use super::record::{Place, Record, Stance, Status, Terms};
use crate::membership::view::MemberId;

/// Why a broken view has no successor yet.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Holdup {
    /// These live members have not called `recover`.
    Busy(Vec<MemberId>),
    /// Members that are missing or accused still have time to speak.
    Hearing,
    /// Only so many are left or ready.
    TooFew(usize),
    /// Only newcomers are left.
    NoVeteran,
}

pub(super) struct Succession<'a> {
    pub(super) record: &'a Record,
    pub(super) statuses: &'a BTreeMap<MemberId, Status>,
    pub(super) wanted: usize,
}

/// Which evidence against a member may be acted on by now.
#[derive(Clone, Copy)]
pub(super) struct Admissible {
    pub(super) absence: bool,
    pub(super) accusations: bool,
}

impl Succession<'_> {
    /// The view that an `update` should move to, if it differs from this one.
    pub(super) fn planned(&self) -> Option<Record> {
        let all = &self.record.places;
        let is_leaving = |place: &Place| self.statuses.get(&place.id).is_some_and(|it| it.leaving);
        let staying: Vec<_> = all.iter().copied().filter(|place| !is_leaving(place)).collect();
        let fit = |places: &[Place]| self.fill(places[..places.len().min(self.wanted)].into());
        let Terms { size_min, size_max, .. } = self.record.terms;
        let relieved = if staying.is_empty() {
            // One stays for another view, to hand the state on, even if that exceeds the wanted size.
            let roomy = Succession { wanted: self.wanted.max(2).min(size_max), ..*self };
            Some(roomy.fill(all[..1].into())).filter(|places| places.len() > 1)
        } else {
            Some(fit(&staying))
        };
        // Those with notice stay for as long as the group cannot do without them.
        let places = relieved.filter(|it| it.len() >= size_min).unwrap_or_else(|| fit(all));
        let kept: BTreeSet<_> = places.iter().map(|place| place.id).collect();
        let detached = all.iter().map(|place| place.id).filter(|id| !kept.contains(id)).collect();
        (places != *all).then(|| Record { planned: true, detached, ..self.with(places) })
    }

    /// The view that follows a broken one.
    pub(super) fn recovered(&self, admissible: Admissible) -> Result<Record, Holdup> {
        let mut places = self.record.places.clone();
        places.retain(|place| self.statuses.contains_key(&place.id));
        let disputes = self.disputes(&places);
        let charges =
            places.iter().filter_map(|place| self.current(place.id)).flat_map(|it| &it.accuses);
        let accused: BTreeSet<_> = charges.map(|&(member, _)| member).collect();
        let is_unexplained =
            |place: &Place| !self.statuses.contains_key(&place.id) && !accused.contains(&place.id);
        if (!admissible.absence && self.record.places.iter().any(is_unexplained))
            || (!admissible.accusations && !disputes.is_empty())
        {
            return Err(Holdup::Hearing);
        }
        let losers = losers(disputes);
        let mut ranks = 0..;
        places.retain(|_| ranks.next().is_some_and(|rank| !losers.contains(&rank)));

        let ids = || places.iter().map(|place| place.id);
        let busy: Vec<_> = ids().filter(|&id| !self.stands(id, Stance::Recovering)).collect();
        if !busy.is_empty() {
            return Err(Holdup::Busy(busy));
        } else if !ids().any(|id| self.statuses[&id].veteran) {
            return Err(Holdup::NoVeteran);
        }
        let filled = self.fill(places.clone());
        if filled.len() >= self.record.terms.size_min {
            Ok(self.with(filled))
        } else if places.len() < self.record.places.len() {
            // Nobody enters this view, but the evicted must hear of it, or none will replace them.
            Ok(self.with(places))
        } else {
            Err(Holdup::TooFew(filled.len()))
        }
    }

    fn with(&self, places: Vec<Place>) -> Record {
        let Record { epoch, terms, .. } = *self.record;
        let epoch = epoch.saturating_add(1);
        Record { epoch, places, planned: false, detached: Vec::new(), terms }
    }

    fn current(&self, member: MemberId) -> Option<&Status> {
        self.statuses.get(&member).filter(|status| status.epoch == self.record.epoch)
    }

    fn stands(&self, member: MemberId, stance: Stance) -> bool {
        self.current(member).is_some_and(|status| status.stance == stance)
    }

    /// Pairs of accuser and accused, as indices into `places`.
    fn disputes(&self, places: &[Place]) -> Vec<(usize, usize)> {
        let mut disputes = Vec::new();
        for (accuser, place) in places.iter().enumerate() {
            let Some(status) = self.current(place.id) else { continue };
            let accused = status.accuses.iter().filter_map(|(member, _)| {
                // A newcomer's own network may be what is wrong.
                let counts = status.veteran || !self.statuses.get(member)?.veteran;
                counts.then(|| places.iter().position(|place| place.id == *member))?
            });
            disputes.extend(accused.map(|accused| (accuser, accused)));
        }
        disputes
    }

    /// Adds ready newcomers, up to the wanted size.
    fn fill(&self, mut places: Vec<Place>) -> Vec<Place> {
        let is_ready = |&(&id, status): &(&MemberId, &Status)| {
            !status.leaving && self.stands(id, Stance::Waiting)
        };
        for (&id, status) in self.statuses.iter().filter(is_ready) {
            if places.len() >= self.wanted {
                break;
            }
            let host = self.host_for(id, &places);
            let place = Place { id, host, wired: status.wired };
            if places.iter().all(|other| other.host == host || (other.wired && place.wired)) {
                places.push(place);
            }
        }
        places
    }

    /// The first host whose every member shares memory with this one, or else a new one.
    fn host_for(&self, member: MemberId, places: &[Place]) -> u32 {
        let vouches = |one, other| {
            self.statuses.get(&one).is_some_and(|it| it.proofs.binary_search(&other).is_ok())
        };
        // For each host: how many more it can take, if it can take this one.
        let mut room = BTreeMap::new();
        for &Place { id, host, .. } in places {
            let left = room.entry(host).or_insert(LOCAL_RANKS_MAX);
            let shares = vouches(member, id) || vouches(id, member);
            *left = if shares { left.saturating_sub(1) } else { 0 };
        }
        let fitting = room.iter().find(|(_, left)| **left > 0).map(|(&host, _)| host);
        fitting.or_else(|| (0..).find(|host| !room.contains_key(host))).unwrap_or_default()
    }
}

/// Who must go so that no dispute remains. The one with the most adversaries goes first, since it
/// is the likeliest to be cut off. Then the most accused, and then the highest.
fn losers(mut disputes: Vec<(usize, usize)>) -> BTreeSet<usize> {
    let mut losers = BTreeSet::new();
    loop {
        let mut tally = BTreeMap::<usize, (BTreeSet<usize>, usize)>::new();
        for &(accuser, accused) in &disputes {
            tally.entry(accuser).or_default().0.insert(accused);
            let (adversaries, charges) = tally.entry(accused).or_default();
            adversaries.insert(accuser);
            *charges += 1;
        }
        let guilt = tally.iter().map(|(&rank, (others, charges))| (others.len(), *charges, rank));
        // Nobody goes for accusing alone: all that it accuses may really be dead.
        let Some((.., loser)) = guilt.filter(|&(_, charges, _)| charges > 0).max() else {
            return losers;
        };
        disputes.retain(|&(accuser, accused)| accuser != loser && accused != loser);
        losers.insert(loser);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn lost(disputes: &[(usize, usize)]) -> Vec<usize> {
        losers(disputes.into()).into_iter().collect()
    }

    #[test]
    fn of_two_that_accuse_each_other_the_higher_goes() {
        assert_eq!(lost(&[(1, 4), (4, 1)]), [4]);
    }

    #[test]
    fn one_that_does_not_answer_a_charge_goes_whatever_its_rank() {
        assert_eq!(lost(&[(4, 0)]), [0]);
        assert_eq!(lost(&[(3, 0), (3, 1), (3, 2)]), [0, 1, 2]);
    }

    #[test]
    fn one_that_is_cut_off_from_many_goes_alone() {
        assert_eq!(lost(&[(0, 1), (0, 2), (0, 3), (2, 0)]), [0]);
    }

    #[test]
    fn of_two_halves_the_smaller_goes() {
        let across =
            (0..2).flat_map(|one| (2..5).flat_map(move |other| [(one, other), (other, one)]));
        assert_eq!(lost(&across.collect::<Vec<_>>()), [0, 1]);
    }
}
