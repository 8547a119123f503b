//! Puts the members' reports together by lane, and finds who has not reached a call.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::{Conduct, Late, Member, Report, State};
use crate::Rank;
use crate::call::Numbered;
use crate::membership::protocol::roster::Record;
use crate::membership::{LaneId, Ranks, Strand};

/// Members do not answer at one moment, so in a busy job some always seem to be behind. One is late
/// only if another has been kept waiting for so long.
const LATE_AFTER: Duration = Duration::from_millis(100);

/// One ordered series of calls.
pub struct Lane {
    /// As in `gradient set 0 of ranks 0-3`.
    pub title: String,
    /// Of the ranks that have opened it and have answered, in order.
    pub positions: Vec<Position>,
    /// Those whose programs must make its calls.
    callers: Ranks,
}

/// How far a rank has got in a lane.
#[allow(missing_docs)]
pub struct Position {
    pub rank: Rank,
    /// The last one that it has begun, with its number.
    pub call: Option<(u64, String)>,
    pub phase: Phase,
    /// For whom, and for how long nothing has moved.
    pub waiting: Option<(Rank, Duration)>,
    /// The tensor that its gradient step is waiting for.
    pub unmarked: Option<String>,
    /// The number of the first call that it has not finished.
    unfinished: u64,
}

/// Where a rank is, as to its last call in a lane.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Phase {
    /// It has finished it, or has made none.
    Idle,
    /// It is in it.
    Busy,
    /// That call has failed, or the next one will.
    Broken,
}

/// `reports` are by rank.
pub(super) fn gather(record: &Record, reports: &[Option<&Report>]) -> Vec<Lane> {
    let ranks: HashMap<_, _> = record.places.iter().map(|place| place.id).zip(0..).collect();
    let mut lanes = BTreeMap::<LaneId, Vec<(Rank, &Conduct)>>::new();
    for (rank, report) in reports.iter().enumerate() {
        for conduct in report.iter().flat_map(|report| &report.lanes) {
            lanes.entry(conduct.lane).or_default().push((rank, conduct));
        }
    }
    let lane = |(id, conducts): (LaneId, Vec<(Rank, &Conduct)>)| {
        let listed = conducts.iter().find_map(|(_, conduct)| conduct.group.clone());
        let callers = match id.strand {
            Strand::Messages(pair) => pair.iter().filter_map(|it| ranks.get(it).copied()).collect(),
            Strand::Fetches(_) => Ranks::default(),
            _ if id.group == LaneId::WORLD.group => (0..reports.len()).collect(),
            _ => listed.unwrap_or_else(|| conducts.iter().map(|&(rank, _)| rank).collect()),
        };
        let title = id.title(&callers, |member| ranks.get(&member).copied());
        Lane { title, positions: conducts.into_iter().map(position).collect(), callers }
    };
    lanes.into_iter().map(lane).collect()
}

fn position((rank, conduct): (Rank, &Conduct)) -> Position {
    let Conduct { lane, standing, is_broken, waiting, unmarked, .. } = conduct;
    // Only the whole group really makes its call 0.
    let last = standing.last.filter(|&(number, _)| number > 0 || *lane == LaneId::WORLD);
    Position {
        rank,
        call: last.map(|(number, call)| (number, Numbered(number, call).to_string())),
        phase: match standing.busy {
            _ if *is_broken => Phase::Broken,
            true => Phase::Busy,
            false => Phase::Idle,
        },
        waiting: waiting.filter(|_| standing.busy),
        unmarked: unmarked.clone(),
        unfinished: standing.unfinished(),
    }
}

/// Those that are in no call of a lane, while another rank waits in their next call or a later one.
pub(super) fn latecomers(lanes: &[Lane], members: &[Member]) -> Vec<Late> {
    let is_kept_waiting = |it: &&Position| {
        it.phase == Phase::Busy && it.waiting.is_some_and(|(_, time)| time >= LATE_AFTER)
    };
    let is_running = |&rank: &Rank| members.get(rank).is_some_and(|it| it.state == State::Running);
    // A rank may be late here because it is held up there.
    let mut elsewhere = BTreeMap::new();
    for Lane { title, positions, .. } in lanes {
        for Position { rank, call, .. } in positions.iter().filter(is_kept_waiting) {
            let Some((_, call)) = call else { continue };
            elsewhere.entry(*rank).or_insert_with(|| format!(", and is in {call} in {title}"));
        }
    }
    let mut late = Vec::new();
    for lane in lanes {
        let waiters: Vec<_> = lane.positions.iter().filter(is_kept_waiting).collect();
        for rank in lane.callers.iter().filter(is_running) {
            let own = lane.positions.binary_search_by_key(&rank, |it| it.rank).ok();
            let own = own.map(|index| &lane.positions[index]);
            if own.is_some_and(|own| own.phase != Phase::Idle) {
                continue;
            }
            let next = own.map_or(1, |own| own.unfinished);
            let ahead = || waiters.iter().filter(|waiter| waiter.unfinished >= next);
            let Some(nearest) = ahead().min_by_key(|waiter| waiter.unfinished) else { continue };
            let mut reason = match (own.and_then(|own| own.unmarked.as_ref()), &nearest.call) {
                (Some(tensor), _) => format!("has not marked the tensor {tensor:?} as ready"),
                (_, Some((number, call))) if *number == next => format!("has not reached {call}"),
                _ => format!("has not reached call #{next}"),
            };
            reason += &format!(" in {}{}", lane.title, elsewhere.get(&rank).map_or("", |it| it));
            let waited = ahead().filter_map(|waiter| waiter.waiting).map(|(_, time)| time).max();
            late.push(Late { rank, reason, lane: Some(lane.title.clone()), waited });
        }
    }
    late
}
