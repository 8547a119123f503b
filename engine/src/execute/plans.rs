//! The plans that a rank has used, kept so that a warm call builds nothing.

use crate::Rank;
use crate::plan::{Algorithm, BlockLimit, Plan, Topology};

/// A plan, with what follows from it on this topology.
pub(super) struct Prepared {
    pub(super) plan: Plan,
    pub(super) limit: BlockLimit,
    /// The remote peers whose links were not open when we last looked.
    pub(super) unopened: Vec<Rank>,
}

pub(super) struct Plans {
    topology: Topology,
    rank: Rank,
    prepared: Vec<Prepared>,
    /// Indices into `prepared`, by algorithm and then by root.
    index: [Vec<Option<u32>>; Algorithm::COUNT],
}

impl Plans {
    pub(super) fn new(topology: Topology, rank: Rank) -> Self {
        Self { topology, rank, prepared: Vec::new(), index: Default::default() }
    }

    /// The index of a plan, which is built if need be.
    #[inline]
    pub(super) fn find(&mut self, algorithm: Algorithm, root: Rank) -> usize {
        match self.index[algorithm as usize].get(root) {
            Some(&Some(index)) => index as usize,
            _ => self.build(algorithm, root),
        }
    }

    #[inline]
    pub(super) fn get(&mut self, index: usize) -> &mut Prepared {
        &mut self.prepared[index]
    }

    #[cold]
    fn build(&mut self, algorithm: Algorithm, root: Rank) -> usize {
        let plan = algorithm.plan(&self.topology, self.rank, root);
        tracing::debug!(
            "rank {}: first use of {}, with {} steps",
            self.rank,
            algorithm.name(),
            plan.steps.len()
        );
        let mut unopened = plan.peers();
        unopened.retain(|&peer| !self.topology.are_local(self.rank, peer));
        let by_root = &mut self.index[algorithm as usize];
        by_root.resize(by_root.len().max(root + 1), None);
        by_root[root] = Some(self.prepared.len() as u32);
        self.prepared.push(Prepared {
            limit: BlockLimit::new(&plan.shape, &self.topology),
            plan,
            unopened,
        });
        self.prepared.len() - 1
    }
}
