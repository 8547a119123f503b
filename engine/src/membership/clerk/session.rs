//! The clerk's thread: it keeps a session with the store, and runs the roster over it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringfold_transport::Waker;
use ringfold_transport::control::Secret;

use super::desk::{Desk, Lapse, Order, Papers};
use super::reception::Reception;
use crate::membership::agent::Inbox;
use crate::membership::agent::switch::{Abandoned, Request};
use crate::membership::card::Card;
use crate::membership::joining::venue::{ATTEMPT, RETRY_MAX, RETRY_MIN, Venue};
use crate::membership::keys::{self, Entry, FORMED, Keys};
use crate::membership::protocol::roster::{Exit, News, Output, Stage};
use crate::settings::Settings;
use crate::store::{Change, Event, Outage, Revision, Store, Write};

/// A store that shows signs of life has so long for a request. Thousands may be ahead of ours.
const PATIENCE: Duration = Duration::from_secs(120);
/// A newcomer that waits for a greeting looks at the time so often.
const RECEPTION_TICK: Duration = Duration::from_millis(100);

/// What the clerk is told at its start.
pub(crate) struct Brief {
    pub(crate) group: Keys,
    pub(crate) card: Card,
    pub(crate) settings: Settings,
    pub(crate) secret: Secret,
    pub(crate) venue: Arc<Venue>,
    /// The agent's.
    pub(crate) inbox: Arc<Inbox>,
}

struct Session<'a> {
    desk: &'a Desk,
    brief: &'a Brief,
    reception: &'a mut Reception,
    store: Box<dyn Store>,
    /// Taken from the store, and not read yet.
    events: Vec<Event>,
}

pub(super) fn run(desk: &Desk, brief: &Brief) {
    let (mut identity, mut reception, mut pause) = (None, Reception::default(), RETRY_MIN);
    let Brief { venue, secret, settings, card, .. } = brief;
    let lapse = |reason: String, hope: Duration| {
        desk.publish(|papers| {
            if papers.lapse.is_none() || hope.is_zero() {
                tracing::info!("lost the coordinator at {venue}: {reason}");
                papers.lapse = Some(Lapse { hope_until: Instant::now() + hope, reason });
            }
            papers.orders.clear();
        })
    };
    loop {
        let deadline = Instant::now() + ATTEMPT;
        let opened = venue.connect(secret, settings.liveness, deadline).and_then(|mut store| {
            Ok((keys::identity(store.as_mut(), card.member.id, deadline + ATTEMPT)?, store))
        });
        match opened {
            Ok((found, _)) if identity.as_ref().is_some_and(|known| *known != found) => {
                desk.lock().starts_over = true;
                break lapse(
                    "it was restarted, and has forgotten this group".into(),
                    Duration::ZERO,
                );
            }
            Ok((found, store)) => {
                (identity, pause) = (Some(found), RETRY_MIN);
                let (reception, events) = (&mut reception, Vec::new());
                let outcome = Session { desk, brief, reception, store, events }.run();
                desk.publish(Papers::disconnect);
                match outcome {
                    Ok(()) => break,
                    Err(outage @ Outage::Deadline) => lapse(outage.to_string(), settings.liveness),
                    // It may only have ended our lease, so it is not lost until it refuses us.
                    Err(outage) => tracing::debug!("the session with the store ended: {outage}"),
                }
            }
            Err(outage) => lapse(outage.to_string(), settings.liveness),
        }
        if desk.wait(Instant::now() + pause, |papers| papers.stopping.then_some(())).is_some() {
            break;
        }
        pause = RETRY_MAX.min(pause * 2);
    }
    drop(reception);
    desk.publish(|papers| papers.stopped = true);
}

impl Papers {
    fn disconnect(&mut self) {
        self.roster.handle_disconnected();
        self.cards.values_mut().for_each(|filed| filed.is_present = false);
        (self.waker, self.written) = (Waker::default(), 0);
    }
}

