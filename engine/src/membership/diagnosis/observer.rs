//! A job as launchers and operators see it from outside.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::membership::card::Card;
use crate::membership::keys::{self, Entry, FORMED, Keys, Wanted};
use crate::membership::path::Means;
use crate::membership::protocol::roster::{Record, Terms};
use crate::membership::view::MemberId;
use crate::store::{Change, Event, Outage, Revision, Store, Write};

/// So long a store has to answer a request.
const PATIENCE: Duration = Duration::from_secs(30);

/// The membership of a job's newest group.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roll {
    /// Tells this group from others that the job forms.
    pub group: u64,
    /// That of the newest view.
    pub epoch: u64,
    /// By rank. One that has died, left or fallen silent is `None`, until a view drops it.
    pub members: Vec<Option<Attendee>>,
    /// The `worker` of each of those, whether or not it is still there.
    pub workers: Vec<Option<String>>,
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

/// Follows the newest group of a store. It has no I/O.
///
/// Its owner watches [`Observer::PREFIX`] and passes on the events. That one watch covers the whole
/// store, so the owner sees its own keys change in order with the group's.
#[derive(Default)]
pub struct Observer {
    newest: Option<(Revision, Keys)>,
    /// A group may write its keys before it is named the newest.
    groups: BTreeMap<MemberId, Group>,
    synced: bool,
}

#[derive(Default)]
struct Group {
    record: Option<Arc<Record>>,
    wanted: Option<(Revision, Wanted)>,
    cards: BTreeMap<MemberId, Known>,
}

pub(super) struct Known {
    pub(super) attendee: Attendee,
    pub(super) means: Means,
    pub(super) is_present: bool,
    pub(super) was_admitted: bool,
}

impl Roll {
    /// Says why, if the group may not have this size.
    pub fn allow(&self, size: usize) -> Result<(), String> {
        let Self { size_min, size_max, .. } = *self;
        Terms { size_min, size_max, size_first: size }.allow(size)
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
    /// What to watch.
    pub const PREFIX: &str = "";

    /// Returns whether the event brought a new view. Only the newest says whom it has detached.
    pub fn handle_event(&mut self, event: &Event) -> bool {
        match event {
            Event::Synced(_) => self.synced = true,
            Event::Change(change) if change.key == FORMED => {
                self.newest = keys::decode(change).map(|keys| (change.revision, keys));
                if self.synced {
                    self.groups.retain(|&id, _| self.newest.is_some_and(|(_, it)| it.0 == id));
                }
            }
            Event::Change(change) => return self.handle_change(change) == Some(true),
        }
        false
    }

    /// Prepares for the events of a new session with the same store.
    pub fn handle_disconnected(&mut self) {
        self.synced = false;
        let cards = self.groups.values_mut().flat_map(|group| group.cards.values_mut());
        cards.for_each(|known| known.is_present = false);
    }

    /// Whether the store has told all that it held when we started, so that a lack of a roll is news.
    pub fn is_synced(&self) -> bool {
        self.synced
    }

    /// The revision at which the newest group formed, or 0. Its roll comes a moment later.
    pub fn formed(&self) -> Revision {
        self.newest.map_or(0, |(revision, _)| revision)
    }

    /// `None` until a group has formed.
    pub fn roll(&self) -> Option<Roll> {
        let (_, Keys(id)) = self.newest.filter(|_| self.synced)?;
        self.groups.get(&id)?.roll(id)
    }

    /// The newest group's keys and view, and the cards that we have seen of it.
    pub(super) fn newest(&self) -> Option<(Keys, &Record, &BTreeMap<MemberId, Known>)> {
        let (_, keys) = self.newest?;
        let Group { record, cards, .. } = self.groups.get(&keys.0)?;
        Some((keys, record.as_deref()?, cards))
    }

    fn handle_change(&mut self, change: &Change) -> Option<bool> {
        let (id, _) = change.key.strip_prefix("group/")?.split_once('/')?;
        let id = MemberId::from_hex(id)?;
        let entry = Keys(id).read(change)?;
        let group = match change.value {
            Some(_) => self.groups.entry(id).or_default(),
            None => self.groups.get_mut(&id)?,
        };
        match entry {
            Entry::Founder(id, card) => group.handle_card(id, card, true),
            Entry::Newcomer(id, card) => group.handle_card(id, card, false),
            Entry::Wanted(wanted) => group.wanted = Some((change.revision, wanted)),
            Entry::View(Some(record)) => {
                group.handle_view(record);
                return Some(true);
            }
            _ => {}
        }
        Some(false)
    }
}

impl Group {
    fn roll(&self, group: MemberId) -> Option<Roll> {
        let record = self.record.as_ref()?;
        let present =
            |id| self.cards.get(id).filter(|it| it.is_present).map(|it| it.attendee.clone());
        let worker = |id| self.cards.get(id)?.attendee.worker.clone();
        let waiting = self.cards.values().filter(|known| known.is_present && !known.was_admitted);
        let first = (0, Wanted { size: record.terms.size_first, obstacle: None });
        let (wanted_revision, Wanted { size, obstacle }) = self.wanted.clone().unwrap_or(first);
        Some(Roll {
            group: group.0,
            epoch: record.epoch,
            members: record.places.iter().map(|place| present(&place.id)).collect(),
            workers: record.places.iter().map(|place| worker(&place.id)).collect(),
            detached: record.detached.iter().filter_map(worker).collect(),
            newcomers: waiting.map(|known| known.attendee.clone()).collect(),
            wanted: size,
            obstacle,
            size_min: record.terms.size_min,
            size_max: record.terms.size_max,
            wanted_revision,
        })
    }

    fn handle_view(&mut self, record: Arc<Record>) {
        let placed = record.places.iter().map(|place| place.id);
        let named: BTreeSet<_> = placed.chain(record.detached.iter().copied()).collect();
        self.cards.retain(|id, known| {
            known.was_admitted |= named.contains(id);
            known.is_present || named.contains(id)
        });
        self.record = Some(record);
    }

    fn handle_card(&mut self, id: MemberId, card: Option<Card>, is_founder: bool) {
        let Some(Card { member, worker, .. }) = card else {
            self.cards.entry(id).and_modify(|known| known.is_present = false);
            return;
        };
        let attendee = Attendee { host: member.host, pid: member.pid, worker };
        let was_admitted = is_founder
            || self.cards.get(&id).is_some_and(|known| known.was_admitted)
            || self.record.as_ref().is_some_and(|it| it.rank_of(id).is_some());
        self.cards
            .insert(id, Known { attendee, means: member.means, is_present: true, was_admitted });
    }
}
