//! What each rank tells the others as it joins, and what they all conclude from it.

use ringfold_transport::Transport;
use ringfold_transport::control::Address;
use ringfold_transport::shm::LOCAL_RANKS_MAX;
use serde::{Deserialize, Serialize};

use super::host::door;
use super::host::placement::Placement;
use super::path::Pair;
use super::view::Member;
use crate::plan::Topology;
use crate::{Error, ErrorKind, Rank, Result};

/// A rank's first word. Every rank reads every card, so they are kept small.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Card {
    pub(super) member: Member,
    pub(super) size: usize,
    /// The values of those that must be the same everywhere.
    pub(super) settings: Vec<String>,
    pub(super) placement: Placement,
    /// Whether local peers can offer it shared memory.
    pub(super) shares: bool,
    /// What its launcher calls it.
    pub(super) worker: Option<String>,
}

impl Card {
    /// Where to offer this one shared memory, if that may work. It may be behind a door.
    pub(super) fn local_address(&self, from: &Self) -> Option<Address> {
        let (theirs, ours) = (&self.placement, &from.placement);
        if !(self.shares && from.shares) || theirs.domain != ours.domain {
            None
        } else if theirs.network() == ours.network() {
            Some(Address::Unix(self.member.id.socket_name()))
        } else {
            let folder = theirs.shm_folder().filter(|&folder| Some(folder) == ours.shm_folder());
            folder.map(|_| Address::File(door::path(self.member.id)))
        }
    }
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
pub(super) fn compare_settings(names: &[String], cards: &[Card]) -> Result<()> {
    for (rank, card) in cards.iter().enumerate() {
        let mut values = card.settings.iter().zip(&cards[0].settings).zip(names);
        if let Some(((theirs, first), name)) = values.find(|((theirs, first), _)| theirs != first) {
            return Err(disagreement(name, [(rank, card, theirs), (0, &cards[0], first)]));
        }
    }
    Ok(())
}

/// Puts each rank in the first host whose every rank it shares memory with. Pairs in different
/// hosts use RDMA or TCP, and it is an error if they can have neither.
pub(super) fn topology(cards: &[Card], proofs: &[Proofs]) -> Result<Topology> {
    // By their first ranks.
    let mut hosts = vec![Vec::new(); proofs.len()];
    let labels = proofs.iter().enumerate().map(|(rank, proven)| {
        let fits = |host: &Vec<Rank>| {
            (1..LOCAL_RANKS_MAX).contains(&host.len())
                && host.iter().all(|peer| proven.binary_search(peer).is_ok())
        };
        let first = proven.iter().copied().find(|&first| hosts.get(first).is_some_and(fits));
        hosts[first.unwrap_or(rank)].push(rank);
        first.unwrap_or(rank)
    });
    let topology = Topology::new(labels);
    let means = |rank: Rank| (rank, cards[rank].member.means);
    let without_tcp =
        (0..cards.len()).filter(|&rank| !means(rank).1.allowed.allows(Transport::Tcp));
    let mut pairs = without_tcp.flat_map(|rank| (0..cards.len()).map(move |peer| (rank, peer)));
    let stranded = pairs.find_map(|(rank, peer)| {
        let lack = Pair::new(means(rank), means(peer)).lack_of_rdma()?;
        (!topology.are_local(rank, peer)).then_some((rank, peer, lack))
    });
    let Some((rank, peer, (lacker, lack))) = stranded else { return Ok(topology) };
    let (one, other) = (cards[rank].member.named(rank), cards[peer].member.named(peer));
    let message = format!(
        "{one} does not allow TCP (RINGFOLD_TRANSPORT), and shares no memory with {other}; \
         rank {lacker} {lack}"
    );
    Err(Error::new(ErrorKind::Mismatch, message).blaming(rank))
}
