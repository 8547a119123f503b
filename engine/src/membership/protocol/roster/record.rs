//! What members keep in the store: the view, each one's status, and who leads a recovery.

use serde::{Deserialize, Serialize};

use crate::membership::view::MemberId;

/// A view as it is committed. Each replaces the last by compare-and-swap.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Record {
    pub(crate) epoch: u64,
    /// In rank order.
    pub(crate) places: Vec<Place>,
    /// It comes from an `update`, not from a recovery, so no link was left in mid-call.
    pub(crate) planned: bool,
    /// The members of the last view that were asked to go.
    pub(crate) detached: Vec<MemberId>,
    pub(crate) terms: Terms,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Place {
    pub(crate) id: MemberId,
    /// Members with one number share memory.
    pub(crate) host: u32,
    /// Whether it can have links to other hosts.
    pub(crate) wired: bool,
}

/// Fixed when the group is founded.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Terms {
    pub(crate) size_min: usize,
    pub(crate) size_max: usize,
    /// The wanted size, until somebody asks for another.
    pub(crate) size_first: usize,
}

/// A member's word on itself. It is leased, so a member with no status is dead or silent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Status {
    /// The view that `stance` and `accuses` refer to. They mean nothing in any other.
    pub(super) epoch: u64,
    pub(super) stance: Stance,
    /// Those that it has itself lost touch with.
    pub(super) accuses: Vec<(MemberId, Charge)>,
    /// It has been in a view that all of its members entered.
    pub(super) veteran: bool,
    /// Its host has been given notice.
    pub(super) leaving: bool,
    pub(super) wired: bool,
    /// Of those that came before it, the ones that it shares memory with, in order.
    pub(super) proofs: Vec<MemberId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) enum Stance {
    Working,
    /// A newcomer, ready to be admitted.
    Waiting,
    /// It has left the view for good, and waits for the next.
    Recovering,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Charge {
    /// Its link closed.
    Gone,
    /// It does not answer.
    Silent,
    /// The kernel has said that its process is dead.
    Dead,
}

/// Says that a view is broken, and names one member that is working out the next. Leased.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lead {
    pub(super) epoch: u64,
    pub(super) member: MemberId,
    /// That member saw all the others enter the view, so the links can tell them why it broke.
    pub(crate) all_entered: bool,
}

impl Record {
    /// What comes out of a store is checked before anything indexes or clamps by it.
    pub(crate) fn is_sound(&self) -> bool {
        let Terms { size_min, size_max, .. } = self.terms;
        (1..=size_max).contains(&self.places.len())
            && (1..=size_max).contains(&size_min)
            && size_max <= crate::RANKS_MAX
    }

    pub(crate) fn rank_of(&self, member: MemberId) -> Option<usize> {
        self.places.iter().position(|place| place.id == member)
    }
}

impl Terms {
    /// Says why, if the group may not have this size.
    pub(crate) fn allow(&self, size: usize) -> Result<(), String> {
        let Self { size_min, size_max, .. } = *self;
        match (size_min..=size_max).contains(&size) {
            true => Ok(()),
            false => Err(format!(
                "a size of {size} is outside the job's range of {size_min} to {size_max} (--min and --max)"
            )),
        }
    }
}
