//! The course of a job on many hosts: what our keeper reports goes to the board, and what the board
//! shows goes to our keeper.

use std::os::fd::AsFd;
use std::time::Instant;

use super::board::{Board, Post};
use super::link::{Event, Link};
use super::roster::LauncherId;
use super::{Ears, Word};
use crate::launch::channel::{self, Assignment, Order, Report};
use crate::launch::front::Keeper;
use crate::launch::{Error, Outcome, remark};

struct Attendant {
    /// `None` once the store is lost.
    link: Option<Link>,
    board: Board,
    seat: usize,
    /// Ours, which may be ahead of the board.
    post: Post,
    /// `None` once our ranks are gone.
    keeper: Option<Keeper>,
    ward: Option<LauncherId>,
    /// Whether the keeper has been told of the board's cause to end the job.
    has_reacted: bool,
    /// A signal that we passed on from another launcher. Ours may be about to get the same.
    borrowed: Option<i32>,
    /// The launcher that started this one is out of reach.
    is_cut_off: bool,
    /// We were told to stop, and told again, so we wait for no other host.
    is_leaving: bool,
}

pub(super) fn attend(assignment: &Assignment, link: Link, board: Board, mut ears: Ears) -> Outcome {
    let seat = assignment.place.host_index;
    let mut us = Attendant {
        post: Post { offer: board.roster().0[seat].clone(), ..Post::default() },
        link: Some(link),
        board,
        seat,
        keeper: None,
        ward: None,
        has_reacted: false,
        borrowed: None,
        is_cut_off: false,
        is_leaving: false,
    };
    match Keeper::start(assignment) {
        Ok(keeper) => us.keeper = Some(keeper),
        Err(error) => us.end(Err(error)),
    }
    us.react();
    while us.keeper.is_some() || (us.link.is_some() && !us.board.is_over() && !us.is_leaving) {
        let fds = [us.keeper.as_ref().map(AsFd::as_fd), us.link.as_ref().map(AsFd::as_fd)];
        let first_is_readable = ears.wait(&fds.into_iter().flatten().collect::<Vec<_>>(), None);
        match us.keeper.as_mut().filter(|_| first_is_readable).map(Keeper::receive) {
            Some(Report::Failing) => us.publish(|post| post.failing = true),
            Some(Report::Ended(answer)) => us.end(answer),
            None => {}
        }
        while let Some(word) = ears.take() {
            us.obey(&word);
        }
        while let Some(event) = us.link.as_mut().and_then(Link::take) {
            us.handle(event);
        }
        us.react();
    }
    us.board.record(seat, us.post);
    if let Some(link) = us.link.as_mut().filter(|_| !us.is_leaving) {
        linger(link, &mut us.board, seat);
    }
    us.board.verdict(seat)
}

/// If the store lives in us, keeps it until the others have read what they need.
pub(super) fn linger(link: &mut Link, board: &mut Board, seat: usize) {
    let deadline = Instant::now() + link.patience;
    while board.roster().0[seat].serves && board.has_readers(link.id) && Instant::now() < deadline {
        match link.take() {
            Some(Event::Change(change)) => board.apply(&change),
            Some(Event::Lost(_)) => return,
            Some(_) => {}
            None => _ = channel::wait(&[link.as_fd()], Some(deadline)),
        }
    }
}

impl Attendant {
    fn publish(&mut self, change: impl FnOnce(&mut Post)) {
        change(&mut self.post);
        match &self.link {
            Some(link) => link.post(&self.post),
            None => self.board.record(self.seat, self.post.clone()),
        }
    }

    fn order(&self, order: Order) {
        self.keeper.iter().for_each(|keeper| keeper.order(order));
    }

    fn end(&mut self, answer: Result<Outcome, Error>) {
        let host = &self.post.offer.host;
        let mut outcome = answer.unwrap_or_else(|error| error.on(host).into());
        if self.is_cut_off {
            outcome.errors.push(Error::host_lost(host, "lost its ssh connection"));
        }
        self.keeper = None;
        self.publish(|post| post.ending = Some(outcome));
    }

    fn obey(&mut self, word: &Word) {
        if let Some(signal) = word.stop() {
            match self.post.signal {
                Some(_) => self.is_leaving |= self.keeper.is_none(),
                None => self.publish(|post| post.signal = Some(signal)),
            }
            self.has_reacted = true;
            if self.borrowed.take() == Some(signal) {
                return;
            }
        }
        match *word {
            Word::Wish(wish) => self.keeper.iter().for_each(|keeper| keeper.grant(&wish)),
            Word::Order(order) => {
                if order == Order::Kill {
                    self.is_cut_off = true;
                    self.publish(|post| post.failing = true);
                }
                self.order(order);
            }
        }
    }

    fn handle(&mut self, event: Event) {
        let roster = self.board.roster();
        match event {
            Event::Change(change) => self.board.apply(&change),
            Event::Silent(id) => {
                if let (Some(link), Some(seat)) = (&self.link, roster.seat(id)) {
                    let fate = format!("was silent for {:?}", link.patience);
                    link.post(&Post::lost(&roster.0[seat], &fate));
                }
            }
            Event::Lost(why) | Event::Refused(why) => {
                self.link = None;
                match roster.0.iter().position(|offer| offer.serves) {
                    _ if self.board.is_over() => {}
                    Some(seat) => {
                        let fate = format!("went away, and the coordinator with it: {why}");
                        let post = Post::lost(&roster.0[seat], &fate);
                        self.board.record(seat, post);
                    }
                    // The ranks need no store, and notice a lost peer by themselves.
                    None => remark(format_args!(
                        "{} has lost the coordinator: {why}; its ranks carry on",
                        self.post.offer.host
                    )),
                }
            }
            Event::Connected { .. } => {}
        }
    }

    fn react(&mut self) {
        let ward = self.board.ward(self.seat);
        if std::mem::replace(&mut self.ward, ward) != ward {
            self.link.iter().for_each(|link| link.guard(ward));
        }
        if let Some(cause) = self.board.cause().filter(|_| !self.has_reacted) {
            self.has_reacted = true;
            self.borrowed = cause.signal.filter(|_| !cause.failing);
            self.order(self.borrowed.map_or(Order::Fail, Order::Signal));
        }
    }
}
