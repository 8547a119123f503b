//! What the agent tells an operator. It reads what the lanes publish anyway, so no
//! call is disturbed, and none needs to be running.

use std::time::Duration;

use ringfold_transport::Transport;

use super::Switch;
use super::duty::Duty;
use crate::membership::diagnosis::census::{Conduct, Question, Report};
use crate::membership::path::Pair;
use crate::membership::{Cause, Charter, LaneId, View};

/// So many lanes come with their ranks and a tensor's name. With these limits, a report of the most
/// lanes in the largest group fits in a value of the store.
const DETAILED_LANES_MAX: usize = 32;
const ERROR_CHARS_MAX: usize = 2000;

impl Switch {
    pub(super) fn report(&self, question: &Question) -> Report {
        let view = self.duty.as_ref().map(|duty| &*duty.view);
        let (asked, totals) = (question.revision, self.wires.accounts.totals(view));
        let Some(Duty { view, ledger, lanes, .. }) = &self.duty else {
            return Report { asked, totals, ..Report::default() };
        };
        let mut details = 0..DETAILED_LANES_MAX;
        let conduct = |charter: &Charter| conduct(charter, view, || details.next().is_some());
        let error = self.alarm.fault(ledger.unfinished()).map(|it| it.explain(view, ledger));
        let neighbours = view.neighbours().into_iter().map(|rank| &view.members[rank]);
        let lost = neighbours.filter(|member| question.lost.contains(&member.id));
        Report {
            asked,
            totals,
            epoch: view.epoch,
            is_recovering: false,
            error: error.map(|error| error.to_string().chars().take(ERROR_CHARS_MAX).collect()),
            lanes: lanes.open.values().filter_map(conduct).collect(),
            choices: self.choices(view),
            lost: lost.map(|member| (member.id, member.host.clone(), member.pid)).collect(),
        }
    }

    /// Of the pairs with higher ranks, those that have tried RDMA. One reason of each kind will do.
    fn choices(&self, view: &View) -> Vec<(usize, bool, Option<String>)> {
        let (peers, mut is_explained) = (view.rank + 1..view.members.len(), [false; 2]);
        let tried =
            peers.filter(|&it| !view.is_local(it) && Pair::of(view, it).lack_of_rdma().is_none());
        let opened = tried.filter_map(|peer| {
            let path = self.wires.paths.opened(view.members[peer].id)?;
            let works = path.transport == Some(Transport::Rdma);
            let is_first = !std::mem::replace(&mut is_explained[usize::from(works)], true);
            Some((peer, works, is_first.then_some(path.reason)))
        });
        opened.collect()
    }
}

fn conduct(charter: &Charter, world: &View, may_detail: impl FnOnce() -> bool) -> Option<Conduct> {
    let Charter { id, group, ledger, alarm, stopwatch, excuse, .. } = charter;
    let (standing, waiting) = (ledger.standing(), stopwatch.as_ref()?.present());
    let unmarked = match excuse.as_ref().and_then(|excuse| excuse(Duration::ZERO)) {
        Some(Cause::Unmarked(_, tensor)) => Some(tensor),
        _ => None,
    };
    let is_of_subgroup = id.group != LaneId::WORLD.group && id.pair().is_none();
    let is_detailed = (unmarked.is_some() || (standing.busy && is_of_subgroup)) && may_detail();
    Some(Conduct {
        lane: *id,
        standing,
        is_broken: alarm.is_raised(standing.unfinished()),
        waiting: waiting.and_then(|(peer, time)| Some((world.rank_of(peer)?, time))),
        group: (is_detailed && is_of_subgroup).then(|| world.ranks_of(group)),
        unmarked: unmarked.filter(|_| is_detailed),
    })
}
