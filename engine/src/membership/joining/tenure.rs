//! A member's two background threads, which stay with it from view to view.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Instant;

use ringfold_transport::rdma::{Host, Lack};
use ringfold_transport::{Channel, Transport};

use super::venue::Venue;
use crate::execute::Pace;
use crate::membership::card::Card;
use crate::membership::clerk::{Brief, Clerk, Desk};
use crate::membership::host::endpoint::Endpoint;
use crate::membership::host::placement::Placement;
use crate::membership::host::quota::cpu_quota;
use crate::membership::keys::Keys;
use crate::membership::path::Means;
use crate::membership::protocol::roster::Record;
use crate::membership::view::{Member, MemberId};
use crate::membership::{Agent, Ledger, View};
use crate::plan::Topology;
use crate::settings::Settings;
use crate::store::Server;
use crate::{Rank, Result};

/// A member that has been given a place in a view.
pub(crate) struct Joined {
    pub(crate) tenure: Tenure,
    pub(crate) record: Arc<Record>,
    /// The store, if this rank runs it.
    pub(crate) server: Option<Server>,
    /// Whether that is to take no more callers, once all the founders have entered the view.
    pub(crate) is_closed: bool,
}

/// Dropping it leaves the group.
pub(crate) struct Tenure {
    pub(crate) agent: Agent,
    pub(crate) clerk: Clerk,
    /// Tells the group from others that the job forms.
    pub(crate) group: MemberId,
    card: Card,
    quota: Option<f64>,
}

/// A member's standing in a view that it has just entered.
pub(crate) struct Entered {
    pub(crate) view: Arc<View>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) host_ranks: Vec<Rank>,
    /// A group of one has none.
    pub(crate) links: Option<(Channel, Pace)>,
}

/// A process that can be reached under a new id, but has no group yet.
pub(super) struct Enrolment {
    pub(super) agent: Agent,
    pub(super) card: Card,
    desk: Arc<Desk>,
    settings: Settings,
    venue: Arc<Venue>,
}

impl Enrolment {
    /// `route` is the address from which we reached the store.
    pub(super) fn new(
        settings: &Settings,
        venue: &Arc<Venue>,
        route: Option<IpAddr>,
        size: usize,
    ) -> Result<Self> {
        let member = Member::new()?;
        let host = match settings.transports.allows(Transport::Rdma) {
            true => Host::survey(&settings.rdma, settings.liveness)
                .map(|it| it.near_gpu(settings.cuda.gpu)),
            false => Err(Lack::NotAllowed),
        };
        let rdma = host.as_ref().map(Host::nearest).map_err(|lack| *lack);
        let desk = Arc::new(Desk::new(member.id, settings.liveness));
        let parts = (host.ok().map(Arc::new), Arc::clone(&desk));
        let (agent, shares, tcp) =
            Agent::start(member.id, &settings.secret()?, settings, parts, |board| {
                Endpoint::open(board, &settings.network, venue, route)
            })?;
        let card = Card {
            member: Member { tcp, means: Means { allowed: settings.transports, rdma }, ..member },
            size,
            settings: settings.shared().into_iter().map(|(_, value)| value).collect(),
            placement: Placement::current(settings.shm_domain.as_deref()),
            shares,
            worker: settings.worker.clone(),
        };
        Ok(Self { agent, card, desk, settings: settings.clone(), venue: Arc::clone(venue) })
    }

    /// Returns once the store knows us as a founder.
    pub(super) fn found(
        self,
        group: Keys,
        record: &Arc<Record>,
        cards: Vec<Card>,
        deadline: Instant,
    ) -> Result<Tenure> {
        self.desk.found(Arc::clone(record), cards);
        let tenure = self.register(group)?;
        tenure.clerk.await_registration(deadline)?;
        Ok(tenure)
    }

    pub(super) fn register(self, group: Keys) -> Result<Tenure> {
        let Self { agent, card, desk, settings, venue } = self;
        let (secret, inbox) = (settings.secret()?, Arc::clone(&agent.inbox));
        let brief = Brief { group, card: card.clone(), settings, secret, venue, inbox };
        let clerk = Clerk::start(desk, Arc::clone(&agent.alarm), brief)?;
        Ok(Tenure { agent, clerk, group: group.0, card, quota: cpu_quota() })
    }
}

impl Tenure {
    /// Moves to a view. `last` is the view that we leave, with its channel.
    pub(crate) fn enter(
        &mut self,
        record: &Record,
        last: Option<(&View, Channel)>,
    ) -> Result<Entered> {
        let wires = last.filter(|_| record.planned).map_or(Vec::new(), |(view, channel)| {
            channel.into_wires().map(|(rank, wire)| (view.members[rank].id, wire)).collect()
        });
        let cards = self.clerk.enter(record);
        let rank = record.rank_of(self.card.member.id).expect("we enter only our own views");
        let topology = Topology::new(record.places.iter().map(|place| place.host));
        let placement = &self.card.placement;
        let pace = placement.pace(cards.iter().flatten().map(|card| &card.placement), self.quota);
        let is_here = |&other: &Rank| {
            topology.are_local(other, rank)
                || cards[other].as_ref().is_some_and(|card| card.placement.is_beside(placement))
        };
        let host_ranks = (0..cards.len()).filter(is_here).collect();
        let members = cards.iter().zip(&record.places).map(|(card, place)| {
            card.as_ref().map_or_else(|| Member::unknown(place.id), |card| card.member.clone())
        });
        let (epoch, size, local) =
            (record.epoch, cards.len(), topology.local_ranks(rank).len() - 1);
        tracing::info!(
            "rank {rank} of {size} in epoch {epoch}: shares memory with {local} others; waits as {pace:?}"
        );
        let view = Arc::new(View::new(epoch, members.collect(), topology, rank));
        let ledger = Arc::new(Ledger::new());
        let channel = self.agent.install(&view, &ledger, wires)?;
        Ok(Entered { view, ledger, host_ranks, links: (size > 1).then_some((channel, pace)) })
    }
}

impl Entered {
    /// A group of one that has no coordinator, and so no threads.
    pub(crate) fn alone(epoch: u64) -> Result<Self> {
        let view = Arc::new(View::new(epoch, vec![Member::new()?], Topology::new([0]), 0));
        Ok(Self { view, ledger: Arc::new(Ledger::new()), host_ranks: vec![0], links: None })
    }
}
