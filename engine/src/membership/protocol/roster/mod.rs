//! The membership protocol, as one member runs it. It has no I/O and no clock of its own.
//!
//! Each member keeps a leased [`Status`] in the store, and watches the [`Record`] of the view.
//! - A **planned** change is committed by rank 0, while all ranks are in `update`.
//! - To **recover**, a member leaves its view and says so in its status. Any member that watches the
//!   statuses commits the next view once all the living have done that. The [`Lead`] sees to it that
//!   one member watches them, and not thousands.
//!
//! Writes need no answers: a swap fails only if its key has changed, and the watch reports that.

mod record;
#[cfg(test)]
mod simulation;
mod succession;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use self::record::Stance;
pub(crate) use self::record::{Charge, Lead, Place, Record, Status, Terms};
pub(crate) use self::succession::Holdup;
use self::succession::{Admissible, Succession};
use crate::membership::view::MemberId;
use crate::store::Revision;

pub(crate) const FIRST_EPOCH: u64 = 1;

/// How long a member whose link has closed has to show that it lives, if its lease lingers.
const HEARING_GONE: Duration = Duration::from_millis(200);

/// What the store has said.
#[derive(Clone, Debug)]
pub(crate) enum News {
    View(Revision, Option<Arc<Record>>),
    Lead(Revision, Option<Lead>),
    Wanted(usize),
    /// All of the above that exist have been reported.
    Synced,
    Status(MemberId, Option<Status>),
    StatusesSynced,
}

/// What to ask of the store. A revision is the one that the key must still have.
#[derive(Clone, Debug)]
pub(crate) enum Output {
    Post(Status),
    Lead(Revision, Lead),
    Commit(Revision, Arc<Record>),
    WatchStatuses,
}

/// Where this member stands.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Stage {
    /// A newcomer that is not ready yet.
    Outside,
    Waiting,
    /// It has a place in the newest view, and should enter it.
    Admitted,
    Inside(u64),
    Recovering,
    Out(Exit),
}

