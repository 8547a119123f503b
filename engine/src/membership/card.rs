//! What each rank tells the others as it joins, and what they all conclude from it.

use ringfold_transport::control::Address;
use ringfold_transport::shm::LOCAL_RANKS_MAX;
use serde::{Deserialize, Serialize};

use super::cores::Seat;
use super::view::Member;
use crate::plan::Topology;
use crate::{Error, ErrorKind, Rank, Result};

/// A rank's first word.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) member: Member,
    pub(super) size: usize,
    pub(super) settings: Vec<(String, String)>,
    pub(super) seat: Seat,
    /// Where local peers can offer it shared memory.
    pub(super) unix: Option<Address>,
}

/// A rank's second word: the lower ranks that it has proved to share memory with, in order.
pub(super) type Proofs = Vec<Rank>;

pub(super) fn disagreement(name: &str, sides: [(Rank, &Card, &dyn std::fmt::Display); 2]) -> Error {
    let [theirs, ours] =
        sides.map(|(rank, card, value)| format!("{value} on {}", card.member.named(rank)));
    Error::new(
        ErrorKind::Mismatch,
        format!("{name} is {theirs}, but {ours}; it must be the same on every rank"),
    )
    .blaming(sides[0].0)
}

/// Fails unless every rank has the settings of rank 0.
pub(super) fn compare_settings(cards: &[Card]) -> Result<()> {
    for (rank, card) in cards.iter().enumerate() {
        if let Some(((name, theirs), (_, first))) =
            card.settings.iter().zip(&cards[0].settings).find(|(theirs, first)| theirs != first)
        {
            return Err(disagreement(name, [(rank, card, theirs), (0, &cards[0], first)]));
        }
    }
    Ok(())
}

/// Puts each rank in the first host whose every rank it shares memory with. Pairs in different
/// hosts use TCP, and it is an error if they may not.
pub(super) fn topology(cards: &[Card], proofs: &[Proofs]) -> Result<Topology> {
    let mut hosts: Vec<Vec<Rank>> = Vec::new();
    let labels = proofs.iter().enumerate().map(|(rank, proven)| {
        let fits = |host: &Vec<Rank>| {
            host.len() < LOCAL_RANKS_MAX
                && host.iter().all(|peer| proven.binary_search(peer).is_ok())
        };
        let host = hosts.iter().position(fits).unwrap_or(hosts.len());
        hosts.resize_with(hosts.len().max(host + 1), Vec::new);
        hosts[host].push(rank);
        host
    });
    let topology = Topology::new(labels);
    let without_tcp = cards.iter().position(|card| card.member.tcp.is_none());
    let stranded = without_tcp.and_then(|rank| {
        Some((rank, (0..cards.len()).find(|&peer| !topology.are_local(rank, peer))?))
    });
    let Some((rank, peer)) = stranded else { return Ok(topology) };
    let (one, other) = (cards[rank].member.named(rank), cards[peer].member.named(peer));
    let message =
        format!("{one} does not allow TCP (RINGFOLD_TRANSPORT), and shares no memory with {other}");
    Err(Error::new(ErrorKind::Mismatch, message).blaming(rank))
}
