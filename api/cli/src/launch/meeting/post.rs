//! What one launcher tells the others.

use serde::{Deserialize, Serialize};

use super::roster::Offer;
use crate::launch::staff::Tally;
use crate::launch::{Error, Outcome};

/// It is leased, so it goes when the launcher does.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub(super) struct Post {
    pub(super) offer: Offer,
    /// Counts its versions. A launcher that reads its latest has heard all that happened before.
    pub(super) stamp: u64,
    /// The job that it has taken its seat in.
    pub(super) job: Option<u64>,
    pub(super) tally: Tally,
    /// Its part of the job has failed, and is being ended.
    pub(super) failing: bool,
    /// The signal that told it to stop.
    pub(super) signal: Option<i32>,
    /// Its workers are gone.
    pub(super) ending: Option<Outcome>,
    /// The launcher did not write this.
    pub(super) is_lost: bool,
}

impl Post {
    /// What stands for a launcher that can no longer speak for itself.
    pub(super) fn lost(offer: &Offer, fate: &str) -> Self {
        let ending = Some(Error::host_lost(&offer.host, fate).into());
        Self { offer: offer.clone(), ending, is_lost: true, ..Self::default() }
    }

    pub(super) fn has_ended_badly(&self) -> bool {
        self.ending.as_ref().is_some_and(|it| !it.errors.is_empty() || !it.failed.is_empty())
    }

    /// Whether it runs members of the group, or is a founder that is about to.
    pub(super) fn has_members(&self) -> bool {
        self.ending.is_none() && (self.job.is_none() || self.tally.members > 0)
    }
}
