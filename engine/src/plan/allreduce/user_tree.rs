//! For a program that knows its network better: values go up its tree, and results come down it.
//!
//! Two latencies for each level, and a rank sends `m` to its parent and to each child.

use ringfold_transport::MESSAGE_BYTES_MAX;

use crate::Rank;
use crate::plan::{Buffer, Plan, Shape, Source, block};
use crate::reduce::Form;

/// The children that one step waits for together.
const FAN_IN: usize = 16;

/// A tree over all the ranks.
#[derive(Clone, Debug)]
pub struct Tree {
    parents: Vec<Rank>,
    depths: Vec<usize>,
}

/// Why a list of parents is not a tree.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum TreeError {
    #[error("it lists {0} parents, but there are {1} ranks")]
    Length(usize, usize),
    #[error("the parent of rank {0} is not a rank")]
    Stranger(Rank),
    #[error("ranks {0} and {1} are both their own parents, but a tree has one root")]
    SecondRoot(Rank, Rank),
    #[error("rank {0} is in a cycle; the root must be its own parent, and all must lead to it")]
    Cycle(Rank),
}

impl Tree {
    /// From each rank's parent. The root is its own.
    pub fn new(parents: &[Rank], size: usize) -> Result<Self, TreeError> {
        if parents.len() != size {
            return Err(TreeError::Length(parents.len(), size));
        } else if let Some(rank) = parents.iter().position(|&parent| parent >= size) {
            return Err(TreeError::Stranger(rank));
        }
        let mut roots = (0..size).filter(|&rank| parents[rank] == rank);
        if let (Some(one), Some(other)) = (roots.next(), roots.next()) {
            return Err(TreeError::SecondRoot(one, other));
        }
        let depth = |mut rank: Rank| {
            for depth in 0..size {
                if parents[rank] == rank {
                    return Ok(depth);
                }
                rank = parents[rank];
            }
            Err(TreeError::Cycle(rank))
        };
        Ok(Self {
            parents: parents.into(),
            depths: (0..size).map(depth).collect::<Result<_, _>>()?,
        })
    }

    /// The allreduce of one rank.
    pub fn plan(&self, rank: Rank) -> Plan {
        let (size, depth) = (self.parents.len(), self.depths[rank]);
        let top = self.depths.iter().copied().max().unwrap_or(0);
        let shape = Shape { partials: size > 2, ..Shape::new(1, 2 * top + 1, MESSAGE_BYTES_MAX) };
        let mut plan = Plan::new(shape);
        let parent = Some(self.parents[rank]).filter(|&parent| parent != rank);
        let children: Vec<_> =
            (0..size).filter(|&child| child != rank && self.parents[child] == rank).collect();

        let (mut ours, mut batches) = (Buffer::Input, children.chunks(FAN_IN).peekable());
        while let Some(batch) = batches.next() {
            let form =
                |child| if self.parents.contains(child) { Form::Partial } else { Form::Element };
            let theirs = batch.iter().map(|child| Source::Message(*child, form(child)));
            let sources = [Source::Own(ours)].into_iter().chain(theirs);
            ours = if parent.is_none() && batches.peek().is_none() {
                Buffer::Output
            } else {
                Buffer::Partial
            };
            plan.reduce(top - depth, block(0), sources, ours);
        }
        if let Some(parent) = parent {
            plan.send(top - depth, block(0), ours, [parent]);
            plan.receive(top + depth, block(0), parent);
        }
        plan.send(top + depth, block(0), Buffer::Output, children);
        plan
    }
}
