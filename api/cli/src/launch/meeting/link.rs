//! The thread that talks to the store, so that the launcher's own never blocks on it.

use std::collections::HashSet;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, TryRecvError};
use std::time::{Duration, Instant};

use ringfold_engine::settings::Coordinator;
use ringfold_engine::store::{self, Outage, Revision, Server, Store, Waker, Write};
use ringfold_engine::{Observer, Roll};

use super::board::{self, LEDGER_KEY, ROSTER_KEY};
use super::post::Post;
use super::roster::Roster;
use super::{Duty, Plan};
use crate::launch::Error;
use crate::launch::inbox::{Inbox, Mailer, background, inbox};
use crate::launch::staff::{Amendment, LauncherId, Ledger, Name};

/// A random number, which tells a store from one that was restarted and knows nothing of our job.
const STORE_KEY: &str = "launch/store";
/// The pause between attempts to get back to the store.
const RETRY: Duration = Duration::from_millis(200);
/// How long the end of a session may hold us up.
const FAREWELL: Duration = Duration::from_secs(1);

pub(super) enum Event {
    /// A session begins, and all that the store holds follows.
    Connected {
        serves: bool,
        ip: Option<IpAddr>,
    },
    Store(store::Event),
    /// The store is out of reach, for this reason.
    Lost(String),
    /// The store will never let us in.
    Refused(String),
}

enum Mail {
    Reached(Coordinator, Option<Server>, Waker),
    Event(Event),
}

enum Command {
    Post(Box<Post>),
    Propose(Write),
    /// The amendment is made only if the write succeeds.
    Decide(Write, Option<(Roll, Amendment)>),
    GiveNotice(Roll, Name),
    Persist,
    Close,
}

/// One attempt to reach the store, and the connection if it succeeds. Readable when it has an event.
pub(super) struct Link {
    pub(super) id: LauncherId,
    pub(super) patience: Duration,
    coordinator: Coordinator,
    server: Option<Server>,
    mail: Inbox<Mail>,
    commands: mpsc::Sender<Command>,
    waker: Waker,
    /// Closed when the thread has ended its session.
    ended: mpsc::Receiver<()>,
}

impl Link {
    pub(super) fn open(plan: &Plan) -> Result<Self, Error> {
        let id = getrandom::u64().map_err(Error::while_trying("get random bytes"))?;
        let ((mailer, mail), (commands, orders)) = (inbox()?, mpsc::channel());
        let clerk = Clerk {
            plan: plan.clone(),
            mailer,
            orders,
            id,
            store: None,
            post: None,
            persists: false,
        };
        let (running, ended) = mpsc::channel();
        background(move || {
            clerk.run();
            drop(running);
        })?;
        let (patience, coordinator) = (plan.patience, plan.coordinators[0].clone());
        Ok(Self {
            id,
            patience,
            coordinator,
            server: None,
            mail,
            commands,
            waker: Waker::default(),
            ended,
        })
    }

    /// Never blocks.
    pub(super) fn take(&mut self) -> Option<Event> {
        loop {
            match self.mail.take()? {
                Mail::Reached(name, server, waker) => {
                    waker.wake();
                    (self.coordinator, self.waker) = (name, waker);
                    self.server = self.server.take().or(server);
                }
                Mail::Event(event) => return Some(event),
            }
        }
    }

    pub(super) fn coordinator(&self) -> &Coordinator {
        &self.coordinator
    }

    /// From now on, a session that is lost is followed by another.
    pub(super) fn persist(&self) {
        self.send(Command::Persist);
    }

    pub(super) fn post(&self, post: &Post) {
        self.send(Command::Post(post.clone().into()));
    }

    /// Commits a roster, unless another launcher has replaced the one of that revision first.
    pub(super) fn propose(&self, old: Revision, new: &Roster) {
        self.send(Command::Propose(Write::new(ROSTER_KEY, new).expecting(old)));
    }

    /// The same for the ledger.
    pub(super) fn decide(&self, old: Revision, new: &Ledger, then: Option<(Roll, Amendment)>) {
        self.send(Command::Decide(Write::new(LEDGER_KEY, new).expecting(old), then));
    }

    pub(super) fn give_notice(&self, roll: &Roll, worker: Name) {
        self.send(Command::GiveNotice(Roll { group: roll.group, ..Roll::default() }, worker));
    }

    fn send(&self, command: Command) {
        let _ = self.commands.send(command);
        self.waker.wake();
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.send(Command::Close);
        // etcd would not see us exit, and the next job would wait for our post to run out.
        if matches!(self.coordinator, Coordinator::Etcd(_)) {
            _ = self.ended.recv_timeout(FAREWELL);
        }
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mail.as_fd()
    }
}

