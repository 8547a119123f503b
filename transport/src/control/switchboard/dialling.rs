//! Making connections: to one address, or to whichever of a target's addresses it answers at.

use std::time::Instant;

use super::{ConnectionId, Switchboard};
use crate::control::connection::Connection;
use crate::control::handshake::Handshake;
use crate::control::race::Race;
use crate::control::{Address, Closed, Target};

impl Switchboard {
    /// Starts to connect to a switchboard with no name. Frames can be sent at once; failure comes
    /// as an event.
    pub fn dial(&mut self, address: &Address) -> ConnectionId {
        let id = self.new_id();
        self.connect(id, address, 0);
        id
    }

    /// The same, for a target. Its frames go only to the first address at which it proves itself,
    /// and the failure is [`Closed::Unreached`].
    pub fn reach(&mut self, target: Target) -> ConnectionId {
        let id = self.new_id();
        self.races.insert(id, Race::new(target, Instant::now()));
        id
    }

    fn connect(&mut self, id: ConnectionId, address: &Address, name: u64) {
        let open = || -> Result<_, Closed> {
            Connection::new(address.connect()?, address.is_unix(), Handshake::new(true, name)?)
        };
        self.admit(id, open());
    }

    /// Starts the attempts that are due, and reports the races that are lost.
    pub(super) fn run_races(&mut self, now: Instant) {
        for id in self.races.keys().copied().collect::<Vec<_>>() {
            loop {
                let attempt = self.new_id();
                let Some(race) = self.races.get_mut(&id) else { break };
                if race.is_lost(now) {
                    let failure = self.end_race(id).map(Race::into_failure);
                    self.closed.extend(failure.map(|failure| (id, failure)));
                    break;
                }
                let Some(address) = race.poll_attempt(attempt, now) else { break };
                let name = race.name;
                self.attempts.insert(attempt, id);
                self.connect(attempt, &address, name);
            }
        }
    }

    /// Returns the id that a connection goes by now that it is open: its race's, if it was in one.
    pub(super) fn win(&mut self, attempt: ConnectionId) -> ConnectionId {
        let Some(&id) = self.attempts.get(&attempt) else { return attempt };
        if let Some(winner) = self.connections.remove(attempt) {
            self.admit(id, Ok(winner));
        }
        for frame in self.end_race(id).into_iter().flat_map(|race| race.held) {
            self.post(id, frame);
        }
        id
    }

    pub(super) fn end_race(&mut self, id: ConnectionId) -> Option<Race> {
        let race = self.races.remove(&id)?;
        for attempt in race.attempts() {
            self.attempts.remove(&attempt);
            self.connections.remove(attempt);
        }
        Some(race)
    }
}
