//! The calling thread's handle on its clerk: the background thread that talks to the store.
//!
//! It is not the agent, because a store can block, and heartbeats must not. `session` is the thread
//! itself, `desk` is what it shares with the others, and `reception` gets newcomers ready.

mod desk;
mod reception;
mod session;

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

pub(super) use self::desk::Desk;
use self::desk::{Order, Papers};
pub(super) use self::session::Brief;
use super::Alarm;
use super::agent::switch::LINGER;
use super::card::Card;
use super::fault::EVICTED;
use super::protocol::roster::{Exit, Holdup, Record, Stage, Terms};
use super::view::Member;
use crate::{Error, ErrorKind, Result};

/// A recovery that has timed out takes so long more to find out why.
const INQUIRY: Duration = Duration::from_secs(1);

/// Dropping it ends our leases.
pub(crate) struct Clerk {
    desk: Arc<Desk>,
    alarm: Arc<Alarm>,
    coordinator: String,
    timeout: Duration,
    liveness: Duration,
    thread: Option<JoinHandle<()>>,
}

/// What comes after our view.
pub(crate) enum Next {
    View(Arc<Record>),
    /// The view of this epoch has gone on without us, as was asked.
    Detached(u64),
}

/// How a request for a size is getting on.
pub(crate) enum Prospect {
    Pending,
    /// There is a view to commit that has the wanted size, or the present one has it.
    Ready,
}

impl Clerk {
    pub(super) fn start(desk: Arc<Desk>, alarm: Arc<Alarm>, brief: Brief) -> Result<Self> {
        let (coordinator, timeout) = (brief.venue.to_string(), brief.settings.timeout);
        let liveness = brief.settings.liveness;
        let shared = Arc::clone(&desk);
        let thread = crate::thread::spawn("ringfold-clerk", move || session::run(&shared, &brief))?;
        Ok(Self { desk, alarm, coordinator, timeout, liveness, thread: Some(thread) })
    }

    /// Whether an `update` has anything to do.
    #[inline]
    pub(crate) fn is_due(&self) -> bool {
        self.desk.is_due.load(Relaxed)
    }

    /// Whether [`Clerk::deliver`] has anything to wait for.
    #[inline]
    pub(crate) fn is_unsettled(&self) -> bool {
        self.desk.is_unsettled.load(Acquire)
    }

    pub(crate) fn newest_epoch(&self) -> u64 {
        self.desk.lock().newest_epoch()
    }

    /// The size that was last asked for, if any was.
    pub(crate) fn wanted(&self) -> Option<usize> {
        self.desk.lock().wanted.1.as_ref().map(|wanted| wanted.size)
    }

    pub(crate) fn terms(&self) -> Terms {
        self.desk.lock().roster.record().expect("a member has a view").terms
    }

    /// Asks for a size, and does not wait for the answer.
    pub(crate) fn request(&self, size: usize) -> Result<()> {
        self.order(Order::Request(size))
    }

    /// On rank 0, while all ranks are in `update`: commits the view that is ready, if one is. If
    /// `exactly`, it must have the wanted size.
    pub(crate) fn commit(&self, exactly: bool) {
        if self.order(Order::Commit(exactly)).is_ok() {
            self.settle();
        }
    }

    /// Waits until our orders have had their effect, or cannot have it.
    pub(crate) fn settle(&self) {
        let is_over = |papers: &mut Papers| {
            (papers.is_settled() || papers.stopped || self.alarm.is_aborted()).then_some(())
        };
        self.desk.wait(Instant::now() + self.timeout / 2, is_over);
    }

    /// Waits for our requests to reach the store, unless the call of this number is to fail. Time
    /// counts from the first of them, so a silent store holds up one step, and not each.
    #[cold]
    pub(crate) fn deliver(&self, number: u64) {
        let deadline = self.desk.lock().ordered + self.liveness.min(self.timeout / 4);
        self.desk.wait(deadline, |papers| {
            (papers.is_settled() || papers.stopped || self.alarm.is_raised(number)).then_some(())
        });
    }

