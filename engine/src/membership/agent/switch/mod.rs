//! The agent's thread: it answers and makes connections, and carries the watch's messages.
//!
//! A connection's first frame says what it is for. A Unix one that has proved shared memory stays
//! on as that pair's control link, for as long as both live. Over TCP the lower rank dials, and a
//! control link lasts for one view.
//!
//! | File | Job |
//! |---|---|
//! | `pairing` | Proves shared memory |
//! | `control` | Sorts control links and their messages by epoch |
//! | `duty` | Installs a view, and runs its watch |
//! | `lanes` | Serves the lanes, and runs the watch over the side lanes |
//! | `wires` | Opens TCP and RDMA links |
//! | `report` | Answers `ringfold status` |

mod control;
mod duty;
mod lanes;
mod pairing;
mod report;
mod wires;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, Instant};

use ringfold_transport::control::{Address, ConnectionId, Event, Frame, Switchboard};
use ringfold_transport::shm::{Invitation, Nonce, Peer, Pool, Sentry};
use ringfold_transport::{Channel, ChannelId};
use serde::{Deserialize, Serialize};

use self::control::Early;
use self::duty::Duty;
pub(crate) use self::duty::dialling_time;
pub(crate) use self::pairing::Greeting;
use self::pairing::Inviter;
use self::wires::Opening;
pub(super) use self::wires::Wires;
use crate::Rank;
use crate::membership::clerk::Desk;
use crate::membership::diagnosis::census::Question;
use crate::membership::view::MemberId;
use crate::membership::{Alarm, Cause, Fault, LaneId, Ledger, Plea, Scope, View};

/// How long a leaving member goes on sending its goodbyes.
pub(crate) const LINGER: Duration = Duration::from_millis(500);

/// The channel of the whole group.
pub(super) const WORLD: ChannelId = 0;

type Installed = io::Result<Channel>;

pub(crate) enum Request {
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
    Greet(Greeting),
    /// This newcomer is gone, and need not hold up the greetings of others.
    Ungreet(MemberId),
    Abandon(Abandoned),
    /// The store has a view without us.
    Evict,
    /// An operator wants a report, which goes to the clerk.
    Report(Question),
    /// From a lane of this epoch.
    Lane(u64, Plea),
    /// Say goodbye, and drop the sender. The links stay open, since a call may still be running.
    Exit(Sender<()>),
    Finalize,
}

/// The store says that the views up to this epoch are over.
#[derive(Default)]
pub(crate) struct Abandoned {
    pub(crate) epoch: u64,
    /// Whether every member is known to have entered the last of them.
    pub(crate) all_entered: bool,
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
    /// Shows a newcomer that it can be reached, by a member that shares no memory with it.
    Hello,
    /// For this epoch.
    Control(u64),
    Wire(Opening),
}

impl Purpose {
    /// The one that fails if there is no connection.
    fn lane(self) -> LaneId {
        if let Self::Wire(opening) = self { opening.lane } else { LaneId::WORLD }
    }
}

/// A connection with no role is one whose intro has yet to come.
enum Role {
    Pairing(MemberId, Invitation, Inviter),
    Hailing,
    Dialling(Rank, Purpose),
    Local(MemberId),
    /// Over TCP, for this epoch. We may not have that view yet.
    Control(MemberId, u64),
    /// We have said goodbye on it, and wait until then for the other end to read that.
    Retired(Instant),
}

/// What the thread shares with the calling thread, the clerk and the sentry.
pub(super) struct Colleagues {
    pub(super) alarm: Arc<Alarm>,
    pub(super) desk: Arc<Desk>,
    pub(super) sentry: Arc<Sentry>,
}

pub(super) struct Switch {
    me: MemberId,
    liveness: Duration,
    alarm: Arc<Alarm>,
    desk: Arc<Desk>,
    sentry: Arc<Sentry>,
    switchboard: Switchboard,
    pool: Option<Arc<Pool>>,
    roles: BTreeMap<ConnectionId, Role>,
    /// All the living that we share memory with, whether or not they are in the view.
    locals: BTreeMap<MemberId, (ConnectionId, Arc<Peer>)>,
    /// The first is under way. One at a time, since the kernel limits the descriptors in flight.
    greetings: VecDeque<Greeting>,
    greeting_ends: Instant,
    early: Vec<Early>,
    abandoned: Abandoned,
    evicted: bool,
    duty: Option<Duty>,
    wires: Wires,
}

