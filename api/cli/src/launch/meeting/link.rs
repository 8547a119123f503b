//! The threads that talk to the store, so that the launcher's own never blocks on it.

use std::collections::HashSet;
use std::net::IpAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use ringfold_engine::ErrorKind;
use ringfold_engine::settings::Coordinator;
use ringfold_engine::store::{Change, Server, Session};
use serde::Serialize;

use super::board::{self, Post};
use super::roster::{LauncherId, Roster};
use super::{BEATS_PER_PATIENCE, Duty, Plan};
use crate::launch::Error;
use crate::launch::inbox::{Inbox, Mailer, background, inbox};

pub(super) enum Event {
    /// The first event, unless it is `Lost` or `Refused`.
    Connected {
        serves: bool,
        ip: Option<IpAddr>,
    },
    Change(Change),
    /// Our ward's heartbeat has stopped.
    Silent(LauncherId),
    /// The store is out of reach, for this reason. Nothing after this counts.
    Lost(String),
    /// The store will never let us in.
    Refused(String),
}

enum Mail {
    Reached(Coordinator, Option<Server>),
    Event(Event),
}

enum Command {
    Post(LauncherId, Vec<u8>),
    Propose { old: Vec<u8>, new: Vec<u8> },
    Guard(Option<LauncherId>),
}

/// One attempt to reach the store, and the connection if it succeeds. Readable when it has an event.
pub(super) struct Link {
    pub(super) id: LauncherId,
    pub(super) patience: Duration,
    coordinator: Coordinator,
    server: Option<Server>,
    mail: Inbox<Mail>,
    commands: mpsc::Sender<Command>,
}

impl Link {
    pub(super) fn open(plan: &Plan) -> Result<Self, Error> {
        let id = getrandom::u64().map_err(Error::while_trying("get random bytes"))?;
        let ((mailer, mail), (commands, orders)) = (inbox()?, mpsc::channel());
        let (patience, coordinator, plan) =
            (plan.patience, plan.coordinators[0].clone(), plan.clone());
        background(move || {
            let last = match connect(&plan, &mailer) {
                Ok(session) => match serve(session, id, patience, &orders, &mailer) {
                    Ok(()) => return,
                    Err(error) => Event::Lost(error.to_string()),
                },
                Err(event) => event,
            };
            mailer.send(Mail::Event(last));
        })?;
        Ok(Self { id, patience, coordinator, server: None, mail, commands })
    }

    /// Never blocks.
    pub(super) fn take(&mut self) -> Option<Event> {
        loop {
            match self.mail.take()? {
                Mail::Reached(name, server) => (self.coordinator, self.server) = (name, server),
                Mail::Event(event) => return Some(event),
            }
        }
    }

    pub(super) fn coordinator(&self) -> &Coordinator {
        &self.coordinator
    }

    /// Writing another launcher's post takes over its lease, which a dead host would never give up.
    pub(super) fn post(&self, post: &Post) {
        let _ = self.commands.send(Command::Post(post.offer.id, encode(post)));
    }

    /// Commits `new`, unless another launcher has replaced `old` first.
    pub(super) fn propose(&self, old: &Roster, new: &Roster) {
        let old = if old.0.is_empty() { Vec::new() } else { encode(old) };
        let _ = self.commands.send(Command::Propose { old, new: encode(new) });
    }

    pub(super) fn guard(&self, ward: Option<LauncherId>) {
        let _ = self.commands.send(Command::Guard(ward));
    }
}

impl AsFd for Link {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mail.as_fd()
    }
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("our messages can be serialised")
}

/// Opens one session to write with, and one to watch with, on a thread of its own.
fn connect(plan: &Plan, mailer: &Mailer<Mail>) -> Result<Session, Event> {
    let mut reasons = Vec::new();
    for coordinator in &plan.coordinators {
        let host = || Server::host(coordinator, plan.secret.clone());
        let hosted = (plan.duty == Duty::IfVacant).then(host);
        let open = || Session::open(coordinator, &plan.secret, plan.patience);
        let (session, changes) = match open().and_then(|it| Ok((it, open()?.watch(board::PREFIX)?)))
        {
            Ok(opened) => opened,
            Err(error) if error.kind() == ErrorKind::Mismatch => {
                return Err(Event::Refused(error.to_string()));
            }
            Err(error) => {
                use std::io::ErrorKind::{AddrNotAvailable, NotFound};
                let ours = hosted.and_then(Result::err);
                let ours = ours.filter(|it| !matches!(it.kind(), AddrNotAvailable | NotFound));
                reasons.push(error.to_string());
                reasons.extend(ours.map(|why| format!("this launcher cannot listen there: {why}")));
                continue;
            }
        };
        let server = hosted.and_then(Result::ok);
        let serves = server.is_some() || plan.duty == Duty::Serving;
        mailer.send(Mail::Reached(coordinator.clone(), server));
        mailer.send(Mail::Event(Event::Connected { serves, ip: session.local_ip() }));
        let mailer = mailer.clone();
        let watching = background(move || {
            for change in changes {
                let is_last = change.is_err();
                let event = change.map_or_else(|why| Event::Lost(why.to_string()), Event::Change);
                if !mailer.send(Mail::Event(event)) || is_last {
                    return;
                }
            }
        });
        return watching.map(|()| session).map_err(|error| Event::Refused(error.to_string()));
    }
    // Several names may lead to one address.
    let mut seen = HashSet::new();
    reasons.retain(|reason| seen.insert(reason.clone()));
    Err(Event::Lost(reasons.join("; ")))
}

/// Runs until the link is dropped. Heartbeats lie outside the board, and each has one reader, so
/// their cost grows with the hosts and not with their pairs.
fn serve(
    mut session: Session,
    id: LauncherId,
    patience: Duration,
    commands: &mpsc::Receiver<Command>,
    mailer: &Mailer<Mail>,
) -> ringfold_engine::Result<()> {
    let beat_key = |id| format!("launch-beat/{id}");
    let (mut beats, mut beat_at) = (0_u64, Instant::now());
    // Silence is counted in our own beats, so a pause of ours, or of the store, is not blamed on it.
    let (mut ward, mut heard, mut missed) = (None, Vec::new(), 0);
    loop {
        match commands.recv_timeout(beat_at.saturating_duration_since(Instant::now())) {
            Ok(Command::Post(id, post)) => session.lease(&board::post_key(id), &post)?,
            Ok(Command::Propose { old, new }) => session.replace(board::ROSTER_KEY, &old, new)?,
            Ok(Command::Guard(next)) => (ward, missed) = (next, 0),
            Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {
                beats += 1;
                session.lease(&beat_key(id), &beats.to_le_bytes())?;
                if let Some(ward) = ward {
                    let beat = session.get(&beat_key(ward))?;
                    missed = if beat == heard { missed + 1 } else { 0 };
                    heard = beat;
                    if missed == BEATS_PER_PATIENCE {
                        mailer.send(Mail::Event(Event::Silent(ward)));
                    }
                }
                beat_at = Instant::now() + patience / BEATS_PER_PATIENCE;
            }
        }
    }
}
