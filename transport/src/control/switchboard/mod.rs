//! Many control connections, served by whichever one thread calls [`Switchboard::next`].

mod connections;
mod dialling;

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::event::epoll::EventFlags;
use rustix::event::{PollFd, PollFlags};
use serde::Serialize;

use self::connections::Connections;
use super::connection::{Connection, Input, is_transient};
use super::handshake::Handshake;
use super::listener::Listener;
use super::race::Race;
use super::{Address, Closed, Frame, Secret, address};
use crate::Waker;
use crate::fork::Fd;

/// A connection that has not proved the secret by then is dropped.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);
/// Beyond so many unproven callers, a new one displaces the oldest that has had its moment.
const UNPROVEN_MAX: usize = 256;
/// A member greets as it connects, but may take a while over its proof when thousands start at once.
const SILENT_GRACE: Duration = Duration::from_millis(50);
const GREETED_GRACE: Duration = Duration::from_secs(2);
/// A crowd is taken many at a time, but not so many that the connections wait long.
const ACCEPTS_MAX: usize = 64;
/// How long callers wait in the kernel's queue when we cannot take them.
const ACCEPT_PAUSE: Duration = Duration::from_millis(20);

/// Names a connection. Never used twice.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ConnectionId(pub(super) u64);

/// What happened on a connection.
#[derive(Debug)]
pub enum Event {
    /// Both ends have proved the secret.
    Opened,
    /// A frame has arrived.
    Frame(Frame),
    /// The connection is gone. Callers that never proved the secret are not reported.
    Closed(Closed),
}

/// Listens, dials and frames. Only `next` and `drain` wait.
pub struct Switchboard {
    secret: Secret,
    name: u64,
    listeners: Vec<Listener>,
    accept_after: Instant,
    connections: Connections,
    /// Accepted connections that are still in their handshake, oldest first.
    unproven: VecDeque<ConnectionId>,
    /// Targets that have yet to answer.
    races: BTreeMap<ConnectionId, Race>,
    /// The race that each of these connections runs in.
    attempts: BTreeMap<ConnectionId, ConnectionId>,
    readable: VecDeque<ConnectionId>,
    closed: VecDeque<(ConnectionId, Closed)>,
    last_id: u64,
    waker: Waker,
}

impl Switchboard {
    /// One with no connections yet.
    pub fn new(secret: Secret) -> io::Result<Self> {
        Ok(Self {
            secret,
            name: 0,
            listeners: Vec::new(),
            accept_after: Instant::now(),
            connections: Connections::new()?,
            unproven: VecDeque::new(),
            races: BTreeMap::new(),
            attempts: BTreeMap::new(),
            readable: VecDeque::new(),
            closed: VecDeque::new(),
            last_id: 0,
            waker: Waker::new(true, None)?,
        })
    }

    /// Answers only those who ask for `name`. Without this, it is 0.
    pub fn named(self, name: u64) -> Self {
        Self { name, ..self }
    }

    /// Makes `next` return, from another thread.
    pub fn waker(&self) -> Waker {
        self.waker.clone()
    }

    /// Accepts connections from now on. Returns the address with its port filled in.
    pub fn listen(&mut self, address: &Address) -> io::Result<Address> {
        let listener = Listener::new(address)?;
        let bound = listener.address.clone();
        self.listeners.push(listener);
        Ok(bound)
    }

    /// Closes the listeners.
    pub fn stop_listening(&mut self) {
        self.listeners.clear();
    }

    /// Queues a message. Does nothing if the connection is gone.
    pub fn send(&mut self, id: ConnectionId, message: &impl Serialize) {
        self.send_files(id, message, Vec::new());
    }

    /// Queues a message with descriptors, on a Unix connection.
    pub fn send_files(&mut self, id: ConnectionId, message: &impl Serialize, files: Vec<Fd>) {
        let body = postcard::to_stdvec(message).expect("our messages can be serialised");
        self.post(id, Frame::new(&body, files));
    }

    /// Queues a frame of messages that are already encoded.
    pub fn send_encoded(&mut self, id: ConnectionId, body: &[u8]) {
        self.post(id, Frame::new(body, Vec::new()));
    }

