//! Forms the first view of a group.
//!
//! The ranks swap cards, try to share memory with those on the same kernel, swap the outcomes, and
//! so all arrive at the same topology.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use ringfold_transport::control::{Address, Closed, Secret};
use ringfold_transport::rdma::{Host, Lack};
use ringfold_transport::{Channel, Transport, Waker};

use super::card::{self, Card, Proofs};
use super::cores::{self, Seat};
use super::door::Doors;
use super::endpoint::Endpoint;
use super::path::Means;
use super::rendezvous::{Failure, Rendezvous};
use super::venue::Venue;
use super::view::Member;
use super::{Agent, Alarm, Ledger, View};
use crate::execute::Pace;
use crate::plan::Topology;
use crate::settings::Settings;
use crate::store::{Outage, Server};
use crate::{Error, ErrorKind, Rank, Result};

const FIRST_EPOCH: u64 = 1;

/// A rank's standing in a group that has just formed.
pub(crate) struct Joined {
    pub(crate) view: Arc<View>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) alarm: Arc<Alarm>,
    pub(crate) pace: Pace,
    pub(crate) host_ranks: Vec<Rank>,
    /// A group of one has none.
    pub(crate) peers: Option<(Channel, Agent)>,
    /// The store, if this rank runs it.
    pub(crate) server: Option<Server>,
}

pub(crate) fn join(settings: &Settings) -> Result<Joined> {
    let (rank, size) = settings.place()?;
    let member = Member::new().map_err(|error| Error::system("get random bytes", error))?;
    if size == 1 {
        let view = Arc::new(View::new(FIRST_EPOCH, vec![member], Topology::new([0]), 0));
        let alarm = Arc::new(Alarm::new(Waker::default(), Waker::default()));
        return Ok(Joined {
            view,
            ledger: Arc::new(Ledger::new()),
            alarm,
            pace: Pace::Alone,
            host_ranks: vec![0],
            peers: None,
            server: None,
        });
    }
    let deadline = Instant::now() + settings.timeout;
    let coordinator = &Venue::new(settings, size, deadline)?;
    let joiner = Joiner { settings, coordinator, secret: settings.secret()?, rank, size, deadline };
    joiner.join(member)
}

struct Joiner<'a> {
    settings: &'a Settings,
    coordinator: &'a Venue,
    secret: Secret,
    rank: Rank,
    size: usize,
    deadline: Instant,
}

