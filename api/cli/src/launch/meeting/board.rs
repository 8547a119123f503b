//! What the launchers and the group have put in the store, and what follows from it. No I/O.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use ringfold_engine::store::{Change, Event, Revision};
use ringfold_engine::{Observer, Roll};

use super::post::Post;
use super::roster::{Offer, Roster};
use crate::launch::Outcome;
use crate::launch::staff::{Employer, LauncherId, Ledger, Name};

/// The latest job. It stays until the next one replaces it, and so does its ledger.
pub(super) const ROSTER_KEY: &str = "launch/roster";
pub(super) const LEDGER_KEY: &str = "launch/ledger";
const POST_PREFIX: &str = "launch/post/";

pub(super) fn post_key(id: LauncherId) -> String {
    format!("{POST_PREFIX}{id}")
}

#[derive(Default)]
pub(super) struct Board {
    patience: Duration,
    observer: Observer,
    /// Those in the store now.
    posts: HashMap<LauncherId, Post>,
    /// The job that the store has now. The next may come before we have left ours.
    latest_job: Option<u64>,
    roster: Roster,
    founded: Revision,
    /// Set once the roster is ours.
    is_pinned: bool,
    ledger: (Revision, Ledger),
    /// The last word of each of the job's launchers: the founders, and then those that came later.
    seats: Vec<Post>,
    /// The seats that have given cause to end the job, in the store's order.
    troubled: Vec<LauncherId>,
}

impl Board {
    pub(super) fn new(patience: Duration) -> Self {
        Self { patience, ..Self::default() }
    }

    /// Returns whether the group has a new view.
    pub(super) fn apply(&mut self, event: &Event) -> bool {
        // The next job's group is none of our business.
        let is_ours = self.latest_job.is_none_or(|job| job == self.roster.job());
        let is_view = is_ours && self.observer.handle_event(event);
        match event {
            Event::Change(change) => self.handle_change(change),
            Event::Synced(_) => self.refresh_all(),
        }
        is_view
    }

    /// Prepares for the events of a new session.
    pub(super) fn handle_reconnected(&mut self) {
        self.observer.handle_disconnected();
        self.posts.clear();
        self.latest_job = None;
    }

    fn handle_change(&mut self, change: &Change) {
        let value = change.value.as_deref().unwrap_or_default();
        if change.key == ROSTER_KEY {
            let roster: Roster = postcard::from_bytes(value).unwrap_or_default();
            self.latest_job = Some(roster.job());
            if !self.is_pinned {
                let seat = |offer: &Offer| Post { offer: offer.clone(), ..Post::default() };
                (self.seats, self.troubled) = (roster.0.iter().map(seat).collect(), Vec::new());
                (self.roster, self.founded) = (roster, change.revision);
                self.refresh_all();
            }
        } else if change.key == LEDGER_KEY {
            self.ledger = (change.revision, postcard::from_bytes(value).unwrap_or_default());
        } else if let Some(Ok(id)) = change.key.strip_prefix(POST_PREFIX).map(str::parse) {
            match postcard::from_bytes(value) {
                Ok(post) => self.posts.insert(id, post),
                Err(_) => self.posts.remove(&id),
            };
            self.refresh(id);
        }
    }

    fn refresh_all(&mut self) {
        let seated = self.seats.iter().map(|post| post.offer.id);
        let ids: Vec<_> = seated.chain(self.posts.keys().copied()).collect();
        ids.into_iter().for_each(|id| self.refresh(id));
    }

    fn refresh(&mut self, id: LauncherId) {
        if !self.observer.is_synced() {
            return;
        }
        match (self.posts.get(&id), self.seat(id)) {
            (Some(post), Some(_)) => self.record(post.clone()),
            (Some(post), None) if post.job == Some(self.roster.job()) => self.record(post.clone()),
            // A latecomer that has not been admitted yet is no loss.
            (None, Some(last))
                if self.roster.seat(id).is_none()
                    && last.tally.members == 0
                    && last.ending.is_none()
                    && !self.employers_in_view().contains(&id) =>
            {
                self.seats.retain(|post| post.offer.id != id);
            }
            (None, Some(last)) => {
                let fate = format!("went away, or was silent for {:?}", self.patience);
                self.record(Post::lost(&last.offer, &fate));
            }
            _ => {}
        }
    }

    /// Takes a post for a seat's, even if it does not come through the store. An ending is never
    /// taken back, but a job that bears losses takes back a launcher that was only out of reach.
    pub(super) fn record(&mut self, post: Post) {
        let (id, bears_losses) = (post.offer.id, self.bears_losses());
        if self.seat(id).is_some_and(|it| it.ending.is_some() && !(it.is_lost && bears_losses)) {
            return;
        }
        let is_cause =
            post.failing || post.signal.is_some() || (post.has_ended_badly() && !bears_losses);
        if is_cause && !self.troubled.contains(&id) {
            self.troubled.push(id);
        }
        match self.seats.iter_mut().find(|it| it.offer.id == id) {
            Some(seat) => *seat = post,
            None => self.seats.push(post),
        }
    }

    /// From now on the board keeps to this roster.
    pub(super) fn pin(&mut self) {
        self.is_pinned = true;
    }

