//! Divides CPUs between ranks. A pure function of the topology.

use super::topology::Cpu;

/// The CPU ids of each rank, or `None` if ranks outnumber CPUs.
///
/// While there are enough physical cores, every rank gets the same number of whole ones. Beyond
/// that, ranks get threads, and as few as possible share a core. What does not divide evenly stays
/// unused: a collective runs at the pace of its slowest rank, so a larger share would gain nothing.
pub(super) fn shares(cpus: &[Cpu], ranks: usize) -> Option<Vec<Vec<usize>>> {
    if ranks == 0 || ranks > cpus.len() {
        return None;
    }
    let mut cpus = cpus.to_vec();
    cpus.sort_unstable();
    let cores: Vec<&[Cpu]> = cpus.chunk_by(|a, b| a.core == b.core).collect();
    let domain = |core: &[Cpu]| (core[0].package, core[0].node);
    let shares: Vec<Vec<Cpu>> = if ranks <= cores.len() {
        let domains: Vec<_> = cores.chunk_by(|a, b| domain(a) == domain(b)).collect();
        deal(&domains, ranks).iter().map(|cores| cores.concat()).collect()
    } else {
        deal(&cores, ranks)
    };
    Some(shares.iter().map(|share| share.iter().map(|cpu| cpu.id).collect()).collect())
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
