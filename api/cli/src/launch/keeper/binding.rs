//! Divides CPUs between ranks. A pure function of the topology.

use std::collections::BTreeMap;

use super::topology::Cpu;

/// The [`shares`] of as many ranks as there are `nodes`, which are those of their GPUs. A GPU
/// changes which share a rank gets, and not the shares, since the program may never use it.
pub(super) fn toward(cpus: &[Cpu], nodes: &[Option<usize>]) -> Option<Vec<Vec<Cpu>>> {
    let mut free = shares(cpus, nodes.len())?;
    let mut given = vec![None; nodes.len()];
    let packages: Vec<_> = nodes.iter().map(|&node| package_of(cpus, node)).collect();
    let is_on_node = |rank: usize, cpu: &Cpu| Some(cpu.node) == nodes[rank];
    let is_in_package = |rank: usize, cpu: &Cpu| Some(cpu.package) == packages[rank];
    // The best matches first, so that nobody settles for a share that suits another better.
    for suits in [&is_on_node as &dyn Fn(usize, &Cpu) -> bool, &is_in_package, &|_, _| true] {
        for (rank, ours) in given.iter_mut().enumerate().filter(|(_, ours)| ours.is_none()) {
            let mostly_suits = |share: &Vec<Cpu>| {
                2 * share.iter().filter(|cpu| suits(rank, cpu)).count() >= share.len()
            };
            *ours = free.iter().position(mostly_suits).map(|index| free.remove(index));
        }
    }
    given.into_iter().collect()
}

/// Divides each package between the ranks whose GPUs it has. `None` unless every rank gets a share.
pub(super) fn beside(cpus: &[Cpu], nodes: &[Option<usize>]) -> Option<Vec<Vec<Cpu>>> {
    let mut ranks_by_package = BTreeMap::<_, Vec<_>>::new();
    for (rank, &node) in nodes.iter().enumerate() {
        ranks_by_package.entry(package_of(cpus, node)?).or_default().push(rank);
    }
    let mut given = vec![Vec::new(); nodes.len()];
    for (package, ranks) in ranks_by_package {
        let cpus: Vec<_> = cpus.iter().filter(|cpu| cpu.package == package).copied().collect();
        let nodes: Vec<_> = ranks.iter().map(|&rank| nodes[rank]).collect();
        for (rank, share) in ranks.into_iter().zip(toward(&cpus, &nodes)?) {
            given[rank] = share;
        }
    }
    Some(given)
}

fn package_of(cpus: &[Cpu], node: Option<usize>) -> Option<usize> {
    cpus.iter().find(|cpu| Some(cpu.node) == node).map(|cpu| cpu.package)
}

/// The CPUs of each rank, or `None` if ranks outnumber CPUs.
///
/// While there are enough physical cores, every rank gets the same number of whole ones. Beyond
/// that, ranks get threads, and as few as possible share a core. What does not divide evenly stays
/// unused: a collective runs at the pace of its slowest rank, so a larger share would gain nothing.
fn shares(cpus: &[Cpu], ranks: usize) -> Option<Vec<Vec<Cpu>>> {
    if ranks == 0 || ranks > cpus.len() {
        return None;
    }
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    let cores: Vec<&[Cpu]> = cpus.chunk_by(|a, b| a.core == b.core).collect();
    let domain = |core: &[Cpu]| (core[0].package, core[0].node);
    Some(if ranks <= cores.len() {
        let domains: Vec<_> = cores.chunk_by(|a, b| domain(a) == domain(b)).collect();
        deal(&domains, ranks).iter().map(|cores| cores.concat()).collect()
    } else {
        deal(&cores, ranks)
    })
}