/// The thread's side.
struct Clerk {
    plan: Plan,
    mailer: Mailer<Mail>,
    orders: mpsc::Receiver<Command>,
    id: LauncherId,
    /// The mark of the store that we first reached.
    store: Option<Vec<u8>>,
    /// The latest, for the next session.
    post: Option<Box<Post>>,
    persists: bool,
}

impl Clerk {
    fn run(mut self) {
        // Kept until its successor has taken over our post, or the others would count us as lost.
        let mut broken = None;
        loop {
            let failure = match self.connect() {
                Ok(mut store) => match self.serve(&mut *store, &mut broken) {
                    Ok(()) => return,
                    Err(outage) => {
                        broken.get_or_insert(store);
                        Event::Lost(outage.to_string())
                    }
                },
                Err(event) => event,
            };
            let is_final = matches!(failure, Event::Refused(_));
            if !self.mailer.send(Mail::Event(failure)) || is_final {
                return;
            }
            std::thread::sleep(RETRY);
            for command in self.orders.try_iter() {
                match command {
                    Command::Post(post) => self.post = Some(post),
                    Command::Persist => self.persists = true,
                    Command::Close => return,
                    // The launcher decides afresh once it has caught up.
                    _ => {}
                }
            }
            if !self.persists {
                return;
            }
        }
    }

    fn connect(&mut self) -> Result<Box<dyn Store>, Event> {
        let (plan, mut reasons) = (&self.plan, Vec::new());
        for coordinator in &plan.coordinators {
            let host = || Server::host(coordinator, plan.secret.clone());
            let hosted = (plan.duty == Duty::IfVacant && !self.persists).then(host);
            let deadline = Instant::now() + plan.patience;
            let reached = store::connect(coordinator, &plan.secret, plan.patience, deadline)
                .and_then(|mut store| {
                    if !self.persists {
                        store.settle(deadline)?;
                    }
                    store.write(Write::new(STORE_KEY, &self.id).expecting(0), deadline)?;
                    Ok((store.get(STORE_KEY, deadline)?.1, store))
                });
            match reached {
                Ok((mark, _)) if self.store.as_ref().is_some_and(|first| *first != mark) => {
                    return Err(Event::Refused("it has been restarted".into()));
                }
                Ok((mark, store)) => {
                    self.store = Some(mark);
                    let server = hosted.and_then(Result::ok);
                    let serves = server.is_some() || plan.duty == Duty::Serving;
                    self.mailer.send(Mail::Reached(coordinator.clone(), server, store.waker()));
                    self.mailer
                        .send(Mail::Event(Event::Connected { serves, ip: store.local_ip() }));
                    return Ok(store);
                }
                Err(outage) if outage.is_final() => return Err(Event::Refused(outage.to_string())),
                Err(outage) => {
                    use std::io::ErrorKind::{AddrNotAvailable, NotFound};
                    let ours = hosted.and_then(Result::err);
                    let ours = ours.filter(|it| !matches!(it.kind(), AddrNotAvailable | NotFound));
                    reasons.push(outage.to_string());
                    reasons.extend(
                        ours.map(|why| format!("this launcher cannot listen there: {why}")),
                    );
                }
            }
        }
        // Several names may lead to one address.
        let mut seen = HashSet::new();
        reasons.retain(|reason| seen.insert(reason.clone()));
        Err(Event::Lost(reasons.join("; ")))
    }

    /// Runs until the link is dropped.
    fn serve(
        &mut self,
        store: &mut dyn Store,
        broken: &mut Option<Box<dyn Store>>,
    ) -> Result<(), Outage> {
        let patience = self.plan.patience;
        let write = |store: &mut dyn Store, write| store.write(write, Instant::now() + patience);
        let posting = |post: &Post| Write::new(board::post_key(post.offer.id), post).leased();
        store.attend();
        if let Some(post) = &self.post {
            write(store, posting(post))?;
        }
        *broken = None;
        store.watch(Observer::PREFIX);
        loop {
            match self.orders.try_recv() {
                Ok(Command::Post(post)) => _ = write(store, posting(self.post.insert(post)))?,
                Ok(Command::Propose(roster)) => _ = write(store, roster)?,
                Ok(Command::Decide(ledger, then)) => {
                    if let (Some(_), Some((roll, (size, obstacle)))) = (write(store, ledger)?, then)
                    {
                        roll.amend(store, size, obstacle)?;
                    }
                }
                Ok(Command::GiveNotice(roll, worker)) => {
                    roll.give_notice(store, &worker.to_string())?
                }
                Ok(Command::Persist) => self.persists = true,
                Ok(Command::Close) | Err(TryRecvError::Disconnected) => return Ok(()),
                Err(TryRecvError::Empty) => {
                    if let Some(event) = store.next_event(Instant::now() + patience)? {
                        self.mailer.send(Mail::Event(Event::Store(event)));
                    }
                }
            }
        }
    }
}
