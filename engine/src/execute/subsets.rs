//! Calls among some of a lane's ranks, of which a call on device memory is made.

use std::collections::HashMap;

use super::plans::Plans;
use super::{Among, Work};
use crate::Rank;
use crate::plan::{Chooser, Forced, Planner, Topology};

/// Our host and our rail, once they have been needed.
#[derive(Default)]
pub(super) struct Subsets([Option<Box<Subset>>; 2]);

struct Subset {
    ranks: Vec<Rank>,
    place: Rank,
    topology: Topology,
    planner: Planner,
    chooser: Chooser,
    /// The index of each plan, by algorithm and root.
    plans: HashMap<(usize, Rank), usize>,
}

impl Subsets {
    /// The index of the work's plan, which is built if need be.
    #[cold]
    pub(super) fn plan(&mut self, among: Among, work: &Work, plans: &mut Plans) -> usize {
        let subset = self.0[usize::from(among == Among::Rail)]
            .get_or_insert_with(|| Subset::new(among, plans));
        let algorithm = work.choose(&subset.chooser).algorithm;
        let root = work.call.collective.root().unwrap_or(0);
        *subset.plans.entry((algorithm as usize, root)).or_insert_with(|| {
            let mut plan = subset.planner.plan(algorithm, subset.place, root);
            plan.rename(&subset.ranks);
            plans.push(plan, &subset.topology, subset.place)
        })
    }
}

impl Subset {
    fn new(among: Among, plans: &Plans) -> Box<Self> {
        let (all, rank) = (&plans.topology, plans.rank);
        let (host, place) = all.place(rank);
        let (ranks, place) = match among {
            Among::Rail if place >= all.local_sizes().0 => (vec![rank], 0),
            Among::Rail => (all.hosts().iter().map(|ranks| ranks[place]).collect(), host),
            _ => (all.local_ranks(rank).to_vec(), place),
        };
        let topology = Topology::new(ranks.iter().map(|&rank| all.place(rank).0));
        // The fixed order, so that bits depend neither on a window's size nor on GPUDirect.
        let planner = Planner::new(&topology, true).tuned(plans.planner.tuning);
        let chooser = Chooser::new(&planner, Forced { reproducible: true, ..Forced::default() });
        Box::new(Self { ranks, place, topology, planner, chooser, plans: HashMap::new() })
    }
}
