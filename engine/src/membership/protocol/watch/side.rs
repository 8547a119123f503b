//! The watch over the side lanes. Like that over the whole group, it has no I/O and no clock.
//!
//! News of a lane is a *rumour*, which every member passes on once, in the order heard, whether or not
//! it is in that lane. So lanes need no control links of their own. A member keeps rumours for a
//! while, since it may open a lane after the others have failed in it or left it.
//!
//! | News | Fails |
//! |---|---|
//! | A fault in a lane | Every lane of that group |
//! | A member is lost | Every lane of the groups that hold it |
//! | A farewell | The calls that the member has not finished |
//! | The view is over | Every side lane |

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::SUSPICION;
use super::claims::Claims;
use crate::call::Signature;
use crate::membership::view::MemberId;
use crate::membership::{Cause, Charter, Excuse, Fault, LaneId, Ledger, Scope, Strand, View};

/// So many rumours are kept at least, besides those that will matter as long as a group lasts.
const KEPT_MIN: usize = 2048;
/// So many are recognised if they come round again.
const HEARD_MAX: usize = 1 << 14;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Rumour {
    Claim {
        lane: LaneId,
        number: u64,
        member: MemberId,
        call: Signature,
    },
    Overdue {
        lane: LaneId,
        number: u64,
        timeout: Duration,
    },
    Fault(LaneId, Fault),
    Loss(Fault),
    /// With the first unfinished call of each lane that the member had opened.
    Farewell {
        member: MemberId,
        scope: Scope,
        finalized: bool,
        lanes: Vec<(LaneId, u64)>,
    },
    Over(Fault),
    Knock(LaneId),
}

/// Rumours with the same gist are passed on only once.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Gist {
    Claim(LaneId, u64, Signature),
    Overdue(LaneId, u64),
    Fault(LaneId, u64),
    Loss(MemberId),
    Farewell(MemberId, Scope),
    Over,
    Knock(LaneId),
}

#[derive(Debug, PartialEq)]
pub(crate) enum Deed {
    /// With whether we started it.
    Spread(Rumour, bool),
    Raise(LaneId, Fault),
    /// Open our end of this lane.
    Serve(LaneId),
}

/// One of our lanes.
struct Case {
    group: Arc<View>,
    ledger: Arc<Ledger>,
    excuse: Option<Excuse>,
    claims: Claims,
    /// Only a member's first farewell counts, since later ones no longer list the lane.
    parted: BTreeSet<MemberId>,
    suspicion: Option<(Instant, Fault)>,
    fails_from: u64,
}

pub(crate) struct SideWatch {
    me: MemberId,
    world: Arc<Ledger>,
    cases: BTreeMap<LaneId, Case>,
    heard: (HashSet<Gist>, VecDeque<Gist>),
    kept: Vec<Rumour>,
    kept_max: usize,
    deeds: VecDeque<Deed>,
}

impl Rumour {
    fn gist(&self) -> Gist {
        match *self {
            Self::Claim { lane, number, call, .. } => Gist::Claim(lane, number, call),
            Self::Overdue { lane, number, .. } => Gist::Overdue(lane, number),
            Self::Fault(lane, Fault { from, .. }) => Gist::Fault(lane, from),
            Self::Loss(Fault { culprit, .. }) => Gist::Loss(culprit),
            Self::Farewell { member, scope, .. } => Gist::Farewell(member, scope),
            Self::Over(_) => Gist::Over,
            Self::Knock(lane) => Gist::Knock(lane),
        }
    }
}

impl SideWatch {
    pub(crate) fn new(me: MemberId, world: Arc<Ledger>) -> Self {
        let (cases, heard, kept, deeds) = Default::default();
        Self { me, world, cases, heard, kept, kept_max: 2 * KEPT_MIN, deeds }
    }

    pub(crate) fn poll_deed(&mut self) -> Option<Deed> {
        self.deeds.pop_front()
    }