impl Switch {
    pub(super) fn new(
        me: MemberId,
        liveness: Duration,
        Colleagues { alarm, desk, sentry }: Colleagues,
        switchboard: Switchboard,
        pool: Option<Arc<Pool>>,
        wires: Wires,
    ) -> Self {
        let (roles, locals, greetings, early, abandoned, evicted, duty) = Default::default();
        Self {
            me,
            liveness,
            alarm,
            desk,
            sentry,
            switchboard,
            pool,
            roles,
            locals,
            greetings,
            greeting_ends: Instant::now(),
            early,
            abandoned,
            evicted,
            duty,
            wires,
        }
    }

    pub(super) fn run(mut self, requests: &Receiver<Request>) {
        loop {
            let idle = Instant::now() + Duration::from_secs(3600);
            let tick = self.duty.as_ref().map_or(idle, |duty| duty.watch.next_tick());
            let deadline = self.limit_greeting().map_or(tick, |end| end.min(tick));
            match self.switchboard.next(deadline) {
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
            for request in requests.try_iter() {
                if !self.handle_request(request) {
                    return;
                }
            }
            self.tend_wires();
            self.keep_watch();
        }
    }

    /// Returns whether to go on.
    fn handle_request(&mut self, request: Request) -> bool {
        match request {
            Request::Listen { address, reply } => {
                _ = reply.send(self.switchboard.listen(&address).map(drop))
            }
            Request::Pair { member, address, deadline, reply } => {
                self.invite(member, address, deadline, Inviter::Founder(reply))
            }
            Request::Install { view, ledger, reply } => self.install(view, ledger, reply),
            Request::Greet(greeting) => self.greet(greeting),
            Request::Ungreet(member) => self.ungreet(member),
            Request::Abandon(news) if news.epoch > self.abandoned.epoch => self.abandoned = news,
            Request::Abandon(_) => {}
            Request::Evict => self.evicted = true,
            Request::Report(question) => self.desk.answer(self.report(&question)),
            Request::Lane(epoch, plea) => self.handle_plea(epoch, plea),
            Request::Exit(done) => {
                self.leave(false);
                self.wires.drain();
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
        self.duty.iter_mut().for_each(|duty| duty.lanes.side_watch.leave(Scope::All, finalized));
        self.watch(|_| {});
        self.watch(|watch| watch.leave(Cause::Left { finalized }));
        self.switchboard.drain(Instant::now() + LINGER);
    }

    fn handle_event(&mut self, id: ConnectionId, event: Event) {
        match (self.roles.get(&id), event) {
            (Some(Role::Local(_) | Role::Control(..) | Role::Retired(_)), event) => {
                self.handle_control(id, event)
            }
            (Some(Role::Pairing(..) | Role::Hailing) | None, Event::Opened) => {}
            (None, Event::Closed(_)) => {}
            (None, Event::Frame(frame)) => self.handle_intro(id, frame),
            (Some(_), event) => match self.roles.remove(&id) {
                Some(Role::Pairing(member, invitation, inviter)) => {
                    let outcome = self.conclude_pairing(id, member, invitation, event);
                    self.report_pairing(inviter, outcome);
                }
                Some(Role::Dialling(rank, purpose)) => self.conclude_dial(id, rank, purpose, event),
                _ => self.hang_up(id),
            },
        }
    }

    fn handle_intro(&mut self, id: ConnectionId, frame: Frame) {
        let Some(Intro { from, purpose }) = frame.decode() else { return self.hang_up(id) };
        match purpose {
            Purpose::Pair(nonce) => self.accept_pairing(id, from, nonce, frame),
            Purpose::Hello => {
                self.desk.greeted(from, false);
                self.hang_up(id);
            }
            Purpose::Control(epoch) => self.link(id, from, epoch),
            Purpose::Wire(opening) => self.handle_opening(id, from, opening),
        }
    }

    fn hang_up(&mut self, id: ConnectionId) {
        self.roles.remove(&id);
        self.switchboard.close(id);
    }

    /// That of our view, or 0 before the first.
    fn epoch(&self) -> u64 {
        self.duty.as_ref().map_or(0, |duty| duty.view.epoch)
    }
}
