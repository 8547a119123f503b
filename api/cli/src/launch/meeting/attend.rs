//! The course of a job: what our keeper reports goes to the board, and what the board shows goes to
//! our keeper.

use std::collections::BTreeSet;
use std::os::fd::AsFd;
use std::time::Instant;

use libc::SIGTERM;
use ringfold_engine::{Roll, store};

use super::board::Board;
use super::link::{Event, Link};
use super::post::Post;
use super::roster::Offer;
use super::{Ears, Plan, Word};
use crate::launch::channel::{self, Assignment, Order, Report};
use crate::launch::front::Keeper;
use crate::launch::signals::Wish;
use crate::launch::staff::{Crew, Deed};
use crate::launch::{Error, Job, Outcome, remark};

struct Attendant<'a> {
    job: &'a Job,
    plan: &'a Plan,
    link: Link,
    /// Since when the store has been out of reach.
    outage: Option<Instant>,
    board: Board,
    /// Ours, which may be ahead of the board.
    post: Post,
    crew: Crew,
    /// `None` once our workers are gone.
    keeper: Option<Keeper>,
    /// What has befallen this launcher.
    mishap: Option<Error>,
    /// When our host's notice runs out, and SIGTERM goes to the workers that are left.
    notice_ends: Option<Instant>,
    /// The group that has been told of that notice in this session.
    notified: Option<u64>,
    /// Whether the keeper has been told of the board's cause to end the job.
    has_reacted: bool,
    /// Whether it has been told that no more workers will come.
    is_finishing: bool,
    /// A signal that we passed on from another launcher. Ours may be about to get the same.
    borrowed: Option<i32>,
    /// We were told to stop, and told again, so we wait for no other host.
    is_impatient: bool,
}

pub(super) fn attend(
    assignment: &Assignment,
    plan: &Plan,
    offer: Offer,
    link: Link,
    board: Board,
    mut ears: Ears,
) -> Outcome {
    let crew = Crew::new(offer.id, &assignment.job, assignment.place.ranks.clone());
    let mut us = Attendant {
        job: &assignment.job,
        plan,
        link,
        outage: None,
        post: Post {
            offer,
            job: Some(board.roster().job()),
            tally: crew.tally(),
            ..Post::default()
        },
        board,
        crew,
        keeper: None,
        mishap: None,
        notice_ends: None,
        notified: None,
        has_reacted: false,
        is_finishing: false,
        borrowed: None,
        is_impatient: false,
    };
    us.link.persist();
    us.publish(|_| ());
    match Keeper::start(assignment) {
        Ok(keeper) => us.keeper = Some(keeper),
        Err(error) => us.end(Err(error)),
    }
    loop {
        while let Some(word) = ears.take() {
            us.obey(&word);
        }
        us.hear_keeper();
        while let Some(event) = us.link.take() {
            us.handle(event);
        }
        us.react(Instant::now());
        if us.is_done() {
            // A signal that came too late for this job must still keep our caller from starting another.
            std::iter::from_fn(|| ears.take()).for_each(|word| us.obey(&word));
            return us.conclude();
        }
        let fds = [us.keeper.as_ref().map(AsFd::as_fd), Some(us.link.as_fd())];
        ears.wait(&fds.into_iter().flatten().collect::<Vec<_>>(), us.next_tick());
    }
}

/// If the store lives in us, keeps it until the others have read what they need.
pub(super) fn linger(link: &mut Link, board: &mut Board, ours: &Offer) {
    let deadline = Instant::now() + link.patience;
    while ours.serves && board.has_readers(link.id) && Instant::now() < deadline {
        match link.take() {
            Some(Event::Store(event)) => _ = board.apply(&event),
            Some(_) => return,
            None => _ = channel::wait(&[link.as_fd()], Some(deadline)),
        }
    }
}

