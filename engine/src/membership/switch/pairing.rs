//! Two members prove that they share memory: each maps the other's segments and finds its nonce.

use std::io;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Instant;

use ringfold_transport::control::{Address, ConnectionId, Event, Frame, Target};
use ringfold_transport::fork::Fd;
use ringfold_transport::shm::{Invitation, Nonce, Peer};

use super::{Intro, Purpose, Role, Switch};
use crate::membership::view::MemberId;

type Answer = Result<Nonce, String>;

impl Switch {
    pub(super) fn invite(
        &mut self,
        member: MemberId,
        address: Address,
        deadline: Instant,
        reply: Sender<Result<(), String>>,
    ) {
        match self.invitation() {
            Ok((invitation, segments, nonce)) => {
                let addresses = vec![address];
                let id = self.switchboard.reach(Target {
                    name: member.0,
                    addresses,
                    deadline,
                    persistent: false,
                });
                let intro = Intro { from: self.me, purpose: Purpose::Pair(nonce) };
                self.switchboard.send_files(id, &intro, segments);
                self.roles.insert(id, Role::Pairing(member, invitation, reply));
            }
            Err(error) => _ = reply.send(Err(error.to_string())),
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
        Ok((invitation, segments, pool.nonce()))
    }

    fn adopt(&mut self, id: ConnectionId, member: MemberId, peer: Peer) {
        self.locals.insert(member, Arc::new(peer.tethered(self.switchboard.tether(id))));
        self.controls.insert(member, id);
        self.roles.insert(id, Role::Control(member));
    }
}
