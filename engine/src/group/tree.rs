//! The ranks agree on a tree of the program's own.

use super::Group;
use super::vote::HUGE;
use crate::plan::Tree;
use crate::{Error, ErrorKind, Motion, Rank, Result};

impl Group {
    /// Makes allreduce follow the tree in which these are the ranks' parents. No parents, no tree.
    /// A tree that is refused is refused on every rank, and changes nothing.
    pub fn set_tree(&mut self, parents: &[Rank]) -> Result<()> {
        let size = self.size();
        let padded = parents.iter().copied().chain(std::iter::repeat(0)).take(size);
        let claims: Vec<_> = [parents.len()].into_iter().chain(padded).collect();
        if let Some((index, sides)) = self.disagreement(Motion::SetTree, &claims)? {
            let subject = match index.checked_sub(1) {
                Some(rank) => format!("the parent of rank {rank}"),
                None => "the number of parents".into(),
            };
            let [one, other] = sides.map(|(rank, value)| match value {
                HUGE => format!("out of range on rank {rank}"),
                _ => format!("{value} on rank {rank}"),
            });
            let message = format!("the ranks set different trees: {subject} is {one}, but {other}");
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        let tree = (!parents.is_empty()).then(|| Tree::new(parents, size)).transpose();
        let tree = tree.map_err(|why| Error::invalid(format!("that is not a tree: {why}")))?;
        self.state.lane.set_tree(tree.as_ref());
        Ok(())
    }
}