impl Attendant<'_> {
    fn publish(&mut self, change: impl FnOnce(&mut Post)) {
        change(&mut self.post);
        self.post.stamp += 1;
        self.link.post(&self.post);
        if self.outage.is_some() {
            self.board.record(self.post.clone());
        }
    }

    /// Whether we have heard all that happened before our last post.
    fn is_current(&self) -> bool {
        self.outage.is_none()
            && self.board.post(self.link.id).is_some_and(|it| it.stamp == self.post.stamp)
    }

    fn order(&self, order: Order) {
        self.keeper.iter().for_each(|keeper| keeper.order(order));
    }

    fn hear_keeper(&mut self) {
        let mut has_exits = false;
        while let Some(report) = self.keeper.as_mut().and_then(Keeper::take) {
            match report {
                Report::Failing => self.publish(|post| post.failing = true),
                Report::Gone(serial, exit) => {
                    self.crew.handle_exit(serial, exit);
                    has_exits = true;
                }
                Report::Ended(answer) => self.end(answer),
            }
        }
        if has_exits {
            self.publish(|_| ());
        }
    }

    fn end(&mut self, answer: Result<Outcome, Error>) {
        let place =
            |error: Error| if self.plan.is_alone { error } else { error.on(&self.plan.host) };
        let mut outcome = answer.unwrap_or_else(|error| place(error).into());
        outcome.errors.extend(self.mishap.take());
        self.crew.judge_exits(self.board.bears_losses());
        outcome.failed.splice(..0, self.crew.failures().cloned());
        // The others can go on without us, and need not be waited for.
        outcome.is_partial = self.board.cause().is_none()
            && self.post.signal.is_none()
            && (self.post.tally.leaving
                || (self.board.bears_losses() && !outcome.errors.is_empty()));
        self.keeper = None;
        self.publish(|post| post.ending = Some(outcome));
    }

    fn obey(&mut self, word: &Word) {
        let is_notice = matches!(word, Word::Wish(Wish::Stop(SIGTERM))) && !self.plan.is_alone;
        if is_notice && self.board.bears_losses() && !self.has_reacted && self.keeper.is_some() {
            return self.take_notice();
        }
        if let Some(signal) = word.stop() {
            match self.post.signal {
                None if self.keeper.is_some() || !self.post.tally.leaving => {
                    self.publish(|post| post.signal = Some(signal));
                }
                _ => self.is_impatient |= self.keeper.is_none(),
            }
            self.has_reacted = true;
            if self.borrowed.take() == Some(signal) {
                return;
            }
        }
        match *word {
            Word::Wish(wish) => self.keeper.iter().for_each(|keeper| keeper.grant(&wish)),
            Word::Order(Order::Kill) => self.drop_out("lost its ssh connection"),
            Word::Order(order) => self.order(order),
        }
    }

    fn take_notice(&mut self) {
        if !self.post.tally.leaving {
            let (host, grace) = (&self.plan.host, self.job.grace);
            remark(format_args!(
                "{host} received SIGTERM, so its workers have {grace:?} to leave the job"
            ));
            self.notice_ends = Some(Instant::now() + grace);
            self.crew.leave();
            self.publish(|post| post.tally.leaving = true);
        }
    }

    /// Kills our workers, as there is no job for them any more.
    fn drop_out(&mut self, fate: &str) {
        self.mishap.get_or_insert(Error::host_lost(&self.plan.host, fate));
        if !self.board.bears_losses() {
            self.publish(|post| post.failing = true);
        }
        self.order(Order::Kill);
    }

    fn handle(&mut self, event: Event) {
        match event {
            Event::Connected { .. } => {
                self.board.handle_reconnected();
                self.notified = None;
            }
            Event::Store(event) => {
                if let Some(roll) = self.board.apply(&event).then(|| self.board.roll()).flatten() {
                    self.crew.handle_roll(&roll, Instant::now());
                }
                match event {
                    store::Event::Change(_) => {}
                    _ if self.board.latest_job() == self.post.job => {
                        if self.outage.take().is_some() {
                            remark(format_args!("{} has the coordinator again", self.plan.host));
                        }
                    }
                    _ => self.drop_out("was out of reach for so long that another job has begun"),
                }
            }
            Event::Lost(why) | Event::Refused(why) if self.outage.is_none() => {
                self.outage = Some(Instant::now());
                let server = self.board.roster().0.iter().find(|offer| offer.serves);
                match server.filter(|_| !self.board.bears_losses()) {
                    _ if self.board.is_over() => {}
                    Some(offer) => {
                        let fate = format!("went away, and the coordinator with it: {why}");
                        self.board.record(Post::lost(offer, &fate));
                    }
                    // The ranks need no store, and notice a lost peer by themselves.
                    None => remark(format_args!(
                        "{} has lost the coordinator: {why}; its ranks carry on",
                        self.plan.host
                    )),
                }
                self.board.record(self.post.clone());
            }
            Event::Lost(_) | Event::Refused(_) => {}
        }
    }

    fn react(&mut self, now: Instant) {
        if self.keeper.is_none() {
            return;
        }
        let roll = self.board.roll();
        roll.iter().for_each(|roll| self.crew.handle_roll(roll, now));
        if self.is_current() || self.outage.is_some() {
            let bears_losses = self.board.bears_losses();
            self.crew.judge_exits(bears_losses);
            if !bears_losses && !self.post.failing && self.crew.failures().next().is_some() {
                self.publish(|post| post.failing = true);
            }
        }
        if let Some(cause) = self.board.cause().filter(|_| !self.has_reacted) {
            self.has_reacted = true;
            self.borrowed = cause.signal.filter(|_| !cause.failing);
            self.order(self.borrowed.map_or(Order::Fail, Order::Signal));
        }
        if self.notice_ends.take_if(|at| *at <= now).is_some() {
            self.order(Order::Signal(SIGTERM));
        }
        if !self.is_finishing && self.has_no_future(now) {
            self.is_finishing = true;
            self.order(Order::Finish);
        }
        self.staff(roll.as_ref(), now);
    }

    /// Whether this host will never run another member.
    fn has_no_future(&self, now: Instant) -> bool {
        match self.outage {
            _ if self.post.tally.leaving && self.crew.is_empty() => true,
            Some(since) => {
                let has_hope = self.job.terms.is_open() && now < since + self.link.patience;
                self.crew.tally().members == 0 && !has_hope
            }
            None => self.is_current() && !self.board.has_members(),
        }
    }

    /// Starts and stops our own workers, and calls for others' if that falls to us.
    fn staff(&mut self, roll: Option<&Roll>, now: Instant) {
        let (revision, before) = self.board.ledger();
        let is_running = !self.is_finishing && !self.has_reacted;
        let calls = before.calls_on(self.link.id).filter(|_| is_running);
        self.crew.handle_calls(&calls.collect::<BTreeSet<_>>(), now);
        self.crew.handle_tick(now);
        let group = roll.map(|roll| roll.group).filter(|_| self.post.tally.leaving);
        if std::mem::replace(&mut self.notified, group) != group {
            self.crew.give_notice();
        }
        while let Some(deed) = self.crew.poll_deed() {
            match deed {
                Deed::Task(serial, task) => self.order(Order::Worker(serial, task)),
                Deed::GiveNotice(name) => {
                    roll.iter().for_each(|it| self.link.give_notice(it, name))
                }
                Deed::Remark(text) => remark(text),
            }
        }
        let tally = self.crew.tally();
        if tally != self.post.tally {
            self.publish(|post| post.tally = tally);
        }

        // A founder is not counted against its host until the store has its card.
        let is_whole = |roll: &&Roll| {
            let mut places = roll.members.iter().zip(&roll.workers);
            roll.epoch > 1 || places.all(|(member, worker)| member.is_some() || worker.is_some())
        };
        let Some(roll) = roll.filter(is_whole).filter(|_| is_running && self.is_current()) else {
            return;
        };
        let employers = self.board.employers();
        if employers.iter().map(|employer| employer.id).min() == Some(self.link.id) {
            let mut ledger = before.clone();
            let amendment = ledger.revise(roll, &employers);
            if ledger != before {
                self.link.decide(revision, &ledger, amendment.map(|it| (roll.clone(), it)));
                self.publish(|_| ());
            }
        }
    }

    fn next_tick(&self) -> Option<Instant> {
        self.keeper.as_ref()?;
        let hope_ends = self.outage.map(|since| since + self.link.patience);
        let hope_ends = hope_ends.filter(|&at| at > Instant::now());
        [self.crew.next_tick(), self.notice_ends, hope_ends].into_iter().flatten().min()
    }

    fn is_done(&self) -> bool {
        self.post.ending.as_ref().is_some_and(|ending| {
            // The launcher that holds the store stays for as long as it is let.
            let may_go = ending.is_partial && !self.post.offer.serves && self.is_current();
            may_go || self.outage.is_some() || self.board.is_over() || self.is_impatient
        })
    }

    fn conclude(mut self) -> Outcome {
        self.board.record(self.post.clone());
        if self.outage.is_none() && !self.is_impatient {
            linger(&mut self.link, &mut self.board, &self.post.offer);
        }
        let is_partial = self.job.terms.bears_losses() && !self.board.is_over();
        let mut outcome = match self.post.ending {
            Some(ours) if is_partial && self.board.cause().is_none() => {
                Outcome { is_partial, ..ours }
            }
            _ => self.board.verdict(self.link.id),
        };
        outcome.interrupt = outcome.interrupt.or(self.post.signal);
        outcome
    }
}