    pub(crate) fn enrol(&mut self, charter: &Charter) {
        let knocks = self.kept.iter().filter_map(|rumour| match *rumour {
            Rumour::Knock(lane) if charter.id == LaneId::of_group(lane.group) => Some(lane),
            _ => None,
        });
        self.deeds.extend(knocks.map(Deed::Serve));
        if charter.id == LaneId::WORLD {
            return;
        }
        let case = Case {
            group: Arc::clone(&charter.group),
            ledger: Arc::clone(&charter.ledger),
            excuse: charter.excuse.clone(),
            claims: Claims::new(self.me, Arc::clone(&charter.ledger)),
            parted: BTreeSet::new(),
            suspicion: None,
            fails_from: u64::MAX,
        };
        self.cases.insert(charter.id, case);
        let kept = std::mem::take(&mut self.kept);
        let found: Vec<_> =
            kept.iter().filter_map(|rumour| self.apply(rumour, charter.id)).collect();
        self.kept = kept;
        found.into_iter().for_each(|fault| self.start(Rumour::Fault(charter.id, fault)));
    }

    /// Tells the others how far we got in these lanes, and forgets them.
    pub(crate) fn leave(&mut self, scope: Scope, finalized: bool) {
        let left = self.cases.iter().filter(|&(&lane, _)| scope.covers(lane));
        let lanes = left.map(|(&lane, case)| (lane, case.ledger.unfinished())).collect();
        self.cases.retain(|&lane, _| !scope.covers(lane));
        self.start(Rumour::Farewell { member: self.me, scope, finalized, lanes });
    }

    /// A fault of the whole group's collectives, which the watch has spread.
    pub(crate) fn handle_world_fault(&mut self, fault: &Fault) {
        let news = match fault.cause {
            Cause::Left { .. } | Cause::Moved => return,
            Cause::Aborted | Cause::Recovering | Cause::Abandoned | Cause::Evicted => {
                Rumour::Over(fault.clone())
            }
            ref cause if cause.is_loss() => Rumour::Loss(fault.clone()),
            _ => Rumour::Fault(LaneId::WORLD, fault.clone()),
        };
        self.act_on(news);
    }

    pub(crate) fn start(&mut self, rumour: Rumour) {
        self.pass_on(rumour, true);
    }

    pub(crate) fn hear(&mut self, rumour: Rumour) {
        self.pass_on(rumour, false);
    }

    pub(crate) fn suspect(&mut self, lane: LaneId, fault: Fault, now: Instant) {
        self.cases.get_mut(&lane).map(|case| case.suspicion.get_or_insert((now, fault)));
    }

    pub(crate) fn handle_tick(&mut self, now: Instant) {
        let mut news = Vec::new();
        for (&lane, case) in &mut self.cases {
            // A sender's claim is enough for its pair, and a fetch's calls cannot differ.
            let may_claim = match lane.strand {
                Strand::Messages([sender, _]) => sender == self.me,
                strand => !matches!(strand, Strand::Fetches(_)),
            };
            if may_claim && case.fails_from == u64::MAX {
                let claim = |(number, call)| Rumour::Claim { lane, number, member: self.me, call };
                news.extend(case.claims.stuck_call().map(claim));
            }
            let suspicion = case.suspicion.take_if(|(since, _)| now >= *since + SUSPICION);
            let unfinished = case.ledger.unfinished();
            let suspicion =
                suspicion.map(|it| it.1).filter(|it| it.from.max(unfinished) < case.fails_from);
            news.extend(
                case.claims.compare().or(suspicion).map(|fault| Rumour::Fault(lane, fault)),
            );
            case.claims.forget_old();
        }
        news.into_iter().for_each(|rumour| self.start(rumour));
    }

    fn pass_on(&mut self, rumour: Rumour, is_ours: bool) {
        let (gist, (heard, order)) = (rumour.gist(), &mut self.heard);
        if heard.insert(gist) {
            order.push_back(gist);
            if order.len() > HEARD_MAX {
                order.pop_front().inspect(|oldest| _ = heard.remove(oldest));
            }
            self.deeds.push_back(Deed::Spread(rumour.clone(), is_ours));
            self.act_on(rumour);
        }
    }

