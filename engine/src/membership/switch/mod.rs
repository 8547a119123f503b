//! The background thread: it answers and makes connections, and carries the watch's messages.
//!
//! A connection's first frame says what it is for. A Unix one that has proved shared memory stays
//! on as that pair's control link. Over TCP, the lower rank dials.

mod duty;
mod pairing;
mod wires;

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use ringfold_transport::control::{Address, Closed, ConnectionId, Event, Frame, Switchboard};
use ringfold_transport::shm::{Invitation, Nonce, Peer, Pool};
use ringfold_transport::{Channel, ChannelId};
use serde::{Deserialize, Serialize};

use self::duty::Duty;
use self::wires::Opening;
pub(super) use self::wires::{Opened, Wires};
use super::view::MemberId;
use super::{Alarm, Cause, Fault, Ledger, View};
use crate::Rank;

/// How long a leaving member goes on sending its goodbyes.
pub(super) const LINGER: Duration = Duration::from_millis(500);

/// The channel of the whole group.
const WORLD: ChannelId = 0;

type Installed = io::Result<(Channel, Arc<Alarm>)>;

pub(super) enum Request {
    Listen {
        address: Address,
        reply: Sender<io::Result<()>>,
    },
    Pair {
        member: MemberId,
        address: Address,
        deadline: Instant,
        reply: Sender<Result<(), String>>,
    },
    Install {
        view: Arc<View>,
        ledger: Arc<Ledger>,
        reply: Sender<Installed>,
    },
    Open(Rank),
    Declare(Fault),
    Suspect(Fault),
    Overdue {
        number: u64,
        timeout: Duration,
    },
    /// Say goodbye, and drop the sender. The links stay open, since a call may still be running.
    Exit(Sender<()>),
    Finalize,
}

#[derive(Serialize, Deserialize)]
struct Intro {
    from: MemberId,
    purpose: Purpose,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
enum Purpose {
    /// Comes with segments, and so does the answer, a `Result<Nonce, String>`.
    Pair(Nonce),
    Control,
    Wire(Opening),
}

/// A connection with no role is one whose intro has yet to come.
enum Role {
    Pairing(MemberId, Invitation, Sender<Result<(), String>>),
    Dialling(Rank, Purpose),
    Control(MemberId),
    /// Over TCP, from a member that had the view before we did.
    Early(MemberId),
}

pub(super) struct Switch {
    me: MemberId,
    liveness: Duration,
    switchboard: Switchboard,
    pool: Option<Arc<Pool>>,
    roles: BTreeMap<ConnectionId, Role>,
    controls: BTreeMap<MemberId, ConnectionId>,
    locals: BTreeMap<MemberId, Arc<Peer>>,
    /// What happened on control links before we had the view.
    early: Vec<(ConnectionId, Event)>,
    duty: Option<Duty>,
    wires: Wires,
}

impl Switch {
    pub(super) fn new(
        me: MemberId,
        liveness: Duration,
        switchboard: Switchboard,
        pool: Option<Arc<Pool>>,
        wires: Wires,
    ) -> Self {
        let (roles, controls, locals, early) = Default::default();
        Self { me, liveness, switchboard, pool, roles, controls, locals, early, duty: None, wires }
    }

    pub(super) fn run(mut self, requests: &Receiver<Request>) {
        loop {
            let idle = Instant::now() + Duration::from_secs(3600);
            match self
                .switchboard
                .next(self.duty.as_ref().map_or(idle, |duty| duty.watch.next_tick()))
            {
                Ok(Some((id, event))) => self.handle_event(id, event),
                Ok(None) => {}
                Err(error) => {
                    let fault = Fault {
                        from: 0,
                        culprit: self.me,
                        cause: Cause::Failed(format!("cannot poll: {error}")),
                    };
                    self.watch(|watch| watch.declare(fault));
                    return;
                }
            }
            self.keep_watch();
            for request in requests.try_iter() {
                if !self.handle_request(request) {
                    return;
                }
            }
            self.tend_wires();
        }
    }

    /// Returns whether to go on.
    fn handle_request(&mut self, request: Request) -> bool {
        let now = Instant::now();
        match request {
            Request::Listen { address, reply } => {
                _ = reply.send(self.switchboard.listen(&address).map(drop))
            }
            Request::Pair { member, address, deadline, reply } => {
                self.invite(member, address, deadline, reply)
            }
            Request::Install { view, ledger, reply } => self.install(view, ledger, reply),
            Request::Open(rank) => self.open_wire(rank),
            Request::Declare(fault) => self.watch(|watch| watch.declare(fault)),
            Request::Suspect(fault) => self.watch(|watch| watch.suspect(fault, now)),
            Request::Overdue { number, timeout } => {
                self.watch(|watch| watch.handle_overdue(number, timeout, now))
            }
            Request::Exit(done) => {
                self.leave(false);
                self.wires.drain(now + 2 * LINGER);
                drop(done);
            }
            Request::Finalize => {
                self.leave(true);
                return false;
            }
        }
        true
    }

    fn leave(&mut self, finalized: bool) {
        self.keep_watch();
        self.watch(|watch| watch.leave(finalized));
        self.switchboard.drain(Instant::now() + LINGER);
    }

    fn handle_event(&mut self, id: ConnectionId, event: Event) {
        match (self.roles.get(&id), event) {
            (Some(Role::Control(_) | Role::Early(_)), event) if self.duty.is_none() => {
                self.early.push((id, event))
            }
            (Some(&Role::Control(member)), event) => self.handle_control(member, event),
            (Some(Role::Pairing(..)) | None, Event::Opened) | (None, Event::Closed(_)) => {}
            (None, Event::Frame(frame)) => self.handle_intro(id, frame),
            (Some(_), event) => match self.roles.remove(&id) {
                Some(Role::Pairing(member, invitation, reply)) => {
                    _ = reply.send(self.conclude_pairing(id, member, invitation, event))
                }
                Some(Role::Dialling(rank, purpose)) => self.conclude_dial(id, rank, purpose, event),
                _ => {}
            },
        }
    }

    fn handle_control(&mut self, member: MemberId, event: Event) {
        match event {
            Event::Opened => {}
            Event::Frame(frame) => match frame.decode() {
                Some(message) => {
                    self.watch(|watch| watch.handle_message(member, message, Instant::now()))
                }
                None => tracing::warn!("ignored a garbled control message"),
            },
            Event::Closed(reason) => {
                self.controls.remove(&member).map(|id| self.roles.remove(&id));
                if let (Closed::ByPeer, Some(peer)) = (reason, self.locals.get(&member)) {
                    peer.mark_gone();
                }
                self.watch(|watch| watch.handle_closed(member));
            }
        }
    }

    fn handle_intro(&mut self, id: ConnectionId, frame: Frame) {
        let Some(Intro { from, purpose }) = frame.decode() else {
            return self.switchboard.close(id);
        };
        match (purpose, &self.duty) {
            (Purpose::Pair(nonce), None) => self.accept_pairing(id, from, nonce, frame),
            (Purpose::Control, None) => _ = self.roles.insert(id, Role::Early(from)),
            (Purpose::Control, Some(_)) => self.link(id, from),
            (Purpose::Wire(opening), _) => self.handle_opening(id, from, opening),
            _ => self.switchboard.close(id),
        }
    }
}
