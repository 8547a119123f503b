//! How ranks agree on a few numbers, on behalf of a call that is no collective itself.

use super::Group;
use crate::reduce::DType;
use crate::{Call, Collective, Motion, Rank, Result};

/// Stands for any number that is too large to matter.
pub(super) const HUGE: u32 = u32::MAX;

/// A rank, and what it says.
type Claim = (Rank, u32);

impl Group {
    /// Replaces each ballot by the greatest of all ranks'.
    #[inline]
    pub(super) fn vote(&mut self, motion: Motion, ballots: &mut [u64]) -> Result<()> {
        let call = Call::new(Collective::Vote(motion), DType::U64, ballots.len());
        let buffer = ballots.as_mut_ptr().cast();
        // SAFETY: the buffer is ours, and holds that many.
        unsafe { self.call(&call, buffer, buffer) }
    }

    pub(super) fn broadcast_bytes(&mut self, bytes: &mut [u8], root: Rank) -> Result<()> {
        let call = Call::new(Collective::Broadcast(root), DType::U8, bytes.len());
        let buffer = bytes.as_mut_ptr();
        // SAFETY: as above.
        unsafe { self.call(&call, buffer, buffer) }
    }

    /// The first claim that differs between ranks, with two of them and what they claim.
    pub(super) fn disagreement(
        &mut self,
        motion: Motion,
        claims: &[usize],
    ) -> Result<Option<(usize, [Claim; 2])>> {
        // The greatest of the complements gives the least claim. Each is signed by its rank.
        let signed = |value: u32| u64::from(value) << 32 | self.rank() as u64;
        let values = claims.iter().map(|&claim| u32::try_from(claim).unwrap_or(HUGE));
        let mut ballots: Vec<_> = values.map(|value| [signed(!value), signed(value)]).collect();
        self.vote(motion, ballots.as_flattened_mut())?;
        let read = |ballot: u64| (ballot as u32 as Rank, (ballot >> 32) as u32);
        let extremes =
            ballots.into_iter().map(|[least, most]| [(read(least).0, !read(least).1), read(most)]);
        Ok(extremes.enumerate().find(|(_, [least, most])| least.1 != most.1))
    }
}
