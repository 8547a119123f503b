//! The path between each pair. The cards say most of it, and the members report the rest.

use std::collections::{BTreeMap, HashMap};

use super::Report;
use crate::membership::Ranks;
use crate::membership::observer::Known;
use crate::membership::path::Pair;
use crate::membership::roster::Record;
use crate::{Rank, Transport};

/// So many pairs of each kind are named.
const EXAMPLES_MAX: usize = 4;

/// Pairs of ranks that have the same kind of path. Those for which RDMA has failed are a kind apart.
pub struct Pairs {
    /// `None` until a call has shown whether RDMA works between them.
    pub transport: Option<Transport>,
    /// How many there are.
    pub count: usize,
    /// The first few.
    pub examples: Vec<[Rank; 2]>,
    /// Why the first has no better transport.
    pub reason: String,
}

/// A rank's peers, by transport.
type Row = Vec<(Option<Transport>, Ranks)>;

/// `cards` and `reports` are by rank, and so are the rows. Lost members are left out.
pub(super) fn survey(
    record: &Record,
    cards: &[Option<&Known>],
    reports: &[Option<&Report>],
) -> (Vec<Pairs>, Vec<Row>) {
    let (mut kinds, mut rows) = (BTreeMap::new(), vec![Row::new(); cards.len()]);
    let present = || cards.iter().enumerate().filter_map(|(rank, it)| Some((rank, (*it)?.means)));
    for one @ (rank, _) in present() {
        let choices = reports[rank].iter().flat_map(|report| &report.choices);
        let choices: HashMap<_, _> =
            choices.map(|(peer, works, why)| (peer, (*works, why))).collect();
        for other @ (peer, _) in present().filter(|&(peer, _)| peer > rank) {
            let (pair, choice) = (Pair::new(one, other), choices.get(&peer));
            let is_local = record.places[rank].host == record.places[peer].host;
            let transport = match choice {
                Some((true, _)) => Some(Transport::Rdma),
                Some((false, _)) => Some(Transport::Tcp),
                None => pair.transport(is_local),
            };
            let has_failed = matches!(choice, Some((false, _)));
            let kind = (transport.map_or(u8::MAX, |it| it as u8), has_failed);
            let pairs = kinds.entry(kind).or_insert_with(|| {
                let reason = choice.and_then(|(_, why)| (*why).clone());
                let reason = reason.unwrap_or_else(|| pair.foresee(is_local).reason);
                Pairs { transport, count: 0, examples: Vec::new(), reason }
            });
            pairs.count += 1;
            pairs.examples.extend((pairs.count <= EXAMPLES_MAX).then_some([rank, peer]));
            enter(&mut rows[rank], transport, peer);
            enter(&mut rows[peer], transport, rank);
        }
    }
    (kinds.into_values().collect(), rows)
}

fn enter(row: &mut Row, transport: Option<Transport>, peer: Rank) {
    match row.iter_mut().find(|(known, _)| *known == transport) {
        Some((_, peers)) => peers.push(peer),
        None => row.push((transport, Ranks::from_iter([peer]))),
    }
}
