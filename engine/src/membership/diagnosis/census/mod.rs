//! What all members of a running group are doing, for `ringfold status`.
//!
//! The operator writes a question in the store. Each clerk hears it with the other news, and writes
//! its agent's `report`. From those follow the `lanes`, who is late in them, and the `paths`.

#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod lanes;
mod paths;
mod report;

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

pub use self::lanes::{Lane, Phase, Position};
pub use self::paths::Pairs;
pub(crate) use self::report::{Conduct, Question, Report};
use super::observer::Known;
use crate::counters::Totals;
use crate::membership::keys;
use crate::membership::protocol::roster::Record;
use crate::membership::{Attendee, MemberId, Observer, Ranks};
use crate::store::{Event, Outage, Store, Write};
use crate::{Rank, Transport};

/// So long the store has to take the question.
const STORE_PATIENCE: Duration = Duration::from_secs(10);

/// Every rank in it is one of the whole group, in the newest view.
#[allow(missing_docs)]
pub struct Census {
    /// By rank.
    pub members: Vec<Member>,
    pub lanes: Vec<Lane>,
    pub paths: Vec<Pairs>,
    /// By rank. One may be late for several things.
    pub late: Vec<Late>,
}

/// What is known of one rank.
#[allow(missing_docs)]
pub struct Member {
    /// Unknown only if it is lost, and so are all of its neighbours.
    pub process: Option<Attendee>,
    pub state: State,
    /// What has broken the whole group for it.
    pub error: Option<String>,
    pub totals: Option<Totals>,
    /// The other ranks that are not lost, by what carries the data to them, if that is decided.
    pub paths: Vec<(Option<Transport>, Ranks)>,
}

/// How a rank is.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum State {
    /// It has answered, and nothing has failed.
    Running,
    /// Its collectives fail, and it has not called `recover`.
    Broken,
    /// It is in `recover`.
    Recovering,
    /// It is on its way to the newest view.
    Changing,
    /// It has not answered.
    Silent,
    /// It has died or left, or has been silent for the liveness time.
    Lost,
}

/// A rank that holds others up.
#[allow(missing_docs)]
pub struct Late {
    pub rank: Rank,
    /// What it has not done, to follow its name.
    pub reason: String,
    /// The title of the lane, if it is about one.
    pub lane: Option<String>,
    /// For how long the others have waited at most, if they say.
    pub waited: Option<Duration>,
}

impl Census {
    /// Asks the newest group. Those who have not answered `patience` after the last answer are silent.
    /// `None` if there is no group, or another has formed meanwhile.
    pub fn take(
        store: &mut dyn Store,
        observer: &mut Observer,
        patience: Duration,
    ) -> Result<Option<Self>, Outage> {
        let Some((group, record, cards)) = observer.newest() else { return Ok(None) };
        let (mut awaited, lost) = attendance(record, cards);
        // Not leased: in etcd, a session with such a key vouches that the job is alive.
        let question = Write::new(group.key("news/question"), &lost);
        let asked = store.write(question, Instant::now() + STORE_PATIENCE)?.unwrap_or_default();

        let (folder, mut reports) = (group.key("report/"), BTreeMap::new());
        let mut deadline = Instant::now() + patience;
        while !awaited.is_empty() {
            let Some(event) = store.next_event(deadline)? else {
                if Instant::now() >= deadline { break } else { continue }
            };
            let has_new_view = observer.handle_event(&event);
            let Event::Change(change) = &event else { continue };
            if let Some(id) = change.key.strip_prefix(&folder) {
                let member = MemberId::from_hex(id);
                let report = keys::decode::<Report>(change).filter(|it| it.asked >= asked);
                if let Some((member, report)) = member.zip(report) {
                    if awaited.remove(&member) {
                        deadline = Instant::now() + patience;
                    }
                    reports.insert(member, report);
                }
            } else if let Some((_, record, cards)) = observer.newest()
                && (has_new_view || change.value.is_none())
            {
                awaited = attendance(record, cards).0;
                awaited.retain(|member| !reports.contains_key(member));
            }
        }
        let newest = observer.newest().filter(|(keys, ..)| *keys == group);
        Ok(newest.map(|(_, record, cards)| Self::new(record, cards, &reports)))
    }

    fn new(
        record: &Record,
        cards: &BTreeMap<MemberId, Known>,
        reports: &BTreeMap<MemberId, Report>,
    ) -> Self {
        let ids = || record.places.iter().map(|place| place.id);
        let present: Vec<_> = ids().map(|id| cards.get(&id).filter(|it| it.is_present)).collect();
        let current = |(id, card): (MemberId, &Option<&Known>)| {
            let is_current = |it: &&Report| it.epoch == record.epoch && it.is_sound(present.len());
            reports.get(&id).filter(|report| card.is_some() && is_current(report))
        };
        let current: Vec<_> = ids().zip(&present).map(current).collect();
        let lost = reports.values().flat_map(|report| &report.lost);
        let lost: BTreeMap<_, _> = lost
            .map(|(id, host, pid)| (id, Attendee { host: host.clone(), pid: *pid, worker: None }))
            .collect();

        let means: Vec<_> = present.iter().map(|card| card.map(|it| it.means)).collect();
        let (paths, rows) = paths::survey(&record.places, &means, &current);
        let member = |(rank, (id, paths)): (Rank, (MemberId, _))| Member {
            process: cards.get(&id).map(|card| &card.attendee).or(lost.get(&id)).cloned(),
            state: match current[rank] {
                Some(Report { is_recovering: true, .. }) => State::Recovering,
                Some(Report { error: Some(_), .. }) => State::Broken,
                Some(_) => State::Running,
                None if present[rank].is_none() => State::Lost,
                None if reports.get(&id).is_some_and(|it| it.epoch != record.epoch) => {
                    State::Changing
                }
                None => State::Silent,
            },
            error: current[rank].and_then(|report| report.error.clone()),
            totals: current[rank].map(|report| report.totals.clone()),
            paths,
        };
        let members: Vec<_> = ids().zip(rows).enumerate().map(member).collect();
        let lanes = lanes::gather(record, &current);
        let mut late = absentees(&members, &lanes);
        late.extend(lanes::latecomers(&lanes, &members));
        late.sort_by_key(|late| late.rank);
        Self { members, lanes, paths, late }
    }
}

/// The members of a view whose cards are in the store, and the rest.
fn attendance(
    record: &Record,
    cards: &BTreeMap<MemberId, Known>,
) -> (BTreeSet<MemberId>, BTreeSet<MemberId>) {
    let ids = record.places.iter().map(|place| place.id);
    ids.partition(|id| cards.get(id).is_some_and(|card| card.is_present))
}

/// Those that hold up the group as a whole.
fn absentees(members: &[Member], lanes: &[Lane]) -> Vec<Late> {
    let is_recovering = members.iter().any(|member| member.state == State::Recovering);
    let waits = || lanes.iter().flat_map(|lane| &lane.positions).filter_map(|it| it.waiting);
    let absentee = |(rank, member): (Rank, &Member)| {
        let reason = match member.state {
            State::Lost => "is lost: it has died or left, or was silent for RINGFOLD_LIVENESS",
            State::Silent => "does not answer: it is stopped or starved, or its host is cut off",
            State::Running | State::Broken if is_recovering => "has not called recover",
            _ => return None,
        };
        let waited = waits().filter(|&(peer, _)| peer == rank).map(|(_, time)| time).max();
        Some(Late { rank, reason: reason.into(), lane: None, waited })
    };
    members.iter().enumerate().filter_map(absentee).collect()
}
