//! Forms the first view of a group.
//!
//! The ranks swap cards, try to share memory with those on the same kernel, swap the outcomes, and
//! so all arrive at the same topology.

use std::io;
use std::sync::Arc;
use std::time::Instant;

use ringfold_transport::control::{Closed, Secret};
use rustix::process::{Resource, getrlimit};

use super::rendezvous::{Failure, Rendezvous};
use super::tenure::{Enrolment, Joined};
use super::venue::Venue;
use crate::membership::Agent;
use crate::membership::card::{self, Card, Proofs};
use crate::membership::host::door::Doors;
use crate::membership::keys::Keys;
use crate::membership::protocol::roster::{FIRST_EPOCH, Place, Record, Terms};
use crate::settings::Settings;
use crate::store::{Outage, Server};
use crate::{Error, ErrorKind, RANKS_MAX, Rank, Result};

/// What a rank holds however few its peers, and for each local one: a socket, an arena and an eventfd.
const FILES_FIXED: usize = 14;
const FILES_PER_PEER: usize = 3;

/// Returns once all the founders have met. They have yet to enter the view.
pub(crate) fn found(settings: &Settings, (rank, size): (Rank, usize)) -> Result<Joined> {
    let (size_min, size_max) =
        (settings.size_min.unwrap_or(1), settings.size_max.unwrap_or(RANKS_MAX));
    let terms = Terms { size_min, size_max, size_first: size };
    terms.allow(size).map_err(Error::invalid)?;
    let deadline = Instant::now() + settings.timeout;
    let coordinator = &Arc::new(Venue::new(settings, size, deadline)?);
    let joiner = Joiner { settings, coordinator, secret: settings.secret()?, rank, size, deadline };
    joiner.join(terms)
}

struct Joiner<'a> {
    settings: &'a Settings,
    coordinator: &'a Arc<Venue>,
    secret: Secret,
    rank: Rank,
    size: usize,
    deadline: Instant,
}

impl Joiner<'_> {
    fn join(&self, terms: Terms) -> Result<Joined> {
        let mut server = self.coordinator.serve(&self.secret)?;
        let (mut rendezvous, enrolment, cards) = loop {
            let (lease, host) = (self.settings.liveness, || self.host(&mut server));
            let reached = self.coordinator.reach(&self.secret, lease, self.deadline, host)?;
            let mut rendezvous = Rendezvous::open(reached, (self.rank, self.size), self.deadline);
            let route = rendezvous.local_ip();
            let enrolment = Enrolment::new(self.settings, self.coordinator, route, self.size)?;
            let ours = &enrolment.card;
            match rendezvous.round("card", ours, |rank, card| self.compare_size(rank, card, ours)) {
                // We met the store of this rank's last group just as that was closing.
                Err(Failure::Store(Outage::Closed(Closed::ByPeer)))
                    if Instant::now() < self.deadline => {}
                cards => {
                    let cards = cards.map_err(|failure| self.explain(failure, &[]))?;
                    break (rendezvous, enrolment, cards);
                }
            }
        };
        self.coordinator.all_arrived();
        let names: Vec<_> = self.settings.shared().into_iter().map(|(name, _)| name).collect();
        card::compare_settings(&names, &cards)?;
        self.check_descriptors(&cards)?;
        let proofs = self.prove(&mut rendezvous, &enrolment.agent, &cards);
        let topology =
            card::topology(&cards, &proofs.map_err(|failure| self.explain(failure, &cards))?)?;
        let group = Keys(cards[0].member.id);
        rendezvous.close(&group);

        let place = |(rank, Card { member, .. }): (Rank, &Card)| Place {
            id: member.id,
            host: topology.place(rank).0 as u32,
            wired: member.tcp.is_some(),
        };
        let places = cards.iter().enumerate().map(place).collect();
        let (epoch, detached) = (FIRST_EPOCH, Vec::new());
        let record = Arc::new(Record { epoch, places, planned: false, detached, terms });
        // A job on one host is not to be reached from the network, unless it is meant to grow.
        let is_closed = topology.hosts().len() == 1
            && !self.coordinator.is_private()
            && self.settings.size_max.is_none();
        let tenure = enrolment.found(group, &record, cards, self.deadline)?;
        Ok(Joined { tenure, record, server, is_closed })
    }

    /// Rank 0 runs the store, unless the address is taken or is another host's.
    fn host(&self, server: &mut Option<Server>) -> io::Result<()> {
        let Venue::At(coordinator) = &**self.coordinator else { return Ok(()) };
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

    /// Running out would only show later, as peers that cannot be reached over TCP either.
    fn check_descriptors(&self, cards: &[Card]) -> Result<()> {
        let beside = cards.iter().filter(|card| card.local_address(&cards[self.rank]).is_some());
        let peers = beside.count().saturating_sub(1);
        let needed = (FILES_FIXED + FILES_PER_PEER * peers) as u64;
        let Some(limit) = getrlimit(Resource::Nofile).maximum.filter(|&limit| limit < needed)
        else {
            return Ok(());
        };
        let message = format!(
            "{} needs {needed} open files to share memory with {peers} others, but may have \
             only {limit}; raise `ulimit -Hn`",
            cards[self.rank].member.named(self.rank)
        );
        Err(Error::new(ErrorKind::System, message))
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
        let shares_memory = |&rank: &Rank| self.pair(agent, cards, rank);
        let mut proofs: Proofs = (0..self.rank).rev().filter(shares_memory).collect();
        proofs.reverse();
        rendezvous.round("proofs", &proofs, |_, _| Ok(()))
    }

    /// The cards say where it is worth trying, and the nonces whether memory is shared.
    fn pair(&self, agent: &Agent, cards: &[Card], rank: Rank) -> bool {
        let (theirs, id) = (&cards[rank], cards[rank].member.id);
        theirs.local_address(&cards[self.rank]).is_some_and(|address| {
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
