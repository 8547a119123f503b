//! Two members look for a route that works, over a socket that has proved the job's secret.
//!
//! Both run the same steps, and after each they swap how it went. So they know the same things,
//! and reach the same outcome. This blocks, and belongs on a thread of its own.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags};
use rustix::io::Errno;
use rustix::net::{self, SendFlags};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::link::Link;
use super::route::{self, Terminal};
use super::survey::Fabric;
use super::verbs::{Destination, Device, Remote};
use super::{Host, RdmaLink};
use crate::Tag;
use crate::fork::Fd;

/// A route over which a write has not passed by then does not work.
const PROOF_TIMEOUT: Duration = Duration::from_secs(2);
/// Two packets of the largest MTU, so that a switch that drops those is found out.
const PROOF_BYTES: usize = 8192;
/// The peer has this long for each step, or the host's patience if that is more.
const STEP_TIMEOUT: Duration = Duration::from_secs(30);
const STOP_POLL: Duration = Duration::from_millis(20);

/// One side of a negotiation.
pub struct Party<'a> {
    /// Our ports.
    pub host: &'a Host,
    /// How many lower ranks of our machine have the same [`Host::nearest`].
    pub turn: usize,
    /// Our rank, and the peer's.
    pub ranks: [usize; 2],
    /// Ends the negotiation, from another thread.
    pub stop: &'a AtomicBool,
}

/// What both ends conclude. They give the same text.
pub enum Outcome {
    /// A write has passed each way, by the route described.
    Linked(RdmaLink, String),
    /// No route works, for the reasons given. The socket is free for other uses.
    Unlinked(Fd, String),
}

/// What the peer must know of a queue pair.
#[derive(Serialize, Deserialize)]
struct Coordinates {
    number: u32,
    sequence: u32,
    lid: u16,
    mtu_bytes: usize,
    needs_global_route: bool,
    ring: Remote,
}

enum Setback {
    /// Both ends know of it.
    Agreed(String),
    Socket(io::Error),
}

struct Talks<'a> {
    party: Party<'a>,
    socket: Arc<Fd>,
}

/// Fails only if the socket does.
pub fn negotiate(party: Party<'_>, socket: Fd) -> io::Result<Outcome> {
    let talks = Talks { party, socket: Arc::new(socket) };
    match talks.find_route() {
        Ok((link, route)) => Ok(Outcome::Linked(RdmaLink::new(link), route)),
        Err(Setback::Socket(error)) => Err(error),
        Err(Setback::Agreed(reason)) => {
            let socket = Arc::into_inner(talks.socket).expect("every attempt has been dropped");
            Ok(Outcome::Unlinked(socket, reason))
        }
    }
}