    fn post(&mut self, id: ConnectionId, frame: Frame) {
        if let Some(race) = self.races.get_mut(&id) {
            race.held.push(frame);
        } else if let Err(reason) = self.connections.operate(id, |open| open.send(frame)) {
            self.fail(id, reason);
        }
    }

    /// Our own end of a TCP connection.
    pub fn local_address(&self, id: ConnectionId) -> Option<SocketAddr> {
        address::local_address(&self.connections.get(id)?.socket)
    }

    /// The other end of a TCP connection.
    pub fn peer_address(&self, id: ConnectionId) -> Option<SocketAddr> {
        address::peer_address(&self.connections.get(id)?.socket)
    }

    /// While this is held, the other end does not see the connection close, whatever happens here.
    pub fn tether(&self, id: ConnectionId) -> Option<Arc<Fd>> {
        self.connections.get(id).map(|connection| Arc::clone(&connection.socket))
    }

    /// Closes a connection, with no event.
    pub fn close(&mut self, id: ConnectionId) {
        self.connections.remove(id);
        self.end_race(id);
    }

    /// Gives up the socket, with nothing read past the last event. `None` if output was pending.
    pub fn detach(&mut self, id: ConnectionId) -> Option<Fd> {
        self.connections
            .remove(id)
            .filter(Connection::is_flushed)
            .and_then(|connection| Arc::into_inner(connection.socket))
    }

    /// The next event. `None` at the deadline or on a wake, but only once all that has arrived
    /// has been reported.
    pub fn next(&mut self, deadline: Instant) -> io::Result<Option<(ConnectionId, Event)>> {
        let mut over = false;
        loop {
            if let Some(event) = self.take_event() {
                return Ok(Some(event));
            } else if over {
                return Ok(None);
            }
            let woken = self.wait(deadline)?;
            if woken && (!self.readable.is_empty() || !self.closed.is_empty()) {
                // The events come first, so the wake must still be there after them.
                continue;
            } else if woken {
                self.waker.clear();
            }
            over = woken || Instant::now() >= deadline;
        }
    }

    /// Sends what is queued, until the deadline at most. What arrives meanwhile is discarded.
    pub fn drain(&mut self, deadline: Instant) {
        self.stop_listening();
        self.races.clear();
        self.attempts.clear();
        for (_, id) in Vec::from_iter(self.connections.handshakes()) {
            self.connections.remove(id);
        }
        while !self.connections.are_flushed() && Instant::now() < deadline {
            if self.next(deadline.min(Instant::now() + Duration::from_millis(1))).is_err() {
                return;
            }
        }
        // Closing a socket with unread input resets it, and what it had yet to send is lost.
        while Instant::now() < deadline && matches!(self.next(Instant::now()), Ok(Some(_))) {}
    }

    fn new_id(&mut self) -> ConnectionId {
        self.last_id += 1;
        ConnectionId(self.last_id)
    }

    fn take_event(&mut self) -> Option<(ConnectionId, Event)> {
        loop {
            if let Some((id, reason)) = self.closed.pop_front() {
                return Some((id, Event::Closed(reason)));
            }
            let mut id = self.readable.pop_front()?;
            let event = match self.connections.operate(id, |open| open.read(&self.secret)) {
                Ok(Some(Input::Frame(frame))) => Event::Frame(frame),
                Ok(Some(Input::Opened)) => {
                    self.unproven.retain(|&other| other != id);
                    id = self.win(id);
                    Event::Opened
                }
                Ok(None) => continue,
                Err(reason) => {
                    self.fail(id, reason);
                    continue;
                }
            };
            self.readable.push_back(id);
            return Some((id, event));
        }
    }

    fn admit(&mut self, id: ConnectionId, connection: Result<Connection, Closed>) {
        if let Err(reason) = connection.and_then(|open| self.connections.insert(id, open)) {
            self.fail(id, reason);
        }
    }

    fn fail(&mut self, id: ConnectionId, reason: Closed) {
        let connection = self.connections.remove(id);
        if let Some(race) = self.attempts.remove(&id).and_then(|race| self.races.get_mut(&race)) {
            return race.handle_failure(id, reason, Instant::now());
        }
        match self.unproven.iter().position(|&other| other == id) {
            Some(index) => {
                self.unproven.remove(index);
                let caller = connection.and_then(|open| address::peer_address(&open.socket));
                let from = caller.map(|caller| format!(" from {}", caller.ip().to_canonical()));
                tracing::info!("dropped a caller{}: {reason}", from.unwrap_or_default());
            }
            None => self.closed.push_back((id, reason)),
        }
    }

