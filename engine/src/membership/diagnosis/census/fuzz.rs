//! A census of members that report anything at all.

use std::collections::BTreeMap;

use ringfold_transport::Transports;

use super::{Attendee, Census, Known, MemberId, Report};
use crate::fuzz::kit::Input;
use crate::membership::path::Means;
use crate::membership::protocol::roster::{Place, Record, Terms};

const SIZE: usize = 4;

/// A census names only ranks of the group, counts each pair of the living once, and lists a rank at
/// most once in a lane.
pub(crate) fn reports(mut input: Input<'_>) {
    let place = |rank: u32| Place { id: MemberId(rank.into()), host: rank / 2, wired: true };
    let record = Record {
        epoch: 1,
        places: (0..SIZE as u32).map(place).collect(),
        planned: false,
        detached: Vec::new(),
        terms: Terms { size_min: 1, size_max: SIZE, size_first: SIZE },
    };
    let card = |place: &Place| {
        let attendee = Attendee { host: "gpu-7".into(), pid: 4411, worker: None };
        let rdma = Means { allowed: Transports::AUTO, rdma: Ok(1) };
        let (means, is_present) = (if input.flag() { rdma } else { Means::ALONE }, input.flag());
        (place.id, Known { attendee, means, is_present, was_admitted: true })
    };
    let cards: BTreeMap<_, _> = record.places.iter().map(card).collect();
    // The last id is a stranger's.
    let report = || Some((MemberId(input.below(SIZE + 1) as u64), input.record::<Report>()?));
    let reports = std::iter::from_fn(report).collect();

    let Census { members, lanes, paths, late } = Census::new(&record, &cards, &reports);
    assert_eq!(members.len(), SIZE);
    let living = cards.values().filter(|card| card.is_present).count();
    let pairs: usize = paths.iter().map(|pairs| pairs.count).sum();
    assert_eq!(2 * pairs + living, living * living);

    let mut named = Vec::from_iter(late.iter().map(|late| late.rank));
    for member in &members {
        named.extend(member.totals.iter().flat_map(|totals| totals.waited.keys()));
        named.extend(member.paths.iter().flat_map(|(_, peers)| peers.iter()));
    }
    for lane in &lanes {
        assert!(lane.positions.is_sorted_by(|one, next| one.rank < next.rank));
        named.extend(lane.positions.iter().filter_map(|it| Some(it.waiting?.0)));
    }
    assert!(named.iter().all(|&rank| rank < SIZE), "{named:?}");
}