impl Joiner<'_> {
    fn join(&self, member: Member) -> Result<Joined> {
        let mut server = self.coordinator.serve(&self.secret)?;
        let (names, values): (Vec<_>, Vec<_>) = self.settings.shared().into_iter().unzip();
        let (rdma, means) = self.survey();
        let (mut rendezvous, agent, cards) = loop {
            let place = (self.rank, self.size);
            let (lease, host) = (self.settings.liveness, || self.host(&mut server));
            let reached = self.coordinator.reach(&self.secret, lease, self.deadline, host)?;
            let mut rendezvous = Rendezvous::open(reached, place, self.deadline);
            let (network, route) = (&self.settings.network, rendezvous.local_ip());
            let (agent, shares, tcp) =
                Agent::start(member.id, &self.secret, self.settings, rdma.clone(), |board| {
                    Endpoint::open(board, network, self.coordinator, route)
                })?;
            let member = Member { tcp, means, ..member.clone() };
            let ours = Card {
                member,
                size: self.size,
                settings: values.clone(),
                seat: Seat::current(),
                shares,
                worker: self.settings.worker.clone(),
            };
            match rendezvous.round("card", &ours, |rank, card| self.compare_size(rank, card, &ours))
            {
                // We met the store of this rank's last group just as that was closing.
                Err(Failure::Store(Outage::Closed(Closed::ByPeer)))
                    if Instant::now() < self.deadline => {}
                cards => {
                    break (
                        rendezvous,
                        agent,
                        cards.map_err(|failure| self.explain(failure, &[]))?,
                    );
                }
            }
        };
        self.coordinator.all_arrived();
        card::compare_settings(&names, &cards)?;
        let proofs = self.prove(&mut rendezvous, &agent, &cards);
        let topology =
            card::topology(&cards, &proofs.map_err(|failure| self.explain(failure, &cards))?)?;
        rendezvous.close(&super::keys::Keys(cards[0].member.id));
        // A job on one host is not to be reached from the network.
        server.take_if(|_| topology.hosts().len() == 1 && !self.coordinator.is_private());

        let pace = cards[self.rank].seat.pace(cards.iter().map(|card| &card.seat), cores::quota());
        let is_here = |&rank: &Rank| {
            topology.are_local(rank, self.rank)
                || cards[rank].seat.is_beside(&cards[self.rank].seat)
        };
        let host_ranks = (0..self.size).filter(is_here).collect();
        let view = Arc::new(View::new(
            FIRST_EPOCH,
            cards.into_iter().map(|card| card.member).collect(),
            topology,
            self.rank,
        ));
        let local = view.topology.local_ranks(self.rank).len();
        tracing::info!(
            "rank {} of {}: shares memory with {} others; waits as {pace:?}",
            self.rank,
            self.size,
            local - 1
        );
        let ledger = Arc::new(Ledger::new());
        let (channel, alarm) = agent.install(&view, &ledger)?;
        Ok(Joined { view, ledger, alarm, pace, host_ranks, peers: Some((channel, agent)), server })
    }

    /// Our RDMA ports, and what the others must know of our transports.
    fn survey(&self) -> (Option<Arc<Host>>, Means) {
        let Settings { transports: allowed, rdma, liveness, .. } = self.settings;
        let host = match allowed.allows(Transport::Rdma) {
            true => Host::survey(rdma, *liveness),
            false => Err(Lack::NotAllowed),
        };
        let rdma = host.as_ref().map(Host::nearest).map_err(|lack| *lack);
        (host.ok().map(Arc::new), Means { allowed: *allowed, rdma })
    }

    /// Rank 0 runs the store, unless the address is taken or is another host's.
    fn host(&self, server: &mut Option<Server>) -> io::Result<()> {
        let Venue::At(coordinator) = self.coordinator else { return Ok(()) };
        if self.rank != 0 || server.is_some() {
            return Ok(());
        }
        *server = Some(Server::host(coordinator, self.secret.clone())?);
        Ok(())
    }

    /// This cannot wait for the end of the round, which may never come if the sizes differ.
    fn compare_size(&self, rank: Rank, card: &Card, ours: &Card) -> Result<()> {
        match card.size == self.size {
            true => Ok(()),
            false => Err(card::disagreement(
                "RINGFOLD_SIZE",
                [(rank, card, &card.size), (self.rank, ours, &self.size)],
            )),
        }
    }

    /// Pairs with those that may share our memory, and returns every rank's outcome.
    fn prove(
        &self,
        rendezvous: &mut Rendezvous,
        agent: &Agent,
        cards: &[Card],
    ) -> Result<Vec<Proofs>, Failure> {
        let doors = Doors::plan(cards, self.rank);
        if let Some(doors) = &doors {
            let ours = doors.of(cards[self.rank].member.id);
            if let Some(Err(error)) = ours.map(|address| agent.listen(address)) {
                tracing::warn!(
                    "other containers must use TCP, for lack of a socket in /dev/shm: {error}"
                );
            }
            rendezvous.round("doors", &(), |_, _| Ok(()))?;
        }
        // One peer at a time, since the kernel limits the descriptors in flight.
        let shares_memory = |&rank: &Rank| self.pair(agent, cards, rank, doors.as_ref());
        let mut proofs: Proofs = (0..self.rank).rev().filter(shares_memory).collect();
        proofs.reverse();
        rendezvous.round("proofs", &proofs, |_, _| Ok(()))
    }

    /// The cards say where it is worth trying, and the nonces whether memory is shared.
    fn pair(&self, agent: &Agent, cards: &[Card], rank: Rank, doors: Option<&Doors>) -> bool {
        let (ours, theirs) = (&cards[self.rank], &cards[rank]);
        let id = theirs.member.id;
        let address = if ours.seat.network() == theirs.seat.network() {
            Some(Address::Unix(id.socket_name()))
        } else {
            doors.and_then(|doors| doors.of(id))
        };
        address.filter(|_| ours.shares && theirs.shares).is_some_and(|address| {
            agent
                .pair(id, address, self.deadline)
                .inspect_err(|reason| {
                    tracing::info!("rank {} shares no memory with rank {rank}: {reason}", self.rank)
                })
                .is_ok()
        })
    }

    fn explain(&self, failure: Failure, cards: &[Card]) -> Error {
        let name = |rank: Rank| {
            cards
                .get(rank)
                .map_or(format!("rank {rank}"), |card| card.member.named(rank).to_string())
        };
        let (coordinator, timeout) = (self.coordinator, self.settings.timeout);
        match failure {
            Failure::Refused(error) => error,
            Failure::Taken => Error::invalid(format!(
                "another process has already joined {coordinator} as rank {}",
                self.rank
            )),
            Failure::Departed(rank) => Error::new(
                ErrorKind::PeerLost,
                format!("{} ended or gave up before the group had formed", name(rank)),
            )
            .blaming(rank),
            Failure::Missing(ranks) => {
                let mut names: Vec<_> = ranks.iter().take(16).map(|&rank| name(rank)).collect();
                names.extend(
                    (ranks.len() > names.len())
                        .then(|| format!("and {} more", ranks.len() - names.len())),
                );
                let message = format!(
                    "{} did not join at {coordinator} within {timeout:?} (RINGFOLD_TIMEOUT)",
                    names.join(", ")
                );
                Error::new(ErrorKind::Timeout, message).blaming(ranks[0])
            }
            Failure::Store(outage) => {
                let kind = if matches!(outage, Outage::Deadline) {
                    ErrorKind::Timeout
                } else {
                    ErrorKind::PeerLost
                };
                Error::new(
                    kind,
                    format!(
                        "lost the coordinator at {coordinator} before the group had formed: {outage}"
                    ),
                )
            }
        }
    }
}
