//! Control links. Members enter a view at different moments, so each message carries its epoch.

use std::time::Instant;

use ringfold_transport::control::{Closed, ConnectionId, Event};

use super::{Role, Switch};
use crate::membership::protocol::roster::Charge;
use crate::membership::protocol::watch::Message;
use crate::membership::view::MemberId;

/// No view has this epoch. A member ends its greeting of a local newcomer with such a message.
pub(super) const GREETING: u64 = 0;

/// What came from a member that had a view before we did. With no message, its link closed.
pub(super) struct Early {
    epoch: u64,
    member: MemberId,
    message: Option<Message>,
}

impl Switch {
    /// Makes a TCP connection the control link to a neighbour in this epoch.
    pub(super) fn link(&mut self, id: ConnectionId, member: MemberId, epoch: u64) {
        self.roles.insert(id, Role::Control(member, epoch));
        if epoch <= self.epoch() && (epoch < self.epoch() || !self.take_link(member, Some(id))) {
            self.hang_up(id);
        }
    }

    /// Returns whether the view lacked a link to this member.
    fn take_link(&mut self, member: MemberId, id: Option<ConnectionId>) -> bool {
        let Some(duty) = &mut self.duty else { return false };
        let was_lacking = duty.unlinked.remove(&member);
        if was_lacking {
            duty.controls.extend(id.map(|id| (member, id)));
            self.watch(|watch| watch.handle_link(member, true, Instant::now()));
        }
        was_lacking
    }

    /// Sorts the connections out for the view that we have just entered, and hears what came early.
    pub(super) fn relink(&mut self, last_epoch: u64) {
        let (epoch, expiry) = (self.epoch(), Instant::now() + self.liveness);
        for id in self.roles.keys().copied().collect::<Vec<_>>() {
            match self.roles[&id] {
                Role::Control(_, of) if of == last_epoch => {
                    self.roles.insert(id, Role::Retired(expiry));
                }
                Role::Control(member, of) => self.link(id, member, of),
                Role::Dialling(..) => self.hang_up(id),
                _ => {}
            }
        }
        let (due, later) = self.early.drain(..).partition::<Vec<_>, _>(|it| it.epoch <= epoch);
        self.early = later;
        for Early { member, message, .. } in due.into_iter().filter(|it| it.epoch == epoch) {
            self.take_link(member, None);
            match message {
                Some(message) => self.handle_message(member, message),
                None => self.watch(|watch| watch.handle_closed(member)),
            }
        }
    }

    pub(super) fn close_retired(&mut self, now: Instant) {
        let is_over = |(&id, role): (&ConnectionId, &Role)| {
            matches!(role, Role::Retired(expiry) if now >= *expiry).then_some(id)
        };
        let over: Vec<_> = self.roles.iter().filter_map(is_over).collect();
        over.into_iter().for_each(|id| self.hang_up(id));
    }

    pub(super) fn handle_control(&mut self, id: ConnectionId, event: Event) {
        let (member, is_local) = match self.roles[&id] {
            Role::Local(member) => (Some(member), true),
            Role::Control(member, _) => (Some(member), false),
            _ => (None, false),
        };
        match event {
            Event::Opened => {}
            Event::Closed(reason) => self.handle_hang_up(id, &reason),
            Event::Frame(frame) => {
                let Some((epoch, message)) = frame.decode::<(u64, Message)>() else {
                    return tracing::warn!("ignored a garbled control message");
                };
                if message == Message::Goodbye && !is_local {
                    self.hang_up(id);
                }
                if let Some(member) = member {
                    self.hear(id, member, epoch, message);
                }
            }
        }
    }

    fn hear(&mut self, id: ConnectionId, member: MemberId, epoch: u64, message: Message) {
        match message {
            _ if epoch == GREETING => self.desk.greeted(member, true),
            Message::Berth(lane, berth) => self.handle_berth(member, epoch, lane, berth),
            _ if epoch < self.epoch() => {}
            _ if epoch == self.epoch() => self.handle_message(member, message),
            // Our program may be slow to follow, and slow is not dead.
            Message::Heartbeat(_) => self.switchboard.send(id, &(epoch, Message::Alive)),
            _ => self.early.push(Early { epoch, member, message: Some(message) }),
        }
    }

    fn handle_message(&mut self, member: MemberId, message: Message) {
        self.handle_lane_message(member, &message);
        self.watch(|watch| watch.handle_message(member, message, Instant::now()));
    }

    fn handle_hang_up(&mut self, id: ConnectionId, reason: &Closed) {
        let mut is_dead = false;
        let member = match self.roles.remove(&id) {
            Some(Role::Control(member, epoch)) if epoch > self.epoch() => {
                return self.early.push(Early { epoch, member, message: None });
            }
            Some(Role::Control(member, _)) => member,
            Some(Role::Local(member)) => {
                let local = self.locals.remove(&member);
                is_dead = local.as_ref().is_some_and(|(_, peer)| peer.is_dead());
                local
                    .filter(|_| is_dead || matches!(reason, Closed::ByPeer))
                    .inspect(|it| it.1.mark_gone());
                member
            }
            _ => return,
        };
        if self.duty.as_ref().is_some_and(|duty| duty.controls.get(&member) == Some(&id)) {
            if is_dead {
                self.desk.accuse(self.epoch(), member, Charge::Dead);
            }
            self.watch(|watch| watch.handle_closed(member));
        }
    }
}
