//! The plans that a rank has used, kept so that a warm call builds nothing.

use crate::Rank;
use crate::plan::{Algorithm, BlockLimit, Plan, Planner, Topology};

/// A plan, with what follows from it on this topology.
pub(super) struct Prepared {
    pub(super) plan: Plan,
    pub(super) limit: BlockLimit,
    /// A call with more bytes writes its results past the cache.
    pub(super) stream_bytes: usize,
    /// Our place among the ranks that run it, and their number.
    pub(super) place: (Rank, usize),
    /// The peers on other hosts.
    pub(super) remote: Vec<Rank>,
    /// The remote peers whose links were not open when we last looked.
    pub(super) unopened: Vec<Rank>,
}

pub(super) struct Plans {
    pub(super) topology: Topology,
    pub(super) planner: Planner,
    pub(super) rank: Rank,
    prepared: Vec<Prepared>,
    /// Indices into `prepared`, by algorithm and then by root.
    index: [Vec<Option<u32>>; Algorithm::COUNT],
}

impl Plans {
    pub(super) fn new(topology: Topology, planner: Planner, rank: Rank) -> Self {
        Self { topology, planner, rank, prepared: Vec::new(), index: Default::default() }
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

    /// Makes this the plan of an algorithm and a root, in place of any that they had.
    pub(super) fn insert(&mut self, algorithm: Algorithm, root: Rank, plan: Plan) -> usize {
        let (name, steps) = (algorithm.name(), plan.steps.len());
        tracing::debug!("rank {}: planned {name}, with {steps} steps", self.rank);
        let prepared = self.prepare(plan, &self.topology, self.rank);
        let by_root = &mut self.index[algorithm as usize];
        by_root.resize(by_root.len().max(root + 1), None);
        let index = *by_root[root].get_or_insert(self.prepared.len() as u32) as usize;
        match self.prepared.get_mut(index) {
            Some(old) => *old = prepared,
            None => self.prepared.push(prepared),
        }
        index
    }

    /// Keeps a plan among some of the ranks, who form this topology, and returns its index.
    pub(super) fn push(&mut self, plan: Plan, among: &Topology, place: Rank) -> usize {
        self.prepared.push(self.prepare(plan, among, place));
        self.prepared.len() - 1
    }

    fn prepare(&self, plan: Plan, among: &Topology, place: Rank) -> Prepared {
        let mut remote = plan.peers();
        remote.retain(|&peer| !self.topology.are_local(self.rank, peer));
        let (limit, place) = (BlockLimit::new(&plan.shape, among), (place, among.size()));
        // Between hosts, results are sent on, and a wire puts them in place itself.
        let stream_bytes =
            if remote.is_empty() { self.planner.tuning.stream_bytes } else { usize::MAX };
        Prepared { limit, stream_bytes, place, plan, unopened: remote.clone(), remote }
    }

    #[cold]
    fn build(&mut self, algorithm: Algorithm, root: Rank) -> usize {
        self.insert(algorithm, root, self.planner.plan(algorithm, self.rank, root))
    }
}