    /// Takes a rumour in, without passing it on.
    pub(crate) fn act_on(&mut self, rumour: Rumour) {
        match &rumour {
            Rumour::Fault(lane, fault) if lane.group == 0 && *lane != LaneId::WORLD => {
                // Whoever used that lane had finished the opening barrier, so we can finish it too.
                let from = self.world.unfinished().max(1);
                self.deeds
                    .push_back(Deed::Raise(LaneId::WORLD, fault.elsewhere(lane.strand, from)));
            }
            &Rumour::Knock(lane) if lane.pair().is_none_or(|[_, owner]| owner != self.me) => return,
            &Rumour::Knock(lane) => self.deeds.push_back(Deed::Serve(lane)),
            _ => {}
        }
        let lanes: Vec<_> = match rumour {
            Rumour::Claim { lane, .. } | Rumour::Overdue { lane, .. } => vec![lane],
            _ => self.cases.keys().copied().collect(),
        };
        let found = |lane| Some(Rumour::Fault(lane, self.apply(&rumour, lane)?));
        let found: Vec<_> = lanes.into_iter().filter_map(found).collect();
        if !matches!(rumour, Rumour::Overdue { .. }) {
            self.keep(rumour);
        }
        found.into_iter().for_each(|rumour| self.start(rumour));
    }

    /// What a rumour means for one lane. Returns a fault that it has brought to light.
    fn apply(&mut self, rumour: &Rumour, id: LaneId) -> Option<Fault> {
        let (me, case) = (self.me, self.cases.get_mut(&id)?);
        let standing = case.ledger.standing();
        let at_once = |fault: &Fault| Fault { from: standing.unfinished(), ..fault.clone() };
        let fault = match *rumour {
            Rumour::Claim { lane, number, member, call } if lane == id => {
                return case.claims.hear(number, (member, call)).err().or(case.claims.compare());
            }
            Rumour::Overdue { lane, number, timeout } if lane == id => {
                let is_late = !standing.busy && standing.unfinished() <= number;
                let excuse = || case.excuse.as_ref().and_then(|excuse| excuse(timeout));
                let cause = is_late.then(|| excuse().unwrap_or(Cause::Late(timeout, standing)))?;
                return (number < case.fails_from).then_some(Fault {
                    from: number,
                    culprit: me,
                    cause,
                });
            }
            Rumour::Fault(lane, ref fault) if lane == id => fault.clone(),
            Rumour::Fault(lane, ref fault) if lane.group == id.group => {
                fault.elsewhere(lane.strand, standing.unfinished())
            }
            Rumour::Loss(ref fault) if case.group.rank_of(fault.culprit).is_some() => {
                at_once(fault)
            }
            Rumour::Over(ref fault) => at_once(fault),
            Rumour::Farewell { member, scope, finalized, ref lanes } if scope.covers(id) => {
                let is_member = case.group.rank_of(member).is_some()
                    && id.pair().is_none_or(|pair| pair.contains(&member));
                (is_member && case.parted.insert(member)).then_some(())?;
                let from = lanes.iter().find(|(lane, _)| *lane == id).map_or(1, |&(_, from)| from);
                Fault { from, culprit: member, cause: Cause::Left { finalized } }
            }
            _ => return None,
        };
        case.fails_from = case.fails_from.min(fault.from);
        self.deeds.push_back(Deed::Raise(id, fault));
        None
    }

    fn keep(&mut self, rumour: Rumour) {
        self.kept.push(rumour);
        if self.kept.len() > self.kept_max {
            let is_ours = |group| group == 0 || self.cases.contains_key(&LaneId::of_group(group));
            let mut newer = self.kept.len();
            self.kept.retain(|rumour| {
                newer -= 1;
                newer < KEPT_MIN
                    || match *rumour {
                        Rumour::Loss(_) | Rumour::Over(_) => true,
                        Rumour::Farewell { scope: Scope::All, .. } => true,
                        Rumour::Farewell { scope: Scope::Group(group), .. } => is_ours(group),
                        Rumour::Fault(lane, _) => is_ours(lane.group),
                        _ => false,
                    }
            });
            self.kept_max = 2 * self.kept.len();
        }
    }
}
