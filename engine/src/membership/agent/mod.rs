//! The agent: the background thread that keeps a member's connections.
//!
//! This file is the calling thread's handle on it, and `switch` is the thread itself.

pub(super) mod switch;

use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;
use std::time::Instant;

use ringfold_transport::control::{Address, Secret, Switchboard};
use ringfold_transport::rdma::Host;
use ringfold_transport::shm::{Pool, Sentry};
use ringfold_transport::{Channel, Transport, Waker, Wire};

use self::switch::{Colleagues, Request, Switch, WORLD, Wires};
use super::clerk::Desk;
use super::host::endpoint::Endpoint;
use super::view::MemberId;
use super::{Alarm, Intercom, Ledger, Paths, View};
use crate::counters::Accounts;
use crate::exit::{self, LastWord};
use crate::settings::Settings;
use crate::{Error, Result};

pub(crate) struct Inbox {
    requests: Sender<Request>,
    pub(super) waker: Waker,
}

impl Inbox {
    pub(super) fn post(&self, request: Request) {
        let _ = self.requests.send(request);
        self.waker.wake();
    }
}

/// Without a goodbye, an exit would look like a crash and fail the last call of slower ranks.
impl LastWord for Inbox {
    fn say(&self, done: Sender<()>) {
        self.post(Request::Exit(done));
    }
}

/// Dropping it leaves the group and ends the thread.
pub(crate) struct Agent {
    pub(super) inbox: Arc<Inbox>,
    pub(crate) alarm: Arc<Alarm>,
    pub(crate) pool: Option<Arc<Pool>>,
    pub(crate) accounts: Arc<Accounts>,
    paths: Paths,
    thread: Option<JoinHandle<()>>,
    _guard: Guard,
}

/// A sentry, and its thread if there is shared memory.
struct Guard {
    sentry: Arc<Sentry>,
    thread: Option<JoinHandle<()>>,
}

impl Guard {
    fn post(pool: Option<Arc<Pool>>) -> Result<Self> {
        let sentry = Arc::<Sentry>::default();
        let stand = |pool: Arc<Pool>| {
            let sentry = Arc::clone(&sentry);
            crate::thread::spawn("ringfold-sentry", move || sentry.stand(&pool))
        };
        Ok(Self { thread: pool.map(stand).transpose()?, sentry })
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.sentry.dismiss();
        let _ = self.thread.take().map(JoinHandle::join);
    }
}

/// Rings remember their readers, and an abort handle keeps the rings. Dropping this, after the agent
/// and the channel, lets go of the peers' memory, which is how they learn that we cannot touch it.
pub(crate) struct Lodging(Option<Arc<Pool>>);

impl Drop for Lodging {
    fn drop(&mut self) {
        self.0.iter().for_each(|pool| pool.vacate());
    }
}

impl Agent {
    /// Also returns whether it offers shared memory, and where `listen` took TCP. RDMA needs that too.
    pub(super) fn start(
        me: MemberId,
        secret: &Secret,
        settings: &Settings,
        (rdma, desk): (Option<Arc<Host>>, Arc<Desk>),
        listen: impl FnOnce(&mut Switchboard) -> Result<Endpoint>,
    ) -> Result<(Self, bool, Option<Endpoint>)> {
        let cannot_listen = |error| Error::system("listen for peers", error);
        let mut switchboard = Switchboard::new(secret.clone()).map_err(cannot_listen)?.named(me.0);
        let allows = |transport| settings.transports.allows(transport);
        let has_wires = allows(Transport::Tcp) || rdma.is_some();
        let pool = match allows(Transport::Shm).then(Pool::new).transpose() {
            Err(error) if has_wires => {
                tracing::warn!("using the network, for lack of shared memory: {error}");
                None
            }
            pool => pool.map_err(|error| Error::system("create shared memory", error))?,
        };
        let shares = pool.is_some();
        if shares {
            switchboard.listen(&Address::Unix(me.socket_name())).map_err(cannot_listen)?;
        }
        let tcp = has_wires.then(|| listen(&mut switchboard)).transpose()?;

        let ((requests, requested), paths) = (mpsc::channel(), Paths::default());
        let inbox = Arc::new(Inbox { requests, waker: switchboard.waker() });
        let caller = Waker::for_channel(WORLD, pool.as_ref()).map_err(cannot_listen)?;
        let alarm = Arc::new(Alarm::new(caller, switchboard.waker()));
        let guard = Guard::post(pool.clone())?;
        let accounts = Arc::<Accounts>::default();
        let (colleagues, links) = (
            Colleagues { alarm: Arc::clone(&alarm), desk, sentry: Arc::clone(&guard.sentry) },
            Wires::new(settings, rdma, paths.clone(), Arc::clone(&accounts)),
        );
        let switch =
            Switch::new(me, settings.liveness, colleagues, switchboard, pool.clone(), links);
        let thread = crate::thread::spawn("ringfold-agent", move || switch.run(&requested))?;

        exit::register(&inbox);
        let thread = Some(thread);
        Ok((Self { inbox, alarm, pool, accounts, paths, thread, _guard: guard }, shares, tcp))
    }

    pub(crate) fn intercom(&self, epoch: u64) -> Intercom {
        Intercom(Some((Arc::clone(&self.inbox), epoch)))
    }

    pub(crate) fn lodging(&self) -> Lodging {
        Lodging(self.pool.clone())
    }

    /// Listens at one more address.
    pub(super) fn listen(&self, address: Address) -> std::io::Result<()> {
        let (reply, outcome) = mpsc::channel();
        self.inbox.post(Request::Listen { address, reply });
        outcome.recv().map_err(std::io::Error::other)?
    }

    /// Tries to share memory with a member.
    pub(super) fn pair(
        &self,
        member: MemberId,
        address: Address,
        deadline: Instant,
    ) -> Result<(), String> {
        let (reply, outcome) = mpsc::channel();
        self.inbox.post(Request::Pair { member, address, deadline, reply });
        let patience = deadline.saturating_duration_since(Instant::now());
        outcome.recv_timeout(patience).unwrap_or_else(|_| Err("it did not answer".into()))
    }

    /// Starts watching over a view. Returns once every neighbour is linked, or the alarm is raised.
    /// The last view's channel must be gone, but for these of its wires, which are between calls.
    pub(super) fn install(
        &mut self,
        view: &Arc<View>,
        ledger: &Arc<Ledger>,
        mut wires: Vec<(MemberId, Box<dyn Wire>)>,
    ) -> Result<Channel> {
        wires.retain(|&(member, _)| view.rank_of(member).is_some());
        self.paths.retain(|member| wires.iter().any(|&(kept, _)| kept == member));
        let (reply, outcome) = mpsc::channel();
        self.inbox.post(Request::Install {
            view: Arc::clone(view),
            ledger: Arc::clone(ledger),
            reply,
        });
        let outcome = outcome.recv().map_err(std::io::Error::other).and_then(|outcome| outcome);
        let mut channel =
            outcome.map_err(|error| Error::system("open links to the peers", error))?;
        for (member, wire) in wires {
            channel.attach(view.rank_of(member).expect("the others were dropped"), wire);
        }
        Ok(channel)
    }

    pub(crate) fn paths(&self) -> Paths {
        self.paths.clone()
    }
}

impl Drop for Agent {
    fn drop(&mut self) {
        self.inbox.post(Request::Finalize);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