impl Talks<'_> {
    /// Turns (ours, theirs) into (the lower rank's, the higher rank's), and back.
    fn ordered<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.party.ranks[0] < self.party.ranks[1] { [first, second] } else { [second, first] }
    }

    fn find_route(&self) -> Result<(Link, String), Setback> {
        let [lower, higher] = match self.swap(self.party.host.terminals(self.party.turn)) {
            Err(Setback::Agreed(why)) => return Err(Setback::Agreed(format!("any port: {why}"))),
            terminals => self.ordered(terminals?),
        };
        if lower.is_empty() || higher.is_empty() {
            return Err(Setback::Socket(io::Error::other("it has offered no port")));
        }
        let mut failures = Vec::new();
        for route @ [one, other] in route::routes(&lower, &higher) {
            match self.attempt(self.ordered(route)) {
                Ok((link, mtu)) => return Ok((link, format!("{one} to {other}, MTU {mtu}"))),
                Err(Setback::Agreed(why)) => {
                    tracing::debug!("no RDMA from {one} to {other}: {why}");
                    // The same words for every route would only bury the cause.
                    if !failures.iter().any(|known: &String| known.ends_with(&why)) {
                        failures.push(format!("{one} to {other}: {why}"));
                    }
                }
                Err(fatal) => return Err(fatal),
            }
        }
        if failures.is_empty() {
            let (one, other) = (&lower[0], &higher[0]);
            failures.push(format!("{one} to {other}: their fabrics or address families differ"));
        }
        Err(Setback::Agreed(failures.join("; ")))
    }

    /// Also returns the MTU.
    fn attempt(&self, [near, far]: [&Terminal; 2]) -> Result<(Link, usize), Setback> {
        let (link, coordinates) = match self.create(near) {
            Ok((link, coordinates)) => (Some(link), Ok(coordinates)),
            Err(error) => (None, Err(error.to_string())),
        };
        let [ours, theirs] = self.swap(coordinates)?;
        let mut link = link.expect("both ends have succeeded");
        let Host { config, patience, .. } = self.party.host;
        let is_global = near.fabric == Fabric::Roce
            || !near.shares_subnet(far)
            || ours.needs_global_route
            || theirs.needs_global_route;
        let destination = Destination {
            number: theirs.number,
            sequences: [ours.sequence, theirs.sequence],
            lid: theirs.lid,
            global: is_global.then_some((near.gid.index, far.gid.value.octets())),
            mtu_bytes: ours.mtu_bytes.min(theirs.mtu_bytes).clamp(256, 4096),
            traffic_class: config.traffic_class,
            service_level: config.service_level,
            patience: *patience,
        };
        link.outbound.peer_ring = theirs.ring;
        let connected = link.queue.as_mut().expect("it is new").connect(&destination);
        // Nobody writes before both can receive, since the first retry may be seconds away.
        self.swap(connected.map_err(|error| error.to_string()))?;
        self.swap(self.prove(&mut link, destination.sequences))?;
        link.outbound.counters = Default::default();
        Ok((link, destination.mtu_bytes))
    }

    fn create(&self, near: &Terminal) -> io::Result<(Link, Coordinates)> {
        let Host { rails, config, .. } = self.party.host;
        let port = &rails[near.rail];
        let device = Device::get(&port.device)?;
        let status = device.port(port.number)?;
        let link = Link::new(device, port.number, Arc::clone(&self.socket))?;
        let coordinates = Coordinates {
            number: link.queue.as_ref().expect("it is new").number(),
            sequence: u32::from_ne_bytes(crate::random()?) >> 8,
            lid: status.lid,
            mtu_bytes: status.mtu_bytes.min(config.mtu_bytes.unwrap_or(usize::MAX)),
            needs_global_route: status.needs_global_route,
            ring: link.inbound.remote(),
        };
        Ok((link, coordinates))
    }

    /// Sends a message that only this attempt could, and waits for that and the peer's to arrive.
    fn prove(&self, link: &mut Link, [ours, theirs]: [u32; 2]) -> Result<(), String> {
        let tag = |sequence| Tag { epoch: 0, sequence, call: [0; 4] };
        let (mut probe_due, mut has_arrived) = (Instant::now(), false);
        let deadline = probe_due + PROOF_TIMEOUT;
        link.send_copy(&tag(ours), &[0; PROOF_BYTES]).map_err(|error| error.to_string())?;
        loop {
            let is_late = Instant::now() >= deadline || self.party.stop.load(Relaxed);
            link.probe(&mut probe_due);
            link.poll();
            link.check().map_err(|error| error.to_string())?;
            if !has_arrived {
                let next = link.next(&tag(theirs), PROOF_BYTES);
                has_arrived = next.map_err(|error| error.to_string())?.is_some();
            }
            if has_arrived && link.outbound.is_delivered() {
                link.release();
                return Ok(());
            } else if is_late {
                return Err(format!("no write passed each way within {PROOF_TIMEOUT:?}"));
            } else if link.arm() {
                // Not the tether, on which the peer's verdict may be waiting.
                let bell = &mut [PollFd::new(&link.bells.completions, PollFlags::IN)];
                crate::waker::poll(bell, STOP_POLL).map_err(|error| error.to_string())?;
            }
        }
    }

    /// Returns our result and the peer's, if both are good.
    fn swap<T: Serialize + DeserializeOwned>(
        &self,
        ours: Result<T, String>,
    ) -> Result<[T; 2], Setback> {
        let theirs = self.exchange(&ours).map_err(Setback::Socket)?;
        let [lower, higher] = self.ordered([ours, theirs]);
        let ranks = self.ordered(self.party.ranks);
        let blame =
            |side: usize| move |why| Setback::Agreed(format!("on rank {}, {why}", ranks[side]));
        Ok(self.ordered([lower.map_err(blame(0))?, higher.map_err(blame(1))?]))
    }

    /// A message has a length of 16 bits, and so fits in the socket's buffer: both ends can write first.
    fn exchange<T: Serialize + DeserializeOwned>(&self, ours: &T) -> io::Result<T> {
        let deadline = Instant::now() + STEP_TIMEOUT.max(self.party.host.patience);
        let body = postcard::to_stdvec(ours).map_err(io::Error::other)?;
        let length = u16::try_from(body.len()).map_err(io::Error::other)?;
        let message = [&length.to_le_bytes()[..], &body].concat();
        let send = |done| net::send(&*self.socket, &message[done..], SendFlags::NOSIGNAL);
        self.transfer(message.len(), PollFlags::OUT, deadline, send)?;

        let read = |buffer: &mut [u8]| {
            let bytes = buffer.len();
            let read = |done| rustix::io::read(&*self.socket, &mut buffer[done..]);
            self.transfer(bytes, PollFlags::IN, deadline, read)
        };
        let mut length = [0; 2];
        read(&mut length)?;
        let mut body = vec![0; u16::from_le_bytes(length).into()];
        read(&mut body)?;
        postcard::from_bytes(&body).map_err(|_| io::Error::other("its answer is garbled"))
    }

    /// Repeats `step`, which is told how many bytes have moved, until all have.
    fn transfer(
        &self,
        bytes: usize,
        ready: PollFlags,
        deadline: Instant,
        mut step: impl FnMut(usize) -> Result<usize, Errno>,
    ) -> io::Result<()> {
        let mut done = 0;
        while done < bytes {
            match step(done) {
                Ok(0) => return Err(io::Error::other("it closed the connection")),
                Ok(moved) => done += moved,
                Err(Errno::AGAIN | Errno::INTR) => {
                    if Instant::now() >= deadline || self.party.stop.load(Relaxed) {
                        return Err(io::Error::other("it did not answer"));
                    }
                    crate::waker::poll(&mut [PollFd::new(&*self.socket, ready)], STOP_POLL)?;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    }
}