    /// On rank 0, after a `request`. It stops waiting if the call of this number is to fail.
    pub(crate) fn await_plan(&self, number: u64, deadline: Instant) -> Result<Prospect> {
        let prospect = self.desk.wait(deadline, |papers| {
            if let Some(lapse) = &papers.lapse {
                return Some(Err(self.lost(&lapse.reason)));
            } else if self.alarm.is_raised(number) {
                return Some(Ok(Prospect::Pending));
            }
            let wanted = papers.wanted.1.as_ref().filter(|_| papers.is_settled())?;
            let record = papers.roster.record()?;
            let size = papers.roster.plan().map_or(record.places.len(), |plan| plan.places.len());
            if size == wanted.size || record.epoch > papers.entered {
                return Some(Ok(Prospect::Ready));
            }
            let message = format!("cannot grow to {}: {}", wanted.size, wanted.obstacle.as_ref()?);
            Some(Err(Error::new(ErrorKind::ResizeFailed, message)))
        });
        prospect.unwrap_or(Ok(Prospect::Pending))
    }

    /// Why a request for this size has timed out.
    pub(crate) fn shortfall(&self, size: usize) -> Error {
        let papers = self.desk.lock();
        let present = papers.roster.record().map_or(0, |record| record.places.len());
        let ready =
            papers.roster.plan().map_or(0, |plan| plan.places.len().saturating_sub(present));
        let (needed, timeout) = (size.saturating_sub(present), self.timeout);
        let message = format!(
            "cannot grow to {size}: {ready} of {needed} newcomers were ready after {timeout:?} (RINGFOLD_TIMEOUT)"
        );
        Error::new(ErrorKind::ResizeFailed, message)
    }

    /// Some rank has seen a planned view that follows ours.
    pub(crate) fn await_planned(&self, deadline: Instant) -> Result<Next> {
        let is_here = |papers: &Papers| papers.newest_epoch() > papers.entered;
        // The others are going there, and would not hear of an abort that stayed behind.
        self.desk.wait(Instant::now() + INQUIRY, |papers| is_here(papers).then_some(()));
        self.await_next(deadline, is_here).unwrap_or_else(|| Err(self.lost("it did not answer")))
    }

    /// Gives up our view, and waits for the next.
    pub(crate) fn recover(&self, deadline: Instant) -> Result<Next> {
        let is_admitted = |papers: &Papers| papers.roster.stage() == Stage::Admitted;
        self.desk.tell(|papers| papers.roster.recover());
        self.await_next(deadline, is_admitted).unwrap_or_else(|| Err(self.inquire()))
    }

    pub(super) fn await_registration(&self, deadline: Instant) -> Result<()> {
        let outcome = self.desk.wait(deadline.max(Instant::now() + INQUIRY), |papers| {
            let lapse = papers.lapse.as_ref().map(|lapse| Err(self.lost(&lapse.reason)));
            papers.registered.then_some(Ok(())).or(lapse)
        });
        outcome.unwrap_or_else(|| Err(self.lost("it did not answer")))
    }

    /// For a newcomer. `None` if it must apply again.
    pub(super) fn await_admission(&self, deadline: Instant) -> Result<Option<Arc<Record>>> {
        let outcome = self.desk.wait(deadline, |papers| match papers.roster.stage() {
            Stage::Admitted => Some(Ok(papers.roster.record().cloned())),
            // It was given a place, and lost it before it knew.
            Stage::Out(_) => Some(Ok(None)),
            _ if papers.starts_over => Some(Ok(None)),
            _ => papers.refusal.clone().map(Err),
        });
        outcome.unwrap_or_else(|| {
            let papers = self.desk.lock();
            let reason = match (&papers.lapse, papers.roster.stage()) {
                (Some(lapse), _) => return Err(self.lost(&lapse.reason)),
                (None, Stage::Waiting) => "the group wants no more members, or has not called update",
                (None, _) => "no member has connected to it; the job has ended, or cannot reach this host",
            };
            let (coordinator, timeout) = (&self.coordinator, self.timeout);
            let message = format!(
                "this process was not admitted at {coordinator} within {timeout:?} (RINGFOLD_TIMEOUT): {reason}"
            );
            Err(Error::new(ErrorKind::Timeout, message))
        })
    }

