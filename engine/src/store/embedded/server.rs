//! The embedded store: a thread in the launcher, or else in rank 0.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use ringfold_transport::Waker;
use ringfold_transport::control::{Address, Event, Secret, Switchboard};
use rustix::process::{Resource, getrlimit, setrlimit};

use super::Request;
use super::leases::Leases;
use super::outbox::Outbox;
use super::table::Table;
use crate::exit::{self, LastWord};
use crate::settings::{Coordinator, Settings};
use crate::{Error, Result};

/// How long a stopping server goes on sending replies that it owes.
const LINGER: Duration = Duration::from_secs(1);

/// Descriptors that the process needs apart from ours, and for callers in their handshake.
const SPARE_FILES: u64 = 768;
/// Replies go out after so many events, even if more are waiting.
const EVENTS_PER_FLUSH: usize = 4096;

/// Serves until it is dropped.
pub struct Server {
    address: String,
    secret: Secret,
    inbox: Arc<Inbox>,
    thread: Option<JoinHandle<()>>,
}

struct Inbox {
    orders: Sender<Order>,
    waker: Waker,
}

enum Order {
    StopListening,
    /// Send the replies that are owed, and then drop the sender.
    Stop(Option<Sender<()>>),
}

impl Inbox {
    fn post(&self, order: Order) {
        let _ = self.orders.send(order);
        self.waker.wake();
    }
}

/// Rank 0 may hear of a view, and exit, before that view has gone out to those that it detaches.
impl LastWord for Inbox {
    fn say(&self, done: Sender<()>) {
        self.post(Order::Stop(Some(done)));
    }
}

impl Server {
    /// A store that only this user on this host can reach. Unless the user set a secret, it has a
    /// fresh one.
    pub fn private() -> Result<Self> {
        let secret = Settings::secret_of_environment()?.map_or_else(Secret::random, Ok);
        let chosen = secret.and_then(|secret| Ok((Address::private()?, secret)));
        let (address, secret) = chosen.map_err(|error| Error::system("get random bytes", error))?;
        Self::start(&address, secret)
            .map_err(|error| Error::system(&format!("listen on {address}"), error))
    }

    /// A store at `coordinator`, if that is this host. A name is served on every address, whatever
    /// it resolves to here; an address or `localhost`, only there.
    ///
    /// The error's kind is `AddrNotAvailable` if it is another host, `AddrInUse` if the port is
    /// taken, and `NotFound` if the name does not resolve, which may yet change.
    pub fn host(coordinator: &Coordinator, secret: Secret) -> io::Result<Self> {
        let mut server = Self::start(&coordinator.binding()?, secret)?;
        server.address = coordinator.to_string();
        Ok(server)
    }

    /// For a host that others reach through address translation, so that `coordinator` is not its own.
    pub fn behind(port: u16, secret: Secret) -> io::Result<Self> {
        Self::start(&Address::everywhere(port), secret)
    }

    fn start(address: &Address, secret: Secret) -> io::Result<Self> {
        Self::named(address, 0, secret)
    }

    /// A store that answers only those who ask for `name`.
    pub(crate) fn named(address: &Address, name: u64, secret: Secret) -> io::Result<Self> {
        let mut switchboard = Switchboard::new(secret.clone())?.named(name);
        let address = switchboard.listen(address)?;
        let port = if let Address::Tcp(bound) = address { Some(bound.port()) } else { None };
        let (orders, given) = mpsc::channel();
        let inbox = Arc::new(Inbox { orders, waker: switchboard.waker() });
        let thread = crate::thread::spawn("ringfold-store", move || {
            if let Err(error) = serve(switchboard, &given, port) {
                tracing::error!("the store has stopped: {error}");
            }
        });
        let thread = thread.map_err(io::Error::other)?;
        exit::register(&inbox);
        Ok(Self { address: address.to_string(), secret, inbox, thread: Some(thread) })
    }

    /// Where a store that was at `coordinator`, on this host, is once it has left the network.
    pub fn retreat(coordinator: &Coordinator) -> Option<Coordinator> {
        let &Coordinator::Tcp(_, port) = coordinator else { return None };
        coordinator.binding().is_ok().then(|| Coordinator::Unix(retreat_name(port)))
    }

    /// From now on, takes new clients only at its [`retreat`](Self::retreat).
    pub(crate) fn stop_listening(&self) {
        self.inbox.post(Order::StopListening);
    }

    /// The value for `RINGFOLD_COORDINATOR`.
    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// The value for `RINGFOLD_SECRET`.
    pub fn secret(&self) -> String {
        self.secret.reveal().to_owned()
    }
}

fn retreat_name(port: u16) -> String {
    format!("ringfold-{}-port-{port}", rustix::process::geteuid().as_raw())
}

fn serve(
    mut switchboard: Switchboard,
    orders: &Receiver<Order>,
    mut port: Option<u16>,
) -> io::Result<()> {
    let (mut table, mut outbox, mut leases) = (Table::new(), Outbox::default(), Leases::default());
    let (mut clients, mut events) = (0, 0);
    let _done = loop {
        match orders.try_recv() {
            Ok(Order::Stop(done)) => break done,
            Ok(Order::StopListening) => {
                switchboard.stop_listening();
                let retreat = port.take().map(|port| Address::Unix(retreat_name(port)));
                if let Some(Err(error)) = retreat.map(|address| switchboard.listen(&address)) {
                    tracing::info!("`ringfold status` cannot reach this job: {error}");
                }
                // One wake may stand for several orders.
                continue;
            }
            Err(_) => {}
        }
        let now = Instant::now();
        let idle = leases.next_sweep().unwrap_or(now + Duration::from_secs(3600));
        let event = switchboard.next(if outbox.is_empty() { idle } else { now })?;
        events += 1;
        if event.is_none() || events >= EVENTS_PER_FLUSH {
            outbox.flush(&mut switchboard);
            events = 0;
        }
        let departed = match event {
            // Only with nothing left to read does silence mean anything.
            None => leases.expired(Instant::now()),
            Some((_, Event::Opened)) => {
                clients += 1;
                make_room(clients);
                continue;
            }
            Some((client, Event::Frame(frame))) => match frame.decode() {
                Some(request) => {
                    if let Request::Renew(lease) = request {
                        leases.renew(client, lease, Instant::now());
                    }
                    outbox.add(table.handle_request(client, request), &mut switchboard);
                    continue;
                }
                None => vec![client],
            },
            Some((client, Event::Closed(_))) => vec![client],
        };
        for client in departed {
            clients = u64::saturating_sub(clients, 1);
            switchboard.close(client);
            leases.end(client);
            outbox.add(table.handle_disconnect(client), &mut switchboard);
        }
    };
    outbox.flush(&mut switchboard);
    switchboard.drain(Instant::now() + LINGER);
    Ok(())
}

/// The usual soft limit of 1,024 descriptors is too low for a large job.
fn make_room(clients: u64) {
    let mut limit = getrlimit(Resource::Nofile);
    let needed = (clients + SPARE_FILES).min(limit.maximum.unwrap_or(u64::MAX));
    if limit.current.is_some_and(|current| current < needed) {
        limit.current = Some(needed);
        let _ = setrlimit(Resource::Nofile, limit);
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.inbox.post(Order::Stop(None));
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
