//! A session with the embedded store.

use std::collections::VecDeque;
use std::net::{IpAddr, SocketAddr};
use std::time::{Duration, Instant};

use ringfold_transport::Waker;
use ringfold_transport::control::{
    self, Address, Closed, ConnectionId, Refusal, Secret, Switchboard, Target,
};

use super::{BEATS_PER_LEASE, Reply, Request};
use crate::store::{Event, Outage, Revision, Store, Write};

pub(crate) struct Client {
    switchboard: Switchboard,
    connection: ConnectionId,
    lease: Duration,
    /// When to renew the lease next, once we attend to it.
    next_beat: Option<Instant>,
    /// Counting these, and not time, leaves out the time in which we did not run.
    unanswered_beats: u32,
    answer: Option<Reply>,
    events: VecDeque<Event>,
    woken: bool,
}

impl Client {
    /// Keeps the first address at which the store of this name lets us in.
    pub(crate) fn connect(
        addresses: Vec<Address>,
        name: u64,
        secret: &Secret,
        lease: Duration,
        deadline: Instant,
    ) -> Result<Self, Outage> {
        let mut switchboard = Switchboard::new(secret.clone())?;
        let connection = switchboard.reach(Target { name, addresses, deadline, persistent: false });
        // The race reports its own failure at the deadline, with the reason for each address.
        loop {
            match switchboard.next(Instant::now() + Duration::from_secs(1))? {
                None => {}
                Some((_, control::Event::Closed(reason))) => return Err(reason.into()),
                Some(_) => break,
            }
        }
        let (next_beat, unanswered_beats, answer, events, woken) = Default::default();
        Ok(Self {
            switchboard,
            connection,
            lease,
            next_beat,
            unanswered_beats,
            answer,
            events,
            woken,
        })
    }

    /// Where the store answered, if that was over TCP.
    pub(crate) fn peer_address(&self) -> Option<SocketAddr> {
        self.switchboard.peer_address(self.connection)
    }

    fn request(&mut self, request: &Request, deadline: Instant) -> Result<Reply, Outage> {
        self.switchboard.send(self.connection, request);
        loop {
            self.receive(deadline)?;
            match self.answer.take() {
                Some(answer) => return Ok(answer),
                None if Instant::now() >= deadline => return Err(Outage::Deadline),
                None => {}
            }
        }
    }

    /// Takes in one frame, unless the deadline, a beat or a wake comes first.
    fn receive(&mut self, deadline: Instant) -> Result<(), Outage> {
        let until = self.beat()?.map_or(deadline, |beat| beat.min(deadline));
        match self.switchboard.next(until)? {
            Some((_, control::Event::Frame(frame))) => {
                self.unanswered_beats = 0;
                let mut rest = frame.body();
                while !rest.is_empty() {
                    let reply;
                    (reply, rest) = postcard::take_from_bytes(rest).map_err(|_| garbled())?;
                    match reply {
                        Reply::Event(event) => self.events.push_back(event),
                        Reply::Renewed => {}
                        answer => self.answer = Some(answer),
                    }
                }
            }
            Some((_, control::Event::Closed(reason))) => return Err(reason.into()),
            Some((_, control::Event::Opened)) => {}
            None => self.woken = true,
        }
        Ok(())
    }

    /// Renews the lease if that is due, and says when it next is.
    fn beat(&mut self) -> Result<Option<Instant>, Outage> {
        let now = Instant::now();
        if self.next_beat.is_some_and(|due| now >= due) {
            if self.unanswered_beats > BEATS_PER_LEASE {
                return Err(Outage::Deadline);
            }
            self.switchboard.send(self.connection, &Request::Renew(self.lease));
            self.unanswered_beats += 1;
            self.next_beat = Some(now + self.lease / BEATS_PER_LEASE);
        }
        Ok(self.next_beat)
    }
}

impl Store for Client {
    fn get(&mut self, key: &str, deadline: Instant) -> Result<(Revision, Vec<u8>), Outage> {
        match self.request(&Request::Get(key.into()), deadline)? {
            Reply::Value(revision, value) => Ok((revision, value)),
            _ => Err(garbled()),
        }
    }

    fn write(&mut self, write: Write, deadline: Instant) -> Result<Option<Revision>, Outage> {
        match self.request(&Request::Write(write), deadline)? {
            Reply::Written(revision) => Ok(revision),
            _ => Err(garbled()),
        }
    }

    fn watch(&mut self, prefix: &str) {
        self.switchboard.send(self.connection, &Request::Watch(prefix.into()));
    }

    fn next_event(&mut self, deadline: Instant) -> Result<Option<Event>, Outage> {
        while self.events.is_empty() && !std::mem::take(&mut self.woken) {
            self.receive(deadline)?;
        }
        Ok(self.events.pop_front())
    }

    /// The store ends with its job, or else sees the job's connections close.
    fn settle(&mut self, _: Instant) -> Result<(), Outage> {
        Ok(())
    }

    fn attend(&mut self) {
        self.next_beat = Some(Instant::now());
    }

    fn waker(&self) -> Waker {
        self.switchboard.waker()
    }

    fn local_ip(&self) -> Option<IpAddr> {
        self.switchboard.local_address(self.connection).map(|address| address.ip().to_canonical())
    }
}

fn garbled() -> Outage {
    Closed::Refused(Refusal::Stranger).into()
}
