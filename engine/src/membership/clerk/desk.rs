//! What a member knows of its group's keys. The clerk, the agent and the calling thread share it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use ringfold_transport::Waker;

use crate::Error;
use crate::membership::card::Card;
use crate::membership::diagnosis::census::Report;
use crate::membership::keys::Wanted;
use crate::membership::protocol::roster::{Charge, Record, Roster, Stage};
use crate::membership::view::MemberId;
use crate::store::Revision;

pub(crate) struct Desk {
    papers: Mutex<Papers>,
    changed: Condvar,
    /// Whether an `update` has anything to do. It is a hint, which every step reads.
    pub(super) is_due: AtomicBool,
    /// Whether an order has yet to have its effect. Clearing it releases `is_due`.
    pub(super) is_unsettled: AtomicBool,
}

pub(super) struct Papers {
    pub(super) roster: Roster,
    /// The epoch that we entered last.
    pub(super) entered: u64,
    pub(super) cards: BTreeMap<MemberId, Filed>,
    /// For a newcomer: who has greeted it, and whether through shared memory.
    pub(super) greetings: BTreeMap<MemberId, bool>,
    /// And the later newcomers that it has paired with.
    pub(super) juniors: BTreeSet<MemberId>,
    pub(super) wanted: (Revision, Option<Wanted>),
    /// Each stays until the store has answered it.
    pub(super) orders: VecDeque<Order>,
    /// When the oldest of those that have yet to have their effect was given.
    pub(super) ordered: Instant,
    /// The revision of our last write to the news, and of the last news.
    pub(super) written: Revision,
    pub(super) heard: Revision,
    /// From the agent, for an operator.
    pub(super) report: Option<Report>,
    pub(super) registered: bool,
    pub(super) lapse: Option<Lapse>,
    /// Why a newcomer can never be admitted.
    pub(super) refusal: Option<Error>,
    /// A newcomer must apply again, under a new id.
    pub(super) starts_over: bool,
    pub(super) stopping: bool,
    pub(super) stopped: bool,
    pub(super) waker: Waker,
}

pub(super) struct Filed {
    pub(super) card: Arc<Card>,
    /// Of two members, the one with less of this greets the other. Founders have none.
    pub(super) seniority: Revision,
    pub(super) is_present: bool,
    pub(super) is_greeted: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Order {
    Request(usize),
    /// Whether only a view of the wanted size will do.
    Commit(bool),
}

/// A time without the store.
pub(super) struct Lapse {
    /// Those who need the store stop waiting for it then.
    pub(super) hope_until: Instant,
    pub(super) reason: String,
}

impl Desk {
    pub(crate) fn new(me: MemberId, liveness: Duration) -> Self {
        let papers = Papers {
            roster: Roster::new(me, liveness),
            entered: 0,
            cards: BTreeMap::new(),
            greetings: BTreeMap::new(),
            juniors: BTreeSet::new(),
            wanted: (0, None),
            orders: VecDeque::new(),
            ordered: Instant::now(),
            written: 0,
            heard: 0,
            report: None,
            registered: false,
            lapse: None,
            refusal: None,
            starts_over: false,
            stopping: false,
            stopped: false,
            waker: Waker::default(),
        };
        let (changed, is_due, is_unsettled) = Default::default();
        Self { papers: Mutex::new(papers), changed, is_due, is_unsettled }
    }

    pub(crate) fn found(&self, first: Arc<Record>, cards: Vec<Card>) {
        let papers = &mut self.lock();
        papers.roster.found(first);
        cards.into_iter().for_each(|card| papers.file(card, 0));
    }

    /// What the watch of an earlier view has to say no longer counts.
    pub(crate) fn accuse(&self, epoch: u64, member: MemberId, charge: Charge) {
        self.tell(|papers| (papers.entered == epoch).then(|| papers.roster.accuse(member, charge)));
    }

    pub(crate) fn greeted(&self, by: MemberId, shares_memory: bool) {
        self.tell(|papers| {
            papers.greetings.insert(by, shares_memory);
            shares_memory.then(|| papers.roster.vouch_for(by))
        });
    }

    pub(crate) fn paired_with(&self, junior: MemberId) {
        let papers = &mut self.lock();
        if papers.roster.stage().awaits_a_place() {
            papers.juniors.insert(junior);
        }
    }

    pub(crate) fn answer(&self, report: Report) {
        self.tell(|papers| {
            let is_recovering = papers.roster.stage() == Stage::Recovering;
            papers.report = Some(Report { is_recovering, ..report });
        });
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Papers> {
        crate::thread::lock(&self.papers)
    }

    /// Makes a change for the clerk to act on.
    pub(super) fn tell<T>(&self, change: impl FnOnce(&mut Papers) -> T) -> T {
        let (outcome, waker) = {
            let papers = &mut self.lock();
            (change(papers), papers.waker.clone())
        };
        waker.wake();
        outcome
    }

    /// Makes a change that somebody may be waiting for.
    pub(super) fn publish<T>(&self, change: impl FnOnce(&mut Papers) -> T) -> T {
        let mut papers = self.lock();
        let outcome = change(&mut papers);
        let is_due = papers.newest_epoch() > papers.entered || papers.roster.plan().is_some();
        self.is_due.store(is_due, Relaxed);
        self.is_unsettled.store(!papers.is_settled(), Release);
        drop(papers);
        self.changed.notify_all();
        outcome
    }

    /// Waits until `probe` has an answer, or the deadline.
    pub(super) fn wait<T>(
        &self,
        deadline: Instant,
        mut probe: impl FnMut(&mut Papers) -> Option<T>,
    ) -> Option<T> {
        // An abort cannot notify, as it may not take the lock.
        const ABORT_POLL: Duration = Duration::from_millis(20);
        let mut papers = self.lock();
        loop {
            let (answer, left) =
                (probe(&mut papers), deadline.saturating_duration_since(Instant::now()));
            if answer.is_some() || left.is_zero() {
                return answer;
            }
            let woken = self.changed.wait_timeout(papers, left.min(ABORT_POLL));
            papers = woken.unwrap_or_else(PoisonError::into_inner).0;
        }
    }
}

impl Papers {
    pub(super) fn newest_epoch(&self) -> u64 {
        self.roster.record().map_or(0, |record| record.epoch)
    }

    /// Whether every order has been carried out, and its effect has come back as news.
    pub(super) fn is_settled(&self) -> bool {
        self.orders.is_empty() && self.heard >= self.written
    }

    pub(super) fn file(&mut self, card: Card, seniority: Revision) {
        let id = card.member.id;
        let new = Filed { card: Arc::new(card), seniority, is_present: true, is_greeted: false };
        self.cards.entry(id).or_insert(new).is_present = true;
    }
}