    /// Returns the cards of the view's members, by rank.
    pub(super) fn enter(&self, record: &Record) -> Vec<Option<Arc<Card>>> {
        self.desk.is_due.store(false, Relaxed);
        self.desk.tell(|papers| {
            papers.entered = record.epoch;
            papers.roster.enter(record.epoch);
            let card = |id| papers.cards.get(id).map(|filed| Arc::clone(&filed.card));
            record.places.iter().map(|place| card(&place.id)).collect()
        })
    }

    /// Every member has entered our view.
    pub(crate) fn confirm(&self) {
        self.desk.tell(|papers| papers.roster.settle());
    }

    fn order(&self, order: Order) -> Result<()> {
        self.desk.tell(|papers| {
            if let Some(lapse) = &papers.lapse {
                return Err(self.lost(&lapse.reason));
            }
            // The first is under way. Of the requests behind it, only the last would count.
            if let (2.., Order::Request(_), Some(Order::Request(_))) =
                (papers.orders.len(), order, papers.orders.back())
            {
                papers.orders.pop_back();
            }
            if papers.is_settled() {
                papers.ordered = Instant::now();
            }
            papers.orders.push_back(order);
            self.desk.is_unsettled.store(true, Relaxed);
            Ok(())
        })
    }

    fn await_next(
        &self,
        deadline: Instant,
        is_here: impl Fn(&Papers) -> bool,
    ) -> Option<Result<Next>> {
        let failure =
            |kind, message: &str| Some(Err(Error::new(kind, format!("this rank {message}"))));
        self.desk.wait(deadline, |papers| match papers.roster.stage() {
            Stage::Out(Exit::Detached) => Some(Ok(Next::Detached(papers.entered + 1))),
            Stage::Out(Exit::Evicted) => failure(ErrorKind::Evicted, EVICTED),
            Stage::Out(Exit::Orphaned) => {
                failure(ErrorKind::StateLost, "is a newcomer, and all that came before it are gone")
            }
            _ if is_here(papers) => papers.roster.record().cloned().map(Next::View).map(Ok),
            _ if self.alarm.is_aborted() => failure(ErrorKind::Aborted, "aborted the group"),
            _ => {
                let lapse = papers.lapse.as_ref().filter(|it| Instant::now() >= it.hope_until);
                lapse.map(|lapse| Err(self.lost(&lapse.reason)))
            }
        })
    }

    /// Why a recovery has timed out.
    fn inquire(&self) -> Error {
        self.desk.tell(|papers| papers.roster.inquire());
        let holdup =
            self.desk.wait(Instant::now() + INQUIRY, |it| it.roster.holdup(Instant::now()));
        let papers = self.desk.lock();
        let record = papers.roster.record().expect("a member has a view");
        let (mut culprit, timeout) = (None, self.timeout);
        let reason = match (holdup, &papers.lapse) {
            (_, Some(lapse)) => return self.lost(&lapse.reason),
            (Some(Holdup::Busy(members)), _) => {
                let (id, more) = (members[0], members.len() - 1);
                let member =
                    papers.cards.get(&id).map_or(Member::unknown(id), |it| it.card.member.clone());
                culprit = record.rank_of(id);
                let name = member.named(culprit.unwrap_or_default());
                let others = if more > 0 { format!(" and {more} more") } else { String::new() };
                format!("{name}{others} did not call it")
            }
            (Some(Holdup::TooFew(size)), _) => {
                let size_min = record.terms.size_min;
                format!("the group has {size} of the {size_min} members that it needs (--min)")
            }
            _ => "the members have not agreed on a view".into(),
        };
        let message =
            format!("recover did not finish within {timeout:?} (RINGFOLD_TIMEOUT): {reason}");
        culprit.into_iter().fold(Error::new(ErrorKind::Timeout, message), Error::blaming)
    }

    fn lost(&self, reason: &str) -> Error {
        let coordinator = &self.coordinator;
        let message = format!(
            "the membership cannot change without the coordinator at {coordinator}: {reason}"
        );
        Error::new(ErrorKind::CoordinatorLost, message)
    }
}

impl Drop for Clerk {
    /// A clerk that is stuck on a silent store is left to end by itself.
    fn drop(&mut self) {
        self.desk.tell(|papers| papers.stopping = true);
        self.desk.publish(|_| {});
        if self.desk.wait(Instant::now() + LINGER, |it| it.stopped.then_some(())).is_some() {
            let _ = self.thread.take().map(JoinHandle::join);
        }
    }
}
