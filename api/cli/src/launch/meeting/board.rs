//! What the launchers have posted in the store, and what follows from it. No I/O.

use std::collections::HashMap;

use ringfold_engine::store::Change;
use serde::{Deserialize, Serialize};

use super::roster::{LauncherId, Offer, Roster};
use crate::launch::{Error, Outcome};

/// Every key of the board starts so.
pub(super) const PREFIX: &str = "launch/";
/// The latest job. It stays until the next one replaces it.
pub(super) const ROSTER_KEY: &str = "launch/roster";
const POST_PREFIX: &str = "launch/post/";

pub(super) fn post_key(id: LauncherId) -> String {
    format!("{POST_PREFIX}{id}")
}

/// All that one launcher has to say. It is leased, so it goes when the launcher does.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct Post {
    pub(super) offer: Offer,
    /// Its part of the job has failed, and is being ended.
    pub(super) failing: bool,
    /// The signal that told it to stop.
    pub(super) signal: Option<i32>,
    /// Its ranks are gone.
    pub(super) ending: Option<Outcome>,
}

impl Post {
    /// What stands for a launcher that can no longer speak for itself.
    pub(super) fn lost(offer: &Offer, fate: &str) -> Self {
        let ending = Some(Error::host_lost(&offer.host, fate).into());
        Self { offer: offer.clone(), ending, ..Self::default() }
    }

    fn has_failed(&self) -> bool {
        let is_bad = |it: &Outcome| !it.errors.is_empty() || !it.failed.is_empty();
        self.failing || self.ending.as_ref().is_some_and(is_bad)
    }
}

#[derive(Default)]
pub(super) struct Board {
    /// Those in the store now.
    posts: HashMap<LauncherId, Post>,
    roster: Roster,
    /// The last word of each launcher of the roster, by seat. An ending is never taken back.
    seats: Vec<Post>,
    /// The seats that have failed or been told to stop, in the store's order.
    troubled: Vec<usize>,
    /// Set once the roster is ours: the next job's may come before we have left.
    is_pinned: bool,
}

impl Board {
    pub(super) fn apply(&mut self, change: &Change) {
        let value = change.value.as_deref().unwrap_or_default();
        if change.key == ROSTER_KEY && !self.is_pinned {
            self.install(postcard::from_bytes(value).unwrap_or_default());
        } else if let Some(Ok(id)) = change.key.strip_prefix(POST_PREFIX).map(str::parse) {
            match postcard::from_bytes(value) {
                Ok(post) => self.posts.insert(id, post),
                Err(_) => self.posts.remove(&id),
            };
            if let Some(seat) = self.roster.seat(id) {
                self.refresh(seat);
            }
        }
    }

    /// A watch begins with the keys in sorted order, which has the posts before the roster.
    fn install(&mut self, roster: Roster) {
        (self.seats, self.troubled) = (vec![Post::default(); roster.0.len()], Vec::new());
        self.roster = roster;
        (0..self.seats.len()).for_each(|seat| self.refresh(seat));
    }

    fn refresh(&mut self, seat: usize) {
        let offer = &self.roster.0[seat];
        let post = self.posts.get(&offer.id).cloned();
        self.record(seat, post.unwrap_or_else(|| Post::lost(offer, "went away")));
    }

    /// Takes a post for a seat's, even if it does not come through the store.
    pub(super) fn record(&mut self, seat: usize, post: Post) {
        if self.seats[seat].ending.is_none() {
            if (post.has_failed() || post.signal.is_some()) && !self.troubled.contains(&seat) {
                self.troubled.push(seat);
            }
            self.seats[seat] = post;
        }
    }

    /// Our seat, if the roster has one. From then on the board keeps to that roster.
    pub(super) fn take_seat(&mut self, us: LauncherId) -> Option<usize> {
        self.roster.seat(us).inspect(|_| self.is_pinned = true)
    }

    pub(super) fn roster(&self) -> &Roster {
        &self.roster
    }

    pub(super) fn has_post(&self, id: LauncherId) -> bool {
        self.posts.contains_key(&id)
    }

    /// The launchers that are waiting for a job.
    pub(super) fn waiting(&self) -> Roster {
        let waits =
            |post: &&Post| post.ending.is_none() && self.roster.seat(post.offer.id).is_none();
        Roster::new(self.posts.values().filter(waits).map(|post| post.offer.clone()).collect())
    }

    /// Whether the job has ended on every host, or there has been none.
    pub(super) fn is_over(&self) -> bool {
        self.seats.iter().all(|post| post.ending.is_some())
    }

    /// Whether a job is running, with no end in sight.
    pub(super) fn is_busy(&self) -> bool {
        !self.is_over() && self.troubled.is_empty() && self.roster.flaw().is_none()
    }

    /// The post of whoever first gave a reason to end the job.
    pub(super) fn cause(&self) -> Option<&Post> {
        self.troubled.first().map(|&seat| &self.seats[seat])
    }

    /// Whose heartbeat a seat listens to: the next that is still running. So each one has a listener.
    pub(super) fn ward(&self, seat: usize) -> Option<LauncherId> {
        let mut others = (seat + 1..self.seats.len()).chain(0..seat);
        others
            .find(|&other| self.seats[other].ending.is_none())
            .map(|other| self.roster.0[other].id)
    }

    /// Whether a launcher of the roster, other than `us`, may still want to read the board.
    pub(super) fn has_readers(&self, us: LauncherId) -> bool {
        let was_lost = |post: &Post| {
            let mut errors = post.ending.iter().flat_map(|it| &it.errors);
            errors.any(|error| matches!(error, Error::HostLost { .. }))
        };
        let mut others = self.roster.0.iter().filter(|offer| offer.id != us);
        others.any(|offer| self.posts.get(&offer.id).is_some_and(|post| !was_lost(post)))
    }

    /// The endings known so far, as one, for the launcher at `reader` to report.
    pub(super) fn verdict(&self, reader: usize) -> Outcome {
        let untroubled = (0..self.seats.len()).filter(|seat| !self.troubled.contains(seat));
        let mut verdict = Outcome::default();
        for seat in self.troubled.iter().copied().chain(untroubled) {
            let post = &self.seats[seat];
            if verdict.interrupt.is_none() && post.signal.is_some() {
                verdict.interrupt = post.signal;
                let is_theirs = self.seats[reader].signal != post.signal;
                verdict.interrupted_on = is_theirs.then(|| post.offer.host.clone());
            }
            let Some(ending) = post.ending.clone() else { continue };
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
