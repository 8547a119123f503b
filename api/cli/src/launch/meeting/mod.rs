//! One launcher's part in a job.
//!
//! Each launcher keeps a post in the store and watches all the others, so all see one [`board`]
//! change in one order. First they [`gather`] until their ranks make up the job, and one of them
//! commits the [`roster`]. Then they [`attend`] to it: trouble posted by any stops the ranks of all.
//! Unless it has been given notice, no launcher leaves before every post holds an ending, and so all
//! reach the same verdict.

mod attend;
mod board;
#[cfg(any(test, fuzzing))]
pub(crate) mod fuzz;
mod gather;
mod link;
mod post;
mod roster;
#[cfg(test)]
mod tests;

use std::os::fd::{AsFd, BorrowedFd};
use std::time::{Duration, Instant};

use ringfold_engine::settings::{Coordinator, Settings};
use ringfold_engine::store::{Secret, Server};

use super::channel::{self, Assignment, Order};
use super::desk::Desk;
use super::inbox::Inbox;
use super::signals::{Wish, Wishes};
use super::{DescriptorLimit, Error, Job, Outcome, gpus, place, sys};
use crate::operator::{Access, http};

/// Launchers do not wait on each other's data, so nothing is gained by suspecting one sooner.
const PATIENCE_MIN: Duration = Duration::from_secs(2);
/// A launcher that is alone with its store has nobody to suspect.
const PATIENCE_ALONE: Duration = Duration::from_secs(3600);
/// How many heartbeats are sent in the time that a silence is borne.
pub(super) const BEATS_PER_PATIENCE: u32 = 5;

/// How to find the others, and what to tell them.
#[derive(Clone)]
pub(super) struct Plan {
    /// Names for one store. The first that answers is the one that our ranks get.
    pub(super) coordinators: Vec<Coordinator>,
    pub(super) duty: Duty,
    pub(super) secret: Secret,
    /// What reports call this host.
    pub(super) host: String,
    /// Its place in the user's list of hosts, if there is one.
    pub(super) order: usize,
    /// How many ranks, and how many launchers, the job starts with at least.
    pub(super) size: usize,
    pub(super) quorum: usize,
    /// Whether the store is private, so that no other host can ever take part.
    pub(super) is_alone: bool,
    /// How long the job may take to come together.
    pub(super) timeout: Duration,
    /// The silence after which a launcher, or the store, counts as lost.
    pub(super) patience: Duration,
    /// As in [`Assignment`].
    pub(super) watched: bool,
}

/// What this launcher has to do with running the store.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duty {
    /// It does, if the coordinator is this host and the port is free.
    IfVacant,
    /// It does already.
    Serving,
    None,
}

/// Runs this host's share of a job of `size`, and returns once the job has ended on every host.
pub(crate) fn run(
    job: &Job,
    size: usize,
    coordinator: Coordinator,
    settings: &Settings,
) -> Result<Outcome, Error> {
    let plan = Plan {
        coordinators: vec![coordinator],
        duty: Duty::IfVacant,
        secret: settings.secret().map_err(Error::usage)?,
        host: place::host_name(),
        order: 0,
        size,
        quorum: 1,
        is_alone: false,
        timeout: settings.timeout,
        patience: patience(settings),
        watched: false,
    };
    take_part(job, &plan, None)
}

/// Runs a job that has no other host.
pub(super) fn run_alone(job: &Job) -> Result<Outcome, Error> {
    let store = Server::private().map_err(Error::while_trying("start the store"))?;
    let plan = Plan {
        coordinators: vec![store.address().parse().map_err(Error::Usage)?],
        duty: Duty::Serving,
        secret: Secret::new(store.secret()),
        host: place::host_name(),
        order: 0,
        size: job.ranks,
        quorum: 1,
        is_alone: true,
        timeout: Duration::from_secs(60),
        patience: PATIENCE_ALONE,
        watched: false,
    };
    take_part(job, &plan, None)
}

pub(super) fn patience(settings: &Settings) -> Duration {
    settings.liveness.max(PATIENCE_MIN)
}

/// `orders` come from the launcher that started this one, if any did.
pub(super) fn take_part(
    job: &Job,
    plan: &Plan,
    orders: Option<Inbox<Order>>,
) -> Result<Outcome, Error> {
    let descriptors = DescriptorLimit::raise();
    let mut ears = Ears { wishes: Wishes::catch()?, orders };
    let listener = job.http.map(http::listen).transpose()?;
    let gpus = gpus::survey(job, |probe, until| ears.wait_to_start(&[probe], until))?;
    let (link, board, offer) = gather::gather(job, plan, &mut ears)?;
    let access = Access { coordinator: link.coordinator().clone(), secret: plan.secret.clone() };
    let _desk = Desk::open(offer.id, &access);
    listener.map(|listener| http::serve(listener, access)).transpose()?;
    let assignment = Assignment {
        job: job.clone(),
        place: board.roster().place(&offer, link.coordinator()),
        gpus,
        launcher: offer.id,
        secret: plan.secret.reveal().to_owned(),
        descriptors_max: descriptors.original(),
        watched: plan.watched,
    };
    Ok(attend::attend(&assignment, plan, offer, link, board, ears))
}

/// What this launcher is told, by signal or by the launcher that started it.
struct Ears {
    wishes: Wishes,
    orders: Option<Inbox<Order>>,
}

enum Word {
    Wish(Wish),
    Order(Order),
}

impl Ears {
    fn take(&mut self) -> Option<Word> {
        let order = || Some(Word::Order(self.orders.as_ref()?.take()?));
        self.wishes.take().map(Word::Wish).or_else(order)
    }

    /// Sleeps until there is a word or one of `others` is readable.
    fn wait(&self, others: &[BorrowedFd<'_>], deadline: Option<Instant>) {
        let ours = [self.wishes.as_fd()].into_iter().chain(self.orders.as_ref().map(AsFd::as_fd));
        channel::wait(&others.iter().copied().chain(ours).collect::<Vec<_>>(), deadline);
    }

    /// The same before there is a keeper to pass a word on to. An error means that the job is off.
    fn wait_to_start(&mut self, others: &[BorrowedFd<'_>], until: Instant) -> Result<(), Error> {
        self.wait(others, Some(until));
        while let Some(word) = self.take() {
            match (word.stop(), word) {
                (Some(signal), _) => return Err(Error::Interrupted(signal)),
                (_, Word::Order(Order::Fail | Order::Kill)) => {
                    return Err(Error::Meeting(
                        "the job was given up before it had started".into(),
                    ));
                }
                (_, Word::Wish(Wish::Suspend)) => sys::suspend(),
                _ => {}
            }
        }
        Ok(())
    }
}

impl Word {
    /// The signal, if this is one that stops a job.
    fn stop(&self) -> Option<i32> {
        use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
        match *self {
            Self::Wish(Wish::Stop(signal))
            | Self::Order(Order::Signal(signal @ (SIGHUP | SIGINT | SIGQUIT | SIGTERM))) => {
                Some(signal)
            }
            _ => None,
        }
    }
}
