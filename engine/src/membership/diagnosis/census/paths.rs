//! The path between each pair. The cards say most of it, and the members report the rest.

use std::collections::{BTreeMap, HashMap};

use super::Report;
use crate::membership::Ranks;
use crate::membership::path::{Means, Pair};
use crate::membership::protocol::roster::Place;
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

/// All are by rank, and so are the rows. Lost members have no means, and are left out.
pub(super) fn survey(
    places: &[Place],
    means: &[Option<Means>],
    reports: &[Option<&Report>],
) -> (Vec<Pairs>, Vec<Row>) {
    let (mut kinds, mut rows) = (BTreeMap::new(), vec![Row::new(); places.len()]);
    let present = || means.iter().enumerate().filter_map(|(rank, &it)| Some((rank, it?)));
    for one @ (rank, _) in present() {
        let choices = reports[rank].iter().flat_map(|report| &report.choices);
        let choices: HashMap<_, _> =
            choices.map(|(peer, works, why)| (peer, (*works, why))).collect();
        for other @ (peer, _) in present().filter(|&(peer, _)| peer > rank) {
            let (pair, choice) = (Pair::new(one, other), choices.get(&peer));
            let is_local = places[rank].host == places[peer].host;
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

#[cfg(test)]
mod tests {
    use ringfold_transport::Transports;

    use super::*;
    use crate::membership::MemberId;

    #[test]
    fn hundreds_of_ranks_come_to_a_few_kinds_and_a_failure_of_rdma_stands_out() {
        let place = |rank: u32| Place { id: MemberId(rank.into()), host: rank / 8, wired: true };
        let places: Vec<_> = (0..512).map(place).collect();
        let mut means = vec![Some(Means { allowed: Transports::AUTO, rdma: Ok(1) }); 512];
        (means[300], means[511]) = (Some(Means::ALONE), None);
        let choices = vec![(8, true, Some("works".into())), (16, false, Some("fails".into()))];
        let (report, mut reports) = (Report { choices, ..Report::default() }, vec![None; 512]);
        reports[0] = Some(&report);

        let (kinds, rows) = survey(&places, &means, &reports);
        let (shm, tcp, rdma) = (Some(Transport::Shm), Some(Transport::Tcp), Some(Transport::Rdma));
        let (local, lacking) = (63 * 28 + 21, 511 - 8);
        let rest = 511 * 510 / 2 - local - lacking - 2;
        assert_eq!(
            Vec::from_iter(kinds.iter().map(|it| (it.transport, it.count, it.examples[0]))),
            [
                (shm, local, [0, 1]),
                (tcp, lacking, [0, 300]),
                (tcp, 1, [0, 16]),
                (rdma, 1, [0, 8]),
                (None, rest, [0, 9])
            ]
        );
        assert!(kinds[1].reason.contains("rank 300") && kinds[2].reason == "fails");
        let over_tcp = rows[16].iter().find(|(transport, _)| *transport == tcp).unwrap();
        assert_eq!(over_tcp.1.runs(), [[0, 0], [300, 300]]);
    }
}