impl Session<'_> {
    fn run(mut self) -> Result<(), Outage> {
        self.serve().inspect_err(|_| self.read_last_views())
    }

    /// A store that ends with its host rank may have sent a view just before. One that would admit us
    /// after a recovery is left for the next session, since that place may have gone with our lease.
    fn read_last_views(&mut self) {
        while let Ok(Some(event)) = self.store.next_event(Instant::now()) {
            self.events.push(event);
        }
        let Brief { group, card, inbox, .. } = self.brief;
        self.events.retain(|event| {
            let Event::Change(change) = event else { return false };
            let Some(Entry::View(Some(view))) = group.read(change) else { return false };
            view.planned || view.rank_of(card.member.id).is_none()
        });
        let stage = self.desk.publish(|papers| {
            if let Stage::Inside(_) | Stage::Recovering = papers.roster.stage() {
                self.read_events(papers);
            }
            papers.roster.stage()
        });
        if stage == Stage::Out(Exit::Evicted) {
            inbox.post(Request::Evict);
        }
    }

    /// Returns once we are out of the group, or are told to stop.
    fn serve(&mut self) -> Result<(), Outage> {
        let Brief { group, card, settings, .. } = self.brief;
        let our_card =
            group.of(if settings.join { "news/card" } else { "founder" }, card.member.id);
        self.store.attend();
        if self.has_lapsed_waiting(&our_card)? {
            tracing::info!("applying again, since the lease ran out before there was a place");
            self.desk.lock().starts_over = true;
            return Ok(());
        }
        self.store.watch(&group.key("news/"));
        if settings.join {
            self.store.watch(&group.key("founder/"));
            self.store.watch(FORMED);
        }
        self.write(Write::new(our_card, card).leased())?;
        self.desk.publish(|papers| {
            papers.roster.handle_connected(Instant::now());
            (papers.waker, papers.lapse) = (self.store.waker(), None);
        });
        let mut abandoned = 0;
        loop {
            let outputs = self.desk.publish(|papers| {
                self.read_events(papers);
                self.reception.attend(papers, self.brief);
                std::iter::from_fn(|| papers.roster.poll_output(Instant::now())).collect::<Vec<_>>()
            });
            outputs.into_iter().try_for_each(|output| self.carry_out(output).map(drop))?;
            self.obey()?;
            let report = self.desk.lock().report.take();
            if let Some(report) = report {
                self.write(Write::new(group.of("report", card.member.id), &report).leased())?;
            }

            let mut papers = self.desk.lock();
            let (stage, is_first) = (papers.roster.stage(), !papers.registered);
            if stage == Stage::Out(Exit::Evicted) {
                self.brief.inbox.post(Request::Evict);
            } else if let Some(lead) = papers.roster.breach().filter(|_| abandoned < papers.entered)
            {
                abandoned = papers.entered;
                self.brief.inbox.post(Request::Abandon(Abandoned {
                    epoch: abandoned,
                    all_entered: lead.all_entered,
                }));
            }
            let is_timing = stage == Stage::Outside || self.reception.is_estranged();
            let idle = if is_timing { RECEPTION_TICK } else { PATIENCE };
            let mut deadline = papers.roster.next_tick().unwrap_or(Instant::now() + idle);
            papers.registered = true;
            let is_done = papers.stopping && papers.orders.is_empty();
            let is_over = is_done || matches!(stage, Stage::Out(_));
            let leftover = papers.roster.leftover().filter(|_| is_over);
            drop(papers);
            if let Some((revision, view)) = leftover {
                self.write(
                    Write::new(group.key("news/view"), &*view).expecting(revision).leased(),
                )?;
            }
            if is_over {
                return Ok(());
            }
            if is_first {
                self.desk.publish(|_| {});
            }
            while let Some(event) = self.store.next_event(deadline)? {
                self.events.push(event);
                deadline = Instant::now();
            }
        }
    }

    /// If so, later newcomers have not waited for our greeting, and our seniority is gone.
    fn has_lapsed_waiting(&mut self, our_card: &str) -> Result<bool, Outage> {
        let papers = self.desk.lock();
        let was_waiting = papers.registered && papers.roster.stage().awaits_a_place();
        drop(papers);
        Ok(was_waiting && self.store.get(our_card, Instant::now() + PATIENCE)?.1.is_empty())
    }

    fn read_events(&mut self, papers: &mut Papers) {
        std::mem::take(&mut self.events).into_iter().for_each(|event| self.read(papers, event));
    }

    fn read(&self, papers: &mut Papers, event: Event) {
        let group = self.brief.group;
        let news = match event {
            Event::Synced(prefix) if prefix == group.key("news/") => Some(News::Synced),
            Event::Synced(prefix) => {
                (prefix == group.key("status/")).then_some(News::StatusesSynced)
            }
            Event::Change(change) if change.key == FORMED => {
                papers.starts_over = keys::decode(&change) != Some(group);
                None
            }
            Event::Change(change) => self.file(papers, &change),
        };
        news.into_iter().for_each(|news| papers.roster.handle_news(news, Instant::now()));
    }

    /// Keeps what is the clerk's own business, and returns what is the roster's.
    fn file(&self, papers: &mut Papers, change: &Change) -> Option<News> {
        match self.brief.group.read(change)? {
            Entry::Status(member, status) => return Some(News::Status(member, status)),
            Entry::Lead(lead) => return Some(News::Lead(change.revision, lead)),
            Entry::View(record) => {
                papers.heard = papers.heard.max(change.revision);
                return Some(News::View(change.revision, record));
            }
            Entry::Wanted(wanted) => {
                let size = wanted.size;
                papers.heard = papers.heard.max(change.revision);
                papers.wanted = (change.revision, Some(wanted));
                return Some(News::Wanted(size));
            }
            Entry::Founder(_, Some(card)) => papers.file(card, 0),
            Entry::Newcomer(_, Some(card)) => papers.file(card, change.revision),
            Entry::Founder(member, None) | Entry::Newcomer(member, None) => {
                papers.cards.entry(member).and_modify(|filed| filed.is_present = false);
                if papers.roster.record().is_some_and(|view| view.rank_of(member).is_none()) {
                    self.brief.inbox.post(Request::Ungreet(member));
                }
            }
            Entry::Notice(worker) if Some(&worker) == self.brief.card.worker.as_ref() => {
                papers.roster.give_notice()
            }
            Entry::Notice(_) => {}
            Entry::Question(question) => self.brief.inbox.post(Request::Report(question)),
        }
        None
    }

    /// Carries out the calling thread's orders.
    fn obey(&mut self) -> Result<(), Outage> {
        loop {
            let Some(order) = self.desk.lock().orders.front().copied() else { return Ok(()) };
            let written = match order {
                Order::Request(size) => match self.request(size)? {
                    None => return Ok(()),
                    written => written,
                },
                Order::Commit(exactly) => {
                    let commit = self.desk.lock().roster.commit(exactly);
                    commit.map_or(Ok(None), |commit| self.carry_out(commit))?
                }
            };
            self.desk.publish(|papers| {
                papers.orders.pop_front();
                papers.written = written.unwrap_or(papers.written);
            });
        }
    }

    /// `None` if we have yet to hear of the newest view. That news will have us try again.
    fn request(&mut self, size: usize) -> Result<Option<Revision>, Outage> {
        let Some(revision) = self.desk.lock().roster.mandate() else { return Ok(None) };
        let group = self.brief.group;
        self.write(group.want(size, None).provided(group.key("news/view"), revision))
    }

    fn carry_out(&mut self, output: Output) -> Result<Option<Revision>, Outage> {
        let (group, me) = (self.brief.group, self.brief.card.member.id);
        let write = match output {
            Output::Post(status) => Write::new(group.of("status", me), &status).leased(),
            Output::Lead(revision, lead) => {
                Write::new(group.key("news/lead"), &lead).expecting(revision).leased()
            }
            Output::Commit(revision, record) => {
                Write::new(group.key("news/view"), &*record).expecting(revision)
            }
            Output::WatchStatuses => {
                self.store.watch(&group.key("status/"));
                return Ok(None);
            }
        };
        self.write(write)
    }

    fn write(&mut self, write: Write) -> Result<Option<Revision>, Outage> {
        self.store.write(write, Instant::now() + PATIENCE)
    }
}
