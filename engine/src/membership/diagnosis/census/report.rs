//! What an operator asks, and what each member answers. Both go through the store, so a member
//! needs no other to be heard.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::Rank;
use crate::counters::Totals;
use crate::membership::ledger::Standing;
use crate::membership::{LaneId, MemberId, Ranks};
use crate::store::Revision;

pub(crate) struct Question {
    pub(crate) revision: Revision,
    /// The members whose cards have left the store, so that only their neighbours know their names.
    pub(crate) lost: Vec<MemberId>,
}

/// Its ranks are those of the whole group, in its epoch.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Report {
    /// The revision of the question.
    pub(crate) asked: Revision,
    /// 0 before its first view.
    pub(crate) epoch: u64,
    pub(crate) is_recovering: bool,
    /// What has broken the whole group.
    pub(crate) error: Option<String>,
    pub(crate) totals: Totals,
    pub(crate) lanes: Vec<Conduct>,
    /// Higher ranks with which it has tried RDMA: whether that works, and perhaps why.
    pub(crate) choices: Vec<(Rank, bool, Option<String>)>,
    /// Their hosts and pids.
    pub(crate) lost: Vec<(MemberId, String, u32)>,
}

/// What a member is doing in one lane.
#[derive(Serialize, Deserialize)]
pub(crate) struct Conduct {
    pub(crate) lane: LaneId,
    pub(crate) standing: Standing,
    pub(crate) is_broken: bool,
    /// For whom, and for how long nothing has moved.
    pub(crate) waiting: Option<(Rank, Duration)>,
    /// The ranks of a subgroup in which it is in a call. Some may not have made that subgroup yet.
    pub(crate) group: Option<Ranks>,
    /// The tensor that its gradient step is waiting for.
    pub(crate) unmarked: Option<String>,
}

impl Report {
    /// Whether it names only ranks of a group of this size, and each lane once, in order.
    pub(super) fn is_sound(&self, size: usize) -> bool {
        let awaited = self.lanes.iter().filter_map(|conduct| Some(conduct.waiting?.0));
        let mut groups = self.lanes.iter().filter_map(|conduct| conduct.group.as_ref());
        self.totals.waited.keys().copied().chain(awaited).all(|rank| rank < size)
            && groups.all(|group| group.is_sound(size))
            && self.lanes.is_sorted_by(|one, next| one.lane < next.lane)
    }
}
