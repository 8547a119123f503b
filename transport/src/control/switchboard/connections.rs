//! A switchboard's connections, kept so that a wake-up need not look at the idle ones.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::time::Instant;

use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, EventData, EventFlags};

use super::ConnectionId;
use crate::control::Closed;
use crate::control::connection::Connection;
use crate::fork::Fd;

/// A connection comes, changes and goes only through these methods, which keep the rest in step.
pub(super) struct Connections {
    all: BTreeMap<ConnectionId, Connection>,
    /// Watches each of them, level-triggered. It is readable while any is ready.
    pub(super) epoll: Fd,
    /// Those with output pending, which are watched for room too.
    writing: BTreeSet<ConnectionId>,
    /// Those in their handshake, by when it began.
    shaking: BTreeSet<(Instant, ConnectionId)>,
}

impl Connections {
    pub(super) fn new() -> io::Result<Self> {
        let epoll = Fd::open(|| epoll::create(CreateFlags::CLOEXEC))?;
        let (all, writing, shaking) = Default::default();
        Ok(Self { all, epoll, writing, shaking })
    }

    pub(super) fn get(&self, id: ConnectionId) -> Option<&Connection> {
        self.all.get(&id)
    }

    pub(super) fn insert(
        &mut self,
        id: ConnectionId,
        connection: Connection,
    ) -> Result<(), Closed> {
        epoll::add(
            &self.epoll,
            &connection.socket,
            EventData::new_u64(id.0),
            interest(&connection),
        )?;
        self.writing.extend((!connection.is_flushed()).then_some(id));
        self.shaking.extend(began(&connection).map(|began| (began, id)));
        self.all.insert(id, connection);
        Ok(())
    }

    pub(super) fn remove(&mut self, id: ConnectionId) -> Option<Connection> {
        let connection = self.all.remove(&id)?;
        // Closing would not be enough: a tether, a wire or a child may keep the socket open.
        // This fails only for one that is not watched.
        let _ = epoll::delete(&self.epoll, &connection.socket);
        self.writing.remove(&id);
        began(&connection).map(|began| self.shaking.remove(&(began, id)));
        Some(connection)
    }

    /// Reads or writes on a connection, unless it is gone. After an error it must be removed.
    pub(super) fn operate<T: Default>(
        &mut self,
        id: ConnectionId,
        action: impl FnOnce(&mut Connection) -> Result<T, Closed>,
    ) -> Result<T, Closed> {
        let Some(connection) = self.all.get_mut(&id) else { return Ok(T::default()) };
        let shaking_since = began(connection);
        let outcome = action(connection);
        if let (Some(began), None) = (shaking_since, began(connection)) {
            self.shaking.remove(&(began, id));
        }
        let has_changed = match connection.is_flushed() {
            true => self.writing.remove(&id),
            false => self.writing.insert(id),
        };
        if has_changed && outcome.is_ok() {
            let data = EventData::new_u64(id.0);
            epoll::modify(&self.epoll, &connection.socket, data, interest(connection))?;
        }
        outcome
    }

    pub(super) fn are_flushed(&self) -> bool {
        self.writing.is_empty()
    }

    /// Those in their handshake, and when it began, oldest first.
    pub(super) fn handshakes(&self) -> impl Iterator<Item = (Instant, ConnectionId)> {
        self.shaking.iter().copied()
    }

    /// Every one that is ready, in order of id. Does not wait.
    pub(super) fn ready(&self) -> io::Result<Vec<(ConnectionId, EventFlags)>> {
        // There is room for all, since a connection that is left out would seem silent.
        let mut events = Vec::with_capacity(self.all.len().max(1));
        epoll::wait(&self.epoll, spare_capacity(&mut events), Some(&Timespec::default()))?;
        let ready = events.into_iter().map(|event| (ConnectionId(event.data.u64()), event.flags));
        let mut ready = Vec::from_iter(ready);
        ready.sort_unstable_by_key(|&(id, _)| id);
        Ok(ready)
    }
}

fn interest(connection: &Connection) -> EventFlags {
    if connection.is_flushed() { EventFlags::IN } else { EventFlags::IN | EventFlags::OUT }
}

fn began(connection: &Connection) -> Option<Instant> {
    connection.handshake.as_ref().map(|&(_, began)| began)
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;
    use std::sync::Arc;

    use super::*;
    use crate::control::Frame;
    use crate::control::handshake::Handshake;

    /// Adds one, and returns its other end.
    fn connect(connections: &mut Connections, id: u64) -> UnixStream {
        let (ours, theirs) = UnixStream::pair().unwrap();
        ours.set_nonblocking(true).unwrap();
        let socket = Fd::open(|| io::Result::Ok(ours.into())).unwrap();
        let connection = Connection::new(socket, true, Handshake::new(true, 0).unwrap()).unwrap();
        connections.insert(ConnectionId(id), connection).unwrap();
        theirs
    }

    fn ready(connections: &Connections) -> Vec<(u64, EventFlags)> {
        connections.ready().unwrap().into_iter().map(|(id, flags)| (id.0, flags)).collect()
    }

    #[test]
    fn all_that_have_input_are_ready_at_once_but_not_one_that_was_removed_and_stays_open() {
        let mut connections = Connections::new().unwrap();
        let mut ends = Vec::from_iter((0..100).map(|id| connect(&mut connections, id)));
        ends[1..].iter_mut().rev().for_each(|end| end.write_all(b"x").unwrap());
        let _tether = Arc::clone(&connections.remove(ConnectionId(1)).unwrap().socket);
        assert_eq!(ready(&connections), Vec::from_iter((2..100).map(|id| (id, EventFlags::IN))));
        assert_eq!(connections.handshakes().count(), 99);
    }

    #[test]
    fn room_is_reported_only_while_output_is_pending() {
        let (mut connections, id) = (Connections::new().unwrap(), ConnectionId(7));
        let mut end = connect(&mut connections, id.0);
        end.set_nonblocking(true).unwrap();
        let flood = |connection: &mut Connection| {
            connection.handshake = None;
            connection.send(Frame::new(&vec![0; 16 << 20], Vec::new()))
        };
        connections.operate(id, flood).unwrap();
        assert!(!connections.are_flushed() && connections.handshakes().next().is_none());
        while !connections.are_flushed() {
            io::copy(&mut end, &mut io::sink()).unwrap_err();
            assert_eq!(ready(&connections), [(id.0, EventFlags::OUT)]);
            connections.operate(id, Connection::write).unwrap();
        }
        io::copy(&mut end, &mut io::sink()).unwrap_err();
        assert_eq!(ready(&connections), []);
    }
}