    pub(super) fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(super) fn founded(&self) -> Revision {
        self.founded
    }

    pub(super) fn latest_job(&self) -> Option<u64> {
        self.latest_job
    }

    pub(super) fn post(&self, id: LauncherId) -> Option<&Post> {
        self.posts.get(&id).filter(|_| self.observer.is_synced())
    }

    fn seat(&self, id: LauncherId) -> Option<&Post> {
        self.seats.iter().find(|post| post.offer.id == id)
    }

    /// That of this job's group, and not of one that an earlier job left behind.
    pub(super) fn roll(&self) -> Option<Roll> {
        self.observer.roll().filter(|_| self.observer.formed() > self.founded)
    }

    /// Until it has formed, a group cannot do without any of its founders.
    pub(super) fn bears_losses(&self) -> bool {
        self.roster.terms().bears_losses() && self.observer.formed() > self.founded
    }

    /// This job's, and the revision that its next version is to replace.
    pub(super) fn ledger(&self) -> (Revision, Ledger) {
        let ((revision, ledger), roster) = (&self.ledger, &self.roster);
        match ledger.job == roster.job() {
            true => (*revision, ledger.clone()),
            false => (*revision, Ledger::new(roster.job(), roster.size(), roster.terms().restarts)),
        }
    }

    /// The launchers that can run workers. The founders are first, and the same for everybody.
    pub(super) fn employers(&self) -> Vec<Employer<'_>> {
        let seats = self.seats.iter().filter(|post| post.ending.is_none());
        seats
            .map(|it| Employer { id: it.offer.id, slots: it.offer.slots, tally: &it.tally })
            .collect()
    }

    fn employers_in_view(&self) -> HashSet<LauncherId> {
        self.roll().iter().flat_map(Name::of_members).flatten().map(|name| name.0).collect()
    }

    /// The launchers that are waiting for a job.
    pub(super) fn waiting(&self) -> Roster {
        let waits = |post: &&Post| post.job.is_none() && self.roster.seat(post.offer.id).is_none();
        Roster::new(self.posts.values().filter(waits).map(|post| post.offer.clone()).collect())
    }

    /// Whether any launcher still runs a member, be it one whose admission it has yet to hear of.
    pub(super) fn has_members(&self) -> bool {
        self.seats.iter().any(Post::has_members) || {
            let names: HashSet<_> =
                self.roll().iter().flat_map(Name::of_members).flatten().collect();
            let (_, ledger) = self.ledger();
            self.employers().iter().any(|&Employer { id, tally, .. }| {
                let is_open = |serial| tally.answered.iter().all(|it| it.0 != serial);
                ledger
                    .calls_on(id)
                    .any(|serial| is_open(serial) && names.contains(&Name(id, serial)))
            })
        }
    }

    /// Whether the job has ended on every host, or there has been none.
    pub(super) fn is_over(&self) -> bool {
        self.seats.iter().all(|post| post.ending.is_some())
    }

    /// Whether a job is running, with no end in sight.
    pub(super) fn is_busy(&self) -> bool {
        self.has_members() && self.troubled.is_empty() && self.roster.flaw().is_none()
    }

    /// The post of whoever first gave a reason to end the job.
    pub(super) fn cause(&self) -> Option<&Post> {
        self.seat(*self.troubled.first()?)
    }

    /// Whether a launcher of the job, other than `us`, may still want to read the board.
    pub(super) fn has_readers(&self, us: LauncherId) -> bool {
        self.seats.iter().any(|it| it.offer.id != us && self.posts.contains_key(&it.offer.id))
    }

    /// The endings known so far, as one, for `reader` to report. Those of hosts that the group has
    /// gone on without are left out.
    pub(super) fn verdict(&self, reader: LauncherId) -> Outcome {
        let in_view = self.roll().filter(|it| it.epoch > 1 && self.bears_losses());
        let in_view = in_view.map(|_| self.employers_in_view()).filter(|it| !it.is_empty());
        let counts =
            |id| !self.troubled.contains(id) && in_view.as_ref().is_none_or(|it| it.contains(id));
        let untroubled = self.seats.iter().filter(|post| counts(&post.offer.id));
        let mut verdict = Outcome::default();
        for post in self.troubled.iter().filter_map(|&id| self.seat(id)).chain(untroubled) {
            if verdict.interrupt.is_none() && post.signal.is_some() {
                verdict.interrupt = post.signal;
                let is_theirs = self.seat(reader).and_then(|it| it.signal) != post.signal;
                verdict.interrupted_on = is_theirs.then(|| post.offer.host.clone());
            }
            let Some(ending) = post.ending.clone() else { continue };
            // One whose notice ran out had its workers stopped, and the job may have ended with them.
            verdict.interrupt = verdict.interrupt.or(ending.interrupt);
            verdict.errors.extend(ending.errors);
            verdict.failed.extend(ending.failed);
            verdict.stopped.extend(ending.stopped);
            verdict.survivors.extend(ending.survivors);
        }
        // News of an exit can overtake that of the slower death which caused it.
        verdict.failed.sort_by_key(|ending| ending.precedence);
        verdict
    }
}
