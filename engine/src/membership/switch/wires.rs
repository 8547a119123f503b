//! Opens the links that are not shared memory, and hands them to the calling thread.

use std::collections::BTreeMap;
use std::sync::mpsc::Sender;

use ringfold_transport::control::ConnectionId;
use ringfold_transport::fork::Fd;
use ringfold_transport::tcp::TcpLink;
use ringfold_transport::{ChannelId, Wire};
use serde::{Deserialize, Serialize};

use super::{Purpose, Switch, WORLD};
use crate::Rank;
use crate::membership::view::MemberId;
use crate::settings::Settings;

/// A new link to a member, for the world channel of an epoch.
pub(in crate::membership) struct Opened {
    pub(in crate::membership) member: MemberId,
    pub(in crate::membership) epoch: u64,
    pub(in crate::membership) wire: Box<dyn Wire>,
}

/// What a connection is to a link.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Opening {
    epoch: u64,
    channel: ChannelId,
    stream: usize,
}

pub(in crate::membership) struct Wires {
    streams: usize,
    /// By member and epoch: the links that still lack some of their streams.
    gathering: BTreeMap<(MemberId, u64), BTreeMap<usize, Fd>>,
    opened: Sender<Opened>,
}

impl Wires {
    pub(in crate::membership) fn new(settings: &Settings, opened: Sender<Opened>) -> Self {
        Self { streams: settings.tcp_streams, gathering: BTreeMap::new(), opened }
    }
}

impl Switch {
    pub(super) fn open_wire(&mut self, rank: Rank) {
        let epoch = self.duty.as_ref().map_or(0, |duty| duty.view.epoch);
        for stream in 0..self.wires.streams {
            self.dial(rank, Purpose::Wire(Opening { epoch, channel: WORLD, stream }));
        }
    }

    /// At either end, a connection for a link has opened.
    pub(super) fn handle_opening(&mut self, id: ConnectionId, member: MemberId, opening: Opening) {
        let Opening { epoch, channel, stream } = opening;
        if channel != WORLD || stream >= self.wires.streams {
            return self.switchboard.close(id);
        }
        let Some(socket) = self.switchboard.detach(id) else {
            return self.suspect(member, "the connection failed as it opened".into());
        };
        let mut sockets = self.wires.gathering.remove(&(member, epoch)).unwrap_or_default();
        sockets.insert(stream, socket);
        if sockets.len() < self.wires.streams {
            self.wires.gathering.insert((member, epoch), sockets);
            return;
        }
        let wire = Box::new(TcpLink::new(sockets.into_values().collect()));
        let _ = self.wires.opened.send(Opened { member, epoch, wire });
        self.duty.iter().for_each(|duty| duty.alarm.nudge());
    }
}
