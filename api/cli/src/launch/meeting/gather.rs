//! Waiting for the store, and then for the other launchers.

use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use super::board::Board;
use super::link::{Event, Link};
use super::post::Post;
use super::roster::{Offer, Roster};
use super::{Ears, Plan, attend};
use crate::launch::{Error, Job, place, remark};

const RETRY_MIN: Duration = Duration::from_millis(10);
const RETRY_MAX: Duration = Duration::from_millis(500);
/// A user who has mistyped something should not have to sit out the timeout to learn what.
const REMARK_AFTER: Duration = Duration::from_secs(5);

/// Returns once a roster that has us in it is committed, or a running job is open to us.
pub(super) fn gather(
    job: &Job,
    plan: &Plan,
    ears: &mut Ears,
) -> Result<(Link, Board, Offer), Error> {
    let start = Instant::now();
    let mut wait = Wait {
        plan,
        ears,
        deadline: start + plan.timeout,
        remark_at: Some(start + REMARK_AFTER),
        outage: "it has not answered".to_owned(),
    };
    let mut pause = RETRY_MIN;
    loop {
        let mut link = Link::open(plan)?;
        let mut board = Board::new(plan.patience);
        if let Some(offer) = wait.for_seat(job, &mut link, &mut board)? {
            board.pin();
            let Some(flaw) = board.roster().flaw() else { return Ok((link, board, offer)) };
            attend::linger(&mut link, &mut board, &offer);
            return Err(Error::Usage(flaw));
        }
        // Nothing listens yet, or it was the store of an earlier job, which has now ended.
        drop(link);
        let again = Instant::now() + pause;
        while Instant::now() < again {
            wait.sleep(None, None, again)?;
        }
        pause = RETRY_MAX.min(pause * 2);
    }
}

struct Wait<'a> {
    plan: &'a Plan,
    ears: &'a mut Ears,
    deadline: Instant,
    remark_at: Option<Instant>,
    /// Why the store was last out of reach.
    outage: String,
}

impl Wait<'_> {
    /// `None` if the link fails.
    fn for_seat(
        &mut self,
        job: &Job,
        link: &mut Link,
        board: &mut Board,
    ) -> Result<Option<Offer>, Error> {
        // The roster that we have already tried to replace.
        let mut contested: Option<Roster> = None;
        let mut offer = Offer::default();
        loop {
            // Our own post comes after all that the store held before, so the board is then whole.
            let is_whole = board.post(link.id).is_some();
            match link.take() {
                None => self.sleep(Some(link), is_whole.then_some(board), self.deadline)?,
                Some(Event::Connected { serves, ip }) => {
                    let Plan { ref host, order, size, quorum, .. } = *self.plan;
                    let (id, host, port) = (link.id, host.clone(), place::free_port());
                    let Job { ranks, slots, terms, .. } = *job;
                    offer = Offer {
                        id,
                        host,
                        order,
                        ranks,
                        slots,
                        size,
                        quorum,
                        terms,
                        serves,
                        ip,
                        port,
                    };
                    link.post(&Post { offer: offer.clone(), ..Post::default() });
                }
                Some(Event::Store(event)) => _ = board.apply(&event),
                Some(Event::Lost(why)) => {
                    self.outage = why;
                    return Ok(None);
                }
                Some(Event::Refused(why)) => {
                    return Err(Error::Meeting(format!(
                        "cannot join {}: {why}",
                        self.coordinator()
                    )));
                }
            }
            if board.post(link.id).is_none() {
                continue;
            }
            if board.roster().seat(link.id).is_some() {
                return Ok(Some(offer));
            }
            if board.is_busy() && board.roster().terms().is_open() {
                let objection = board.roster().objection(&offer.host, offer.terms);
                return objection.map_or(Ok(Some(offer)), |why| Err(Error::Usage(why)));
            } else if board.is_busy() {
                return Err(Error::Meeting(format!(
                    "{} has a running job with all of its {} ranks: {}; give each job its own",
                    self.coordinator(),
                    board.roster().ranks(),
                    board.roster().list()
                )));
            }
            if board.is_over() && contested.as_ref() != Some(board.roster()) {
                let waiting = board.waiting();
                if !waiting.is_short() {
                    link.propose(board.founded(), &waiting);
                    contested = Some(board.roster().clone());
                }
            }
        }
    }

    /// Until something happens, or `until`. An error means that we are to wait no more.
    fn sleep(
        &mut self,
        link: Option<&Link>,
        board: Option<&Board>,
        until: Instant,
    ) -> Result<(), Error> {
        if Instant::now() >= self.deadline {
            let (timeout, awaited) = (self.plan.timeout, self.awaited(board));
            return Err(Error::Meeting(format!(
                "gave up after {timeout:?} of waiting for {awaited}"
            )));
        }
        if self.remark_at.take_if(|at| *at <= Instant::now()).is_some() {
            remark(format_args!("{} is waiting for {}", self.plan.host, self.awaited(board)));
        }
        let until = until.min(self.deadline).min(self.remark_at.unwrap_or(until));
        self.ears.wait_to_start(link.map(AsFd::as_fd).as_slice(), until)
    }

    fn awaited(&self, board: Option<&Board>) -> String {
        let coordinator = self.coordinator();
        match board {
            None => format!("{coordinator}: {}", self.outage),
            Some(board) if !board.is_over() => format!("an earlier job to leave {coordinator}"),
            Some(board) => {
                let (waiting, size) = (board.waiting(), self.plan.size);
                let missing = size.saturating_sub(waiting.ranks());
                format!(
                    "{missing} of {size} ranks; {coordinator} has heard from {}",
                    waiting.list()
                )
            }
        }
    }

    fn coordinator(&self) -> String {
        let names: Vec<_> = self.plan.coordinators.iter().map(ToString::to_string).collect();
        format!("the coordinator at {}", names.join(" or "))
    }
}
