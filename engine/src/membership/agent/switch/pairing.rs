//! Two members prove that they share memory: each maps the other's segments and finds its nonce.
//!
//! Founders do that as they join. A newcomer is *greeted* by those that came before it, in the
//! background, so that it has nothing left to do when it is admitted.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Instant;

use ringfold_transport::control::{Address, ConnectionId, Event, Frame, Target};
use ringfold_transport::fork::Fd;
use ringfold_transport::shm::{Invitation, Nonce, Peer};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::control::GREETING;
use super::duty::{DIALLING_MIN, dialling_time};
use super::{Intro, Purpose, Role, Switch};
use crate::membership::host::endpoint::{self, Endpoint};
use crate::membership::protocol::watch::Message;
use crate::membership::view::MemberId;

/// Free descriptors to keep while we pair: more than a switchboard's callers can take at once.
const SPARE_FILES: u64 = 320;

type Answer = Result<Nonce, String>;

/// How to reach a newcomer.
pub(crate) struct Greeting {
    pub(crate) member: MemberId,
    /// Where to pair with it, if that may work.
    pub(crate) local: Option<Address>,
    pub(crate) tcp: Option<Endpoint>,
}

/// Who wants to know how a pairing went.
pub(super) enum Inviter {
    Founder(Sender<Result<(), String>>),
    Greeter,
}

impl Switch {
    pub(super) fn greet(&mut self, greeting: Greeting) {
        self.greetings.push_back(greeting);
        if self.greetings.len() == 1 {
            self.start_greeting();
        }
    }

    pub(super) fn ungreet(&mut self, member: MemberId) {
        let unstarted = self.greetings.iter().skip(1).position(|it| it.member == member);
        unstarted.into_iter().for_each(|index| _ = self.greetings.remove(index + 1));
    }

    /// Gives up on a newcomer that stopped halfway, and says when to look again.
    pub(super) fn limit_greeting(&mut self) -> Option<Instant> {
        if !self.greetings.is_empty() && Instant::now() >= self.greeting_ends {
            let is_greeting =
                |(_, role): &(_, &Role)| matches!(role, Role::Pairing(.., Inviter::Greeter));
            let id = self.roles.iter().find(is_greeting).map(|(&id, _)| id);
            id.into_iter().for_each(|id| self.hang_up(id));
            self.report_pairing(Inviter::Greeter, Err("it did not answer".into()));
        }
        self.greetings.front().map(|_| self.greeting_ends)
    }

    fn start_greeting(&mut self) {
        let Some(Greeting { member, local, .. }) = self.greetings.front() else { return };
        self.greeting_ends = Instant::now() + DIALLING_MIN;
        // An evicted one that wakes files its card again, and is paired already.
        match local.clone().filter(|_| !self.locals.contains_key(member)) {
            Some(address) => self.invite(*member, address, self.greeting_ends, Inviter::Greeter),
            None => self.report_pairing(Inviter::Greeter, Err("it is elsewhere".into())),
        }
    }

    pub(super) fn report_pairing(&mut self, inviter: Inviter, outcome: Result<(), String>) {
        if let Inviter::Founder(reply) = inviter {
            return drop(reply.send(outcome));
        }
        let Some(Greeting { member, tcp, .. }) = self.greetings.pop_front() else { return };
        if let Some(&(id, _)) = self.locals.get(&member) {
            self.desk.paired_with(member);
            self.switchboard.send(id, &(GREETING, Message::Alive));
        } else if let (Err(reason), Some(endpoint)) = (outcome, tcp) {
            tracing::debug!("sharing no memory with a newcomer: {reason}");
            let id = self.switchboard.reach(Target {
                name: member.0,
                addresses: endpoint.candidates(&endpoint::interfaces()),
                deadline: Instant::now() + dialling_time(self.liveness),
                persistent: true,
            });
            self.switchboard.send(id, &Intro { from: self.me, purpose: Purpose::Hello });
            self.roles.insert(id, Role::Hailing);
        }
        self.start_greeting();
    }

    pub(super) fn invite(
        &mut self,
        member: MemberId,
        address: Address,
        deadline: Instant,
        inviter: Inviter,
    ) {
        match self.invitation() {
            Ok((invitation, segments, nonce)) => {
                // A newcomer opens its door only once it has seen that somebody needs it.
                let persistent =
                    matches!((&inviter, &address), (Inviter::Greeter, Address::File(_)));
                let (name, addresses) = (member.0, vec![address]);
                let id = self.switchboard.reach(Target { name, addresses, deadline, persistent });
                let intro = Intro { from: self.me, purpose: Purpose::Pair(nonce) };
                self.switchboard.send_files(id, &intro, segments);
                self.roles.insert(id, Role::Pairing(member, invitation, inviter));
            }
            Err(error) => self.report_pairing(inviter, Err(error.to_string())),
        }
    }

    pub(super) fn accept_pairing(
        &mut self,
        id: ConnectionId,
        member: MemberId,
        theirs: Nonce,
        frame: Frame,
    ) {
        let paired = self.invitation().and_then(|(invitation, segments, ours)| {
            Ok((invitation.pair(frame.files, theirs)?, segments, ours))
        });
        match paired {
            Ok((peer, segments, ours)) => {
                self.switchboard.send_files(id, &Answer::Ok(ours), segments);
                self.adopt(id, member, peer);
            }
            Err(error) => self.switchboard.send(id, &Answer::Err(format!("at its end, {error}"))),
        }
    }

    pub(super) fn conclude_pairing(
        &mut self,
        id: ConnectionId,
        member: MemberId,
        invitation: Invitation,
        event: Event,
    ) -> Result<(), String> {
        let paired = match event {
            Event::Frame(frame) => {
                (frame.decode::<Answer>().unwrap_or_else(|| Err("its answer is garbled".into())))
                    .and_then(|nonce| {
                        invitation.pair(frame.files, nonce).map_err(|error| error.to_string())
                    })
            }
            Event::Closed(reason) => Err(reason.to_string()),
            Event::Opened => unreachable!("a connection opens before its role matters"),
        };
        paired.map(|peer| self.adopt(id, member, peer)).inspect_err(|_| self.switchboard.close(id))
    }

    fn invitation(&self) -> io::Result<(Invitation, Vec<Fd>, Nonce)> {
        let pool =
            self.pool.as_ref().ok_or_else(|| io::Error::other("shared memory is not allowed"))?;
        let (invitation, segments) = Invitation::new(pool)?;
        segments.last().inspect(|newest| make_room(newest));
        Ok((invitation, segments, pool.nonce()))
    }

    fn adopt(&mut self, id: ConnectionId, member: MemberId, peer: Peer) {
        let peer = Arc::new(peer.tethered(self.switchboard.tether(id)));
        self.locals.insert(member, (id, peer));
        self.roles.insert(id, Role::Local(member));
    }
}

/// Raises the soft limit as we near it: the usual 1,024 descriptors last for some 330 peers, and
/// leave the program none. The kernel gives out the lowest free number, so that counts those in use.
fn make_room(newest: &Fd) {
    let (used, limit) = (newest.as_fd().as_raw_fd() as u64, getrlimit(Resource::Nofile));
    if limit.current.is_some_and(|soft| soft < used + SPARE_FILES) {
        let wanted = (used + 2 * SPARE_FILES).min(limit.maximum.unwrap_or(u64::MAX));
        let _ = setrlimit(Resource::Nofile, Rlimit { current: Some(wanted), ..limit });
    }
}