/// Cuts `ranks` equal runs out of `groups`: spread evenly over the groups if each run can then lie
/// within one, and otherwise end to end. Neighbouring ranks get neighbouring runs.
fn deal<T: Copy>(groups: &[&[T]], ranks: usize) -> Vec<Vec<T>> {
    let all = groups.concat();
    let share = all.len() / ranks;
    let mut runs: Vec<_> = (groups.iter().enumerate())
        .flat_map(|(group, items)| {
            items.chunks_exact(share).enumerate().map(move |(turn, run)| (group, turn, run))
        })
        .collect();
    if runs.len() < ranks {
        return all.chunks_exact(share).take(ranks).map(<[T]>::to_vec).collect();
    }
    runs.sort_by_key(|&(group, turn, _)| (turn, group));
    runs.truncate(ranks);
    runs.sort_by_key(|&(group, turn, _)| (group, turn));
    runs.iter().map(|(_, _, run)| run.to_vec()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Numbered as Linux does on x86: the first thread of every core, then the second.
    fn machine(nodes: usize, cores_per_node: usize, threads: usize) -> Vec<Cpu> {
        let cores = nodes * cores_per_node;
        let cpu = |id| {
            let node = id % cores / cores_per_node;
            Cpu { package: node, node, core: id % cores, id }
        };
        (0..cores * threads).map(cpu).collect()
    }

    fn ids(shares: Option<Vec<Vec<Cpu>>>) -> Option<Vec<Vec<usize>>> {
        Some(shares?.iter().map(|share| share.iter().map(|cpu| cpu.id).collect()).collect())
    }

    /// On a host with no GPU.
    fn shares(cpus: &[Cpu], ranks: usize) -> Option<Vec<Vec<usize>>> {
        ids(toward(cpus, &vec![None; ranks]))
    }

    #[test]
    fn ranks_get_the_share_on_their_gpus_node_or_else_in_its_package() {
        let mut cpus = machine(4, 2, 1);
        cpus.iter_mut().for_each(|cpu| cpu.package = cpu.node / 2);
        let given = ids(toward(&cpus, &[3, 3, 1, 1].map(Some)));
        assert_eq!(given.unwrap(), [[6, 7], [4, 5], [2, 3], [0, 1]]);
        let given = ids(toward(&cpus, &[None, Some(9), Some(0), Some(0)]));
        assert_eq!(given.unwrap(), [[4, 5], [6, 7], [0, 1], [2, 3]]);
    }

    #[test]
    fn gpus_on_one_side_shrink_the_shares_only_on_request() {
        let (cpus, nodes) = (machine(2, 4, 1), [Some(1); 2]);
        assert_eq!(ids(toward(&cpus, &nodes)).unwrap(), [[4, 5, 6, 7], [0, 1, 2, 3]]);
        assert_eq!(ids(beside(&cpus, &nodes)).unwrap(), [[4, 5], [6, 7]]);
        assert!(beside(&cpus, &[Some(1); 5]).is_none() && beside(&cpus, &[None]).is_none());
    }

    #[test]
    fn siblings_stay_together_while_cores_suffice() {
        assert_eq!(shares(&machine(1, 4, 2), 2).unwrap(), [[0, 4, 1, 5], [2, 6, 3, 7]]);
        assert_eq!(shares(&machine(1, 4, 2), 3).unwrap(), [[0, 4], [1, 5], [2, 6]]);
    }

    #[test]
    fn every_core_is_used_before_one_is_shared() {
        assert_eq!(shares(&machine(1, 4, 2), 5).unwrap(), [[0], [4], [1], [2], [3]]);
    }

    #[test]
    fn ranks_spread_over_nodes_and_straddle_none() {
        assert_eq!(shares(&machine(2, 5, 1), 4).unwrap(), [[0, 1], [2, 3], [5, 6], [7, 8]]);
        assert_eq!(shares(&machine(2, 5, 1), 6).unwrap(), [[0], [1], [2], [5], [6], [7]]);
    }

    #[test]
    fn a_share_that_fits_no_node_straddles() {
        assert_eq!(shares(&machine(2, 2, 1), 1).unwrap(), [[0, 1, 2, 3]]);
        assert_eq!(shares(&machine(2, 3, 1), 3).unwrap(), [[0, 1], [2, 3], [4, 5]]);
    }

    #[test]
    fn nodes_numbered_in_turn_are_told_apart() {
        let cpus: Vec<_> =
            (0..4).map(|id| Cpu { package: 0, node: id % 2, core: id, id }).collect();
        assert_eq!(shares(&cpus, 2).unwrap(), [[0, 2], [1, 3]]);
    }

    #[test]
    fn any_mask_gives_disjoint_shares_or_none_when_outnumbered() {
        for mask in 0..1 << 12 {
            let mut cpus = machine(2, 3, 2);
            cpus.retain(|cpu| mask >> cpu.id & 1 == 1);
            assert!(shares(&cpus, cpus.len() + 1).is_none());
            for ranks in 1..=cpus.len() {
                let shares = shares(&cpus, ranks).unwrap();
                assert_eq!(shares.iter().filter(|share| !share.is_empty()).count(), ranks);
                let mut free = mask;
                for id in shares.concat() {
                    assert_eq!(free >> id & 1, 1, "{shares:?} from mask {mask:b}");
                    free ^= 1 << id;
                }
            }
        }
    }
}
