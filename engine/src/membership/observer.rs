//! A job as launchers and operators see it from outside.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::card::Card;
use super::keys::{self, Entry, FORMED, Keys, Wanted};
use super::roster::Record;
use super::view::MemberId;
use crate::store::{Change, Event, Outage, Revision, Store, Write};

/// So long a store has to answer a request.
const PATIENCE: Duration = Duration::from_secs(30);

/// The membership of a job's newest group.
#[derive(Clone, Debug, PartialEq)]
pub struct Roll {
    /// Tells this group from others that the job forms.
    pub group: u64,
    /// That of the newest view.
    pub epoch: u64,
    /// By rank. One that has died, left or fallen silent is `None`, until a view drops it.
    pub members: Vec<Option<Attendee>>,
    /// The `worker` of each member that the newest view has detached, if it had one.
    pub detached: Vec<String>,
    /// Those that have called `init` to join the group, and have not been admitted yet.
    pub newcomers: Vec<Attendee>,
    /// The size last asked for, or else the first.
    pub wanted: usize,
    /// Why a launcher cannot provide that.
    pub obstacle: Option<String>,
    /// The least size at which the group runs.
    pub size_min: usize,
    /// The greatest.
    pub size_max: usize,
    /// Changes with every request, even for the same size.
    pub wanted_revision: Revision,
}

/// A process that has called `init`.
#[derive(Clone, Debug, PartialEq)]
#[allow(missing_docs)]
pub struct Attendee {
    pub host: String,
    pub pid: u32,
    /// Its `RINGFOLD_WORKER`.
    pub worker: Option<String>,
}

/// Follows the newest group of a store. Its owner passes on the events of one session.
#[derive(Default)]
pub struct Observer {
    group: Option<Keys>,
    synced: bool,
    record: Option<Arc<Record>>,
    wanted: Option<(Revision, Wanted)>,
    cards: BTreeMap<MemberId, Known>,
}

struct Known {
    attendee: Attendee,
    is_present: bool,
    was_admitted: bool,
}

impl Roll {
    /// Says why, if the group may not have this size.
    pub fn allow(&self, size: usize) -> Result<(), String> {
        let Self { size_min, size_max, .. } = *self;
        super::roster::Terms { size_min, size_max, size_first: size }.allow(size)
    }

    /// Asks for a size. The last request wins.
    pub fn request(&self, store: &mut dyn Store, size: usize) -> Result<(), Outage> {
        write(store, self.keys().want(size, None)).map(drop)
    }

    /// Asks for a size, or says why it cannot be had, unless there has been a request since this
    /// roll was taken. Returns whether there had not.
    pub fn amend(
        &self,
        store: &mut dyn Store,
        size: usize,
        obstacle: Option<String>,
    ) -> Result<bool, Outage> {
        write(store, self.keys().want(size, obstacle).expecting(self.wanted_revision))
    }

    /// Has a worker taken out at the next `update`, if the group can do without it.
    pub fn give_notice(&self, store: &mut dyn Store, worker: &str) -> Result<(), Outage> {
        let key = self.keys().key(&format!("news/notice/{worker}"));
        write(store, Write::new(key, &true).leased()).map(drop)
    }

    fn keys(&self) -> Keys {
        Keys(MemberId(self.group))
    }
}

fn write(store: &mut dyn Store, write: Write) -> Result<bool, Outage> {
    Ok(store.write(write, Instant::now() + PATIENCE)?.is_some())
}

impl Observer {
    /// Starts watching.
    pub fn new(store: &mut dyn Store) -> Self {
        store.watch(FORMED);
        Self::default()
    }

    /// Events that are not about the group are ignored.
    pub fn handle_event(&mut self, store: &mut dyn Store, event: &Event) {
        match event {
            Event::Change(change) if change.key == FORMED => {
                *self = Self { group: keys::decode(change), ..Self::default() };
                self.group.iter().for_each(|group| store.watch(&group.key("")));
            }
            Event::Change(change) => self.handle_change(change),
            Event::Synced(prefix) => {
                self.synced |= self.group.map_or(FORMED.into(), |group| group.key("")) == *prefix
            }
        }
    }

    /// Whether the store has told all that it held when we started, so that a lack of a roll is news.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    /// `None` until a group has formed.
    pub fn roll(&self) -> Option<Roll> {
        let (group, record) = (self.group.filter(|_| self.synced)?, self.record.as_ref()?);
        let present =
            |id| self.cards.get(id).filter(|it| it.is_present).map(|it| it.attendee.clone());
        let worker = |id| self.cards.get(id)?.attendee.worker.clone();
        let waiting = self.cards.values().filter(|known| known.is_present && !known.was_admitted);
        let first = (0, Wanted { size: record.terms.size_first, obstacle: None });
        let (wanted_revision, Wanted { size, obstacle }) = self.wanted.clone().unwrap_or(first);
        Some(Roll {
            group: group.0.0,
            epoch: record.epoch,
            members: record.places.iter().map(|place| present(&place.id)).collect(),
            detached: record.detached.iter().filter_map(worker).collect(),
            newcomers: waiting.map(|known| known.attendee.clone()).collect(),
            wanted: size,
            obstacle,
            size_min: record.terms.size_min,
            size_max: record.terms.size_max,
            wanted_revision,
        })
    }

    fn handle_change(&mut self, change: &Change) {
        match self.group.and_then(|group| group.read(change)) {
            Some(Entry::Founder(id, card)) => self.handle_card(id, card, true),
            Some(Entry::Newcomer(id, card)) => self.handle_card(id, card, false),
            Some(Entry::Wanted(wanted)) => self.wanted = Some((change.revision, wanted)),
            Some(Entry::View(Some(record))) => {
                for place in &record.places {
                    self.cards.entry(place.id).and_modify(|known| known.was_admitted = true);
                }
                self.cards.retain(|id, known| known.is_present || record.detached.contains(id));
                self.record = Some(record);
            }
            _ => {}
        }
    }

    fn handle_card(&mut self, id: MemberId, card: Option<Card>, is_founder: bool) {
        let Some(Card { member, worker, .. }) = card else {
            self.cards.entry(id).and_modify(|known| known.is_present = false);
            return;
        };
        let attendee = Attendee { host: member.host, pid: member.pid, worker };
        let was_admitted =
            is_founder || self.record.as_ref().is_some_and(|it| it.rank_of(id).is_some());
        self.cards.insert(id, Known { attendee, is_present: true, was_admitted });
    }
}
