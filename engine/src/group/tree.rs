//! The ranks agree on a tree of the program's own.

use super::Group;
use crate::plan::Tree;
use crate::reduce::DType;
use crate::{Call, Collective, Error, ErrorKind, Motion, Rank, Result};

/// Stands for any number that is too large to matter.
const HUGE: u32 = u32::MAX;

/// A rank, and what it says.
type Claim = (Rank, u32);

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
        self.state.peers.iter_mut().for_each(|peers| peers.executor.set_tree(tree.as_ref()));
        Ok(())
    }

    /// The first claim that differs between ranks, with two of them and what they claim.
    fn disagreement(
        &mut self,
        motion: Motion,
        claims: &[usize],
    ) -> Result<Option<(usize, [Claim; 2])>> {
        // The greatest of the complements gives the least claim. Each is signed by its rank.
        let signed = |value: u32| u64::from(value) << 32 | self.rank() as u64;
        let values = claims.iter().map(|&claim| u32::try_from(claim).unwrap_or(HUGE));
        let mut ballots: Vec<_> = values.map(|value| [signed(!value), signed(value)]).collect();
        let call = Call {
            collective: Collective::Vote(motion),
            dtype: DType::U64,
            count: 2 * claims.len(),
        };
        let buffer = ballots.as_mut_ptr().cast();
        // SAFETY: the buffer is ours, and holds that many.
        unsafe { self.call(&call, buffer, buffer) }?;
        let read = |ballot: u64| (ballot as u32 as Rank, (ballot >> 32) as u32);
        let extremes =
            ballots.into_iter().map(|[least, most]| [(read(least).0, !read(least).1), read(most)]);
        Ok(extremes.enumerate().find(|(_, [least, most])| least.1 != most.1))
    }
}
