//! What the agent knows of a member's lanes, and how their drivers talk to it.
//!
//! A *lane* is one ordered series of calls, with its own channel, ledger and alarm. All members work
//! its name out for themselves, so opening one takes no collective.

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use ringfold_transport::shm::Mooring;
use ringfold_transport::{ChannelId, Wire};
use serde::{Deserialize, Serialize};

use super::agent::Inbox;
use super::agent::switch::Request;
use super::view::MemberId;
use super::{Alarm, Cause, Fault, Ledger, Ranks, View};
use crate::Rank;
use crate::counters::Stopwatch;

/// Names a group within an epoch.
pub(crate) type GroupId = u64;

/// Names a lane within an epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) struct LaneId {
    pub(crate) group: GroupId,
    pub(crate) strand: Strand,
}

/// What a lane is to its group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub(crate) enum Strand {
    Collectives,
    /// The steps of the gradient set with this number.
    Gradients(u64),
    /// What the first member sends to the second.
    Messages([MemberId; 2]),
    /// What the first member fetches from the second.
    Fetches([MemberId; 2]),
}

/// Some of a member's lanes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Scope {
    All,
    Group(GroupId),
    Lane(LaneId),
}

impl LaneId {
    /// The collectives of the whole group. Every other lane is a *side* lane.
    pub(crate) const WORLD: Self = Self::of_group(0);

    pub(crate) const fn of_group(group: GroupId) -> Self {
        Self { group, strand: Strand::Collectives }
    }

    /// Its members, unless they are all those of its group.
    pub(crate) fn pair(self) -> Option<[MemberId; 2]> {
        match self.strand {
            Strand::Messages(pair) | Strand::Fetches(pair) => Some(pair),
            Strand::Collectives | Strand::Gradients(_) => None,
        }
    }

    /// Its name for people. `group` and `rank_of` go by the ranks of the whole group.
    pub(crate) fn title(self, group: &Ranks, rank_of: impl Fn(MemberId) -> Option<Rank>) -> String {
        let rank = |member| rank_of(member).map_or("?".into(), |rank| rank.to_string());
        let strand = match self.strand {
            Strand::Collectives => "collectives".into(),
            Strand::Gradients(number) => format!("gradient set {number}"),
            Strand::Messages([from, to]) => format!("sends from {} to {}", rank(from), rank(to)),
            Strand::Fetches([by, from]) => format!("fetches by {} from {}", rank(by), rank(from)),
        };
        match self.group {
            0 => strand,
            _ if self.pair().is_some() => format!("{strand} in a subgroup"),
            _ => format!("{strand} of {group}"),
        }
    }
}

impl Strand {
    /// As in "a gradient step failed".
    pub(super) fn noun(self) -> &'static str {
        match self {
            Self::Collectives => "a collective",
            Self::Gradients(_) => "a gradient step",
            Self::Messages(_) => "a send or a receive",
            Self::Fetches(_) => "a fetch",
        }
    }
}

impl Scope {
    pub(crate) fn covers(self, lane: LaneId) -> bool {
        [Self::All, Self::Group(lane.group), Self::Lane(lane)].contains(&self)
    }
}

/// Says why this member has not begun a lane's next call, if it knows.
pub(crate) type Excuse = Arc<dyn Fn(Duration) -> Option<Cause> + Send + Sync>;

/// Opens our end of a lane that another member has asked for. It runs on the agent's thread.
pub(crate) type Porter = Arc<dyn Fn(LaneId) + Send + Sync>;

/// What the agent needs in order to link a lane and watch over it.
pub(crate) struct Charter {
    pub(crate) id: LaneId,
    pub(crate) group: Arc<View>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) alarm: Arc<Alarm>,
    /// A lane that serves fetches has none.
    pub(crate) stopwatch: Option<Arc<Stopwatch>>,
    pub(crate) deliveries: Sender<(MemberId, Delivery)>,
    /// Our berth, and the local members that must be told of it.
    pub(crate) berth: Option<(ChannelId, Vec<MemberId>)>,
    pub(crate) excuse: Option<Excuse>,
    /// A group's collectives have one.
    pub(crate) porter: Option<Porter>,
}

/// What a lane needs for its link to a member.
pub(crate) enum Delivery {
    Wire(Box<dyn Wire>),
    Mooring(Mooring),
}

/// What a lane asks of the agent.
pub(crate) enum Plea {
    Enrol(Charter),
    /// Says farewell on these lanes, and forgets them.
    Close(Scope),
    Open(LaneId, MemberId),
    /// Asks the other member of a lane to open its end.
    Knock(LaneId),
    /// Tells everyone of a fault.
    Declare(LaneId, Fault),
    /// The same, after a moment in which a better explanation can turn up.
    Suspect(LaneId, Fault),
    /// Asks who has not reached a call that has timed out.
    Overdue(LaneId, u64, Duration),
    /// Ends the side lanes of all members, since the view is about to change.
    EndAll(Fault),
}

/// The way to the agent, for one epoch. In a group of one it may lead nowhere.
#[derive(Clone, Default)]
pub(crate) struct Intercom(pub(super) Option<(Arc<Inbox>, u64)>);

impl Intercom {
    pub(crate) fn post(&self, plea: Plea) {
        if let Some((inbox, epoch)) = &self.0 {
            inbox.post(Request::Lane(*epoch, plea));
        }
    }

    /// An alarm whose aborts the agent hears.
    pub(crate) fn alarm(&self, caller: ringfold_transport::Waker) -> Alarm {
        Alarm::new(
            caller,
            self.0.as_ref().map(|(inbox, _)| inbox.waker.clone()).unwrap_or_default(),
        )
    }
}