    /// Polls once, and does all that needs no reading. Returns whether we were woken.
    fn wait(&mut self, deadline: Instant) -> io::Result<bool> {
        let now = Instant::now();
        self.run_races(now);
        let deadline = if self.closed.is_empty() { deadline } else { now };
        let deadline = self.races.values().map(Race::next_wake).fold(deadline, Instant::min);
        let accepting = now >= self.accept_after;
        let oldest = self.connections.handshakes().next();
        let until = oldest.map_or(deadline, |(began, _)| deadline.min(began + HANDSHAKE_TIMEOUT));
        let until = if accepting { until } else { until.min(self.accept_after) };

        let event = self.waker.event().expect("a switchboard can be polled");
        let listeners = if accepting { &self.listeners[..] } else { &[] };
        let mut fds = vec![
            PollFd::from_borrowed_fd(event, PollFlags::IN),
            PollFd::new(&self.connections.epoll, PollFlags::IN),
        ];
        fds.extend(listeners.iter().map(|listener| PollFd::new(&listener.socket, PollFlags::IN)));
        crate::waker::poll(&mut fds, until.saturating_duration_since(now))?;
        let ready: Vec<_> = fds.iter().map(|fd| !fd.revents().is_empty()).collect();
        let (woken, has_traffic, callers) = (ready[0], ready[1], &ready[2..]);
        let traffic = if has_traffic { self.connections.ready()? } else { Vec::new() };

        let mut failed = Vec::new();
        for (id, ready) in traffic {
            if ready.contains(EventFlags::OUT) {
                let written = self.connections.operate(id, Connection::write);
                failed.extend(written.err().map(|reason| (id, reason)));
            }
            if !ready.difference(EventFlags::OUT).is_empty() {
                self.readable.push_back(id);
            }
        }
        let late = self
            .connections
            .handshakes()
            .take_while(|(began, _)| began.elapsed() >= HANDSHAKE_TIMEOUT);
        let silent = late.filter(|(_, id)| !self.readable.contains(id));
        failed.extend(silent.map(|(_, id)| (id, Closed::TimedOut)));
        failed.into_iter().for_each(|(id, reason)| self.fail(id, reason));
        for (listener, _) in callers.iter().enumerate().filter(|&(_, &ready)| ready) {
            let _ = (0..ACCEPTS_MAX).all(|_| self.accept(listener));
        }
        Ok(woken)
    }

    fn lingering_caller(&self) -> Option<ConnectionId> {
        let has_had_its_moment = |(handshake, began): &(Handshake, Instant)| {
            began.elapsed() >= if handshake.is_greeted() { GREETED_GRACE } else { SILENT_GRACE }
        };
        self.unproven.iter().copied().find(|id| {
            let handshake = self.connections.get(*id).and_then(|open| open.handshake.as_ref());
            handshake.is_some_and(has_had_its_moment) && !self.readable.contains(id)
        })
    }

    /// Takes one caller from a listener, and says whether there may be more to take.
    fn accept(&mut self, listener: usize) -> bool {
        let is_full = self.unproven.len() >= UNPROVEN_MAX;
        let displaced = is_full.then(|| self.lingering_caller()).flatten();
        if is_full && displaced.is_none() {
            self.accept_after = Instant::now() + ACCEPT_PAUSE;
            return false;
        }
        let Listener { socket, address, .. } = &self.listeners[listener];
        let greet =
            |socket| Connection::new(socket, address.is_unix(), Handshake::new(false, self.name)?);
        match address::accept(socket).map(greet) {
            Ok(Ok(connection)) => {
                displaced.into_iter().for_each(|id| self.fail(id, Closed::TimedOut));
                let id = self.new_id();
                self.unproven.push_back(id);
                self.admit(id, Ok(connection));
            }
            Ok(Err(reason)) => tracing::info!("dropped a caller: {reason}"),
            Err(error) if is_transient(&error) => return false,
            Err(error) => {
                tracing::warn!("cannot accept a connection on {address}: {error}");
                self.accept_after = Instant::now() + ACCEPT_PAUSE;
                return false;
            }
        }
        true
    }
}