impl Stage {
    pub(crate) fn awaits_a_place(self) -> bool {
        matches!(self, Self::Outside | Self::Waiting)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Exit {
    Detached,
    Evicted,
    /// A newcomer whose elders are all gone.
    Orphaned,
}

pub(crate) struct Roster {
    me: MemberId,
    liveness: Duration,
    stage: Stage,
    /// The newest view known.
    record: Option<Arc<Record>>,
    /// The newest epoch whose view we saw every member enter.
    settled: u64,
    status: Status,
    wanted: Option<usize>,
    wants_statuses: bool,
    had_session: bool,
    session: Option<Session>,
}

/// What is known, and what has been asked, over one connection to the store.
struct Session {
    synced: bool,
    view_revision: Revision,
    lead: (Revision, Option<Lead>),
    statuses: BTreeMap<MemberId, Status>,
    statuses_asked: bool,
    statuses_synced: bool,
    posted: bool,
    lead_tried: bool,
    commit_tried: bool,
    /// When to look for a successor again.
    review: Option<Instant>,
    /// Until then, a member that has no status and no accuser may only be reconnecting.
    absence_counts: Instant,
    hearing_ends: Instant,
}

impl Roster {
    pub(crate) fn new(me: MemberId, liveness: Duration) -> Self {
        let (accuses, proofs, stance) = (Vec::new(), Vec::new(), Stance::Working);
        Self {
            me,
            liveness,
            stage: Stage::Outside,
            record: None,
            settled: 0,
            status: Status {
                epoch: 0,
                stance,
                accuses,
                veteran: false,
                leaving: false,
                wired: true,
                proofs,
            },
            wanted: None,
            wants_statuses: false,
            had_session: false,
            session: None,
        }
    }

    /// We are no newcomer, but a member of the first view.
    pub(crate) fn found(&mut self, first: Arc<Record>) {
        (self.record, self.status.veteran) = (Some(first), true);
        self.enter(FIRST_EPOCH);
    }

    pub(crate) fn stage(&self) -> Stage {
        self.stage
    }

    pub(crate) fn record(&self) -> Option<&Arc<Record>> {
        self.record.as_ref()
    }

    /// What says so, if another member has given up the view that we are in.
    pub(crate) fn breach(&self) -> Option<Lead> {
        let lead = self.session.as_ref()?.lead.1;
        lead.filter(|lead| matches!(self.stage, Stage::Inside(epoch) if lead.epoch >= epoch))
    }

    /// The view that rank 0 would commit in an `update` now. No other rank gets an answer.
    pub(crate) fn plan(&self) -> Option<Record> {
        let succession = self.succession().filter(|Succession { record, .. }| {
            self.stage == Stage::Inside(record.epoch) && record.places[0].id == self.me
        });
        succession?.planned()
    }

    /// Why a recovery is waiting. It is known some time after [`Roster::inquire`].
    pub(crate) fn holdup(&self, now: Instant) -> Option<Holdup> {
        self.recovered(now)?.err()
    }

    /// When `poll_output` may have something new, with no news meanwhile.
    pub(crate) fn next_tick(&self) -> Option<Instant> {
        self.session.as_ref()?.review
    }

    /// We have a new connection, and so a new lease.
    pub(crate) fn handle_connected(&mut self, now: Instant) {
        // If the store was away, the others need time to come back to it too.
        let grace = if self.had_session { self.liveness } else { Duration::ZERO };
        self.had_session = true;
        self.session = Some(Session {
            synced: false,
            view_revision: 0,
            lead: (0, None),
            statuses: BTreeMap::new(),
            statuses_asked: false,
            statuses_synced: false,
            posted: false,
            lead_tried: false,
            commit_tried: false,
            review: None,
            absence_counts: now + grace,
            hearing_ends: now,
        });
    }

    pub(crate) fn handle_disconnected(&mut self) {
        self.session = None;
    }

    pub(crate) fn handle_news(&mut self, news: News, now: Instant) {
        let Some(session) = &mut self.session else { return };
        session.review = Some(now);
        match news {
            News::View(revision, record) => {
                (session.view_revision, session.commit_tried) = (revision, false);
                session.lead_tried = false;
                record.into_iter().for_each(|record| self.handle_view(record));
            }
            News::Lead(revision, lead) => {
                (session.lead, session.lead_tried) = ((revision, lead), false)
            }
            News::Wanted(size) => self.wanted = Some(size),
            News::Synced => session.synced = true,
            News::StatusesSynced => {
                session.statuses_synced = true;
                session.absence_counts = session.absence_counts.max(now + self.liveness / 4);
            }
            News::Status(member, None) => {
                session.statuses.remove(&member);
                session.absence_counts = session.absence_counts.max(now + self.liveness / 4);
            }
            News::Status(member, Some(status)) => {
                let hearings = status.accuses.iter().map(|(_, charge)| match charge {
                    Charge::Gone => now + HEARING_GONE.min(self.liveness / 4),
                    Charge::Silent => now + self.liveness / 4,
                    Charge::Dead => now,
                });
                session.hearing_ends = hearings.fold(session.hearing_ends, Instant::max);
                session.statuses.insert(member, status);
            }
        }
    }

    fn handle_view(&mut self, record: Arc<Record>) {
        if self.record.as_ref().is_some_and(|known| known.epoch >= record.epoch) {
            return;
        }
        let has_place = record.rank_of(self.me).is_some();
        // A planned view that reaches us in a recovery comes from an `update` that failed here.
        let is_stillborn = record.planned || record.places.len() < record.terms.size_min;
        let exit = if record.detached.contains(&self.me) { Exit::Detached } else { Exit::Evicted };
        self.record = Some(record);
        match (self.stage, has_place) {
            (Stage::Outside | Stage::Out(_), _) | (Stage::Inside(_) | Stage::Admitted, true) => {}
            (Stage::Waiting, false) => self.announce(Stance::Waiting),
            (_, false) => self.stage = Stage::Out(exit),
            (Stage::Recovering, true) if is_stillborn => self.announce(Stance::Recovering),
            (Stage::Waiting | Stage::Recovering, true) => self.stage = Stage::Admitted,
        }
    }

    /// A newcomer has met those that it shares memory with.
    pub(crate) fn ready(&mut self, mut proofs: Vec<MemberId>, wired: bool) {
        if self.stage == Stage::Outside {
            proofs.sort_unstable();
            (self.stage, self.status.proofs, self.status.wired) = (Stage::Waiting, proofs, wired);
            self.announce(Stance::Waiting);
        }
    }

    /// A senior has proved shared memory only after we were ready.
    pub(crate) fn vouch_for(&mut self, member: MemberId) {
        if let Err(place) = self.status.proofs.binary_search(&member)
            && self.stage != Stage::Outside
        {
            self.status.proofs.insert(place, member);
            self.post_again();
        }
    }

    /// We are moving to a view: the one that admitted us, or a planned one.
    pub(crate) fn enter(&mut self, epoch: u64) {
        if let Stage::Out(_) = self.stage {
            return;
        }
        // The status in the store is of an older view, and so need not be withdrawn.
        (self.stage, self.status.stance) = (Stage::Inside(epoch), Stance::Working);
        self.status.accuses.clear();
        self.wants_statuses |= self.record.as_ref().is_some_and(|it| it.places[0].id == self.me);
    }

    /// Every member of the view has entered it.
    pub(crate) fn settle(&mut self) {
        if let Stage::Inside(epoch) = self.stage {
            self.settled = epoch;
        }
        if !std::mem::replace(&mut self.status.veteran, true) {
            self.announce(self.status.stance);
        }
    }

    pub(crate) fn accuse(&mut self, member: MemberId, charge: Charge) {
        let is_new = self.status.accuses.iter().all(|&(accused, _)| accused != member);
        if is_new && matches!(self.stage, Stage::Inside(_) | Stage::Recovering) {
            self.status.accuses.push((member, charge));
            self.announce(self.status.stance);
        }
    }

    /// We make no more calls in our view.
    pub(crate) fn recover(&mut self) {
        if let Stage::Inside(_) = self.stage {
            self.stage = Stage::Recovering;
            self.announce(Stance::Recovering);
        }
    }

    /// Asks to be taken out at the next `update`.
    pub(crate) fn give_notice(&mut self) {
        self.status.leaving = true;
        self.post_again();
    }

    /// Finds out what a recovery is waiting for.
    pub(crate) fn inquire(&mut self) {
        self.wants_statuses = true;
    }

    /// Commits the [`Roster::plan`], if it has the wanted size or need not. All ranks must be in
    /// `update` or `resize`.
    pub(crate) fn commit(&self, exactly: bool) -> Option<Output> {
        let wanted = self.succession()?.wanted;
        let plan = self.plan().filter(|plan| !exactly || plan.places.len() == wanted)?;
        Some(Output::Commit(self.session.as_ref()?.view_revision, plan.into()))
    }

    /// The revision of a view in which we have a place. A request counts only while the store has
    /// that view, so that a member which has been evicted, and does not know it yet, asks in vain.
    pub(crate) fn mandate(&self) -> Option<Revision> {
        let session = self.session.as_ref().filter(|session| session.synced)?;
        self.record.as_ref()?.rank_of(self.me).map(|_| session.view_revision)
    }

    /// As rank 0 of a group that never changed finalizes: the view, and its revision. Leasing it
    /// then leaves nothing behind. If others go on, whoever leads their recovery writes it again.
    pub(crate) fn leftover(&self) -> Option<(Revision, Arc<Record>)> {
        let record = self.record.clone().filter(|record| record.epoch == FIRST_EPOCH)?;
        let revision = self.session.as_ref()?.view_revision;
        (record.places[0].id == self.me).then_some((revision, record))
    }

    pub(crate) fn poll_output(&mut self, now: Instant) -> Option<Output> {
        let session = self.session.as_mut()?;
        if let Stage::Outside | Stage::Out(_) = self.stage {
            session.review = None;
            return None;
        } else if !std::mem::replace(&mut session.posted, true) {
            return Some(Output::Post(self.status.clone()));
        }
        if let Some(record) = self.record.as_ref().filter(|_| session.synced) {
            let is_unwritten = record.epoch == FIRST_EPOCH && session.view_revision == 0;
            if is_unwritten && self.wants_statuses && !session.commit_tried {
                session.commit_tried = true;
                return Some(Output::Commit(0, Arc::clone(record)));
            }
            if self.stage == Stage::Recovering {
                let leader = session.lead.1.filter(|lead| lead.epoch >= record.epoch);
                let leader = leader.map(|lead| lead.member);
                if leader.is_none() && !std::mem::replace(&mut session.lead_tried, true) {
                    let all_entered = self.settled == record.epoch;
                    let lead = Lead { epoch: record.epoch, member: self.me, all_entered };
                    return Some(Output::Lead(session.lead.0, lead));
                }
                let doubts = self.status.accuses.iter().any(|&(it, _)| Some(it) == leader);
                // A newcomer must see for itself if it has been orphaned.
                self.wants_statuses |= leader == Some(self.me) || doubts || !self.status.veteran;
            }
        }
        if self.wants_statuses && !std::mem::replace(&mut session.statuses_asked, true) {
            return Some(Output::WatchStatuses);
        }
        session.review.take_if(|review| now >= *review)?;
        self.review(now)
    }

    /// Commits the successor of a broken view, if the time has come.
    fn review(&mut self, now: Instant) -> Option<Output> {
        let outcome = self.recovered(now).filter(|_| self.stage == Stage::Recovering)?;
        let session = self.session.as_mut()?;
        match outcome {
            Ok(record) if !std::mem::replace(&mut session.commit_tried, true) => {
                return Some(Output::Commit(session.view_revision, record.into()));
            }
            Err(Holdup::Hearing) => {
                let ends = [session.absence_counts, session.hearing_ends].into_iter();
                session.review = ends.filter(|&end| end > now).min();
            }
            Err(Holdup::NoVeteran) if !self.status.veteran => {
                self.stage = Stage::Out(Exit::Orphaned)
            }
            _ => {}
        }
        None
    }

    fn recovered(&self, now: Instant) -> Option<Result<Record, Holdup>> {
        let Session { absence_counts, hearing_ends, .. } = *self.session.as_ref()?;
        let (absence, accusations) = (now >= absence_counts, now >= hearing_ends);
        Some(self.succession()?.recovered(Admissible { absence, accusations }))
    }

    fn succession(&self) -> Option<Succession<'_>> {
        let session = self.session.as_ref().filter(|it| it.synced && it.statuses_synced)?;
        let record = self.record.as_ref()?;
        let Terms { size_min, size_max, size_first } = record.terms;
        let wanted = self.wanted.unwrap_or(size_first).clamp(size_min, size_max);
        Some(Succession { record, statuses: &session.statuses, wanted })
    }

    fn announce(&mut self, stance: Stance) {
        self.status.stance = stance;
        self.status.epoch = self.record.as_ref().map_or(0, |record| record.epoch);
        self.post_again();
    }

    /// Our status has changed, so the one in the store is out of date.
    fn post_again(&mut self) {
        self.session.iter_mut().for_each(|session| session.posted = false);
    }
}
