//! Brings every rank's state to that of the most advanced.

use super::{Change, Group};
use crate::reduce::{DType, Form};
use crate::{Error, ErrorKind, Motion, Result};

/// One array of a rank's state.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Part {
    pub data: *mut u8,
    pub count: usize,
    pub dtype: DType,
}

impl Part {
    fn bytes(&self) -> usize {
        self.count.saturating_mul(self.dtype.bytes(Form::Element))
    }
}

impl Group {
    /// Copies `progress` and `parts` from the rank that holds the job's state and has the most
    /// progress; of equals, the lowest. If a member is lost meanwhile, it recovers and starts again.
    /// A rank's own state is untouched until all of the new one has arrived.
    ///
    /// # Safety
    /// Unless it is null, which is refused, each part can be read and written for its elements, and
    /// nothing else uses it until this returns.
    pub unsafe fn sync_state(&mut self, progress: &mut u64, parts: &[Part]) -> Result<Change> {
        self.check_whole("sync_state")?;
        if let Some(index) = parts.iter().position(|part| part.count > 0 && part.data.is_null()) {
            return Err(self.refuse(format!("part {index} of the state is a null pointer")));
        }
        let mut change = self.unchanged();
        loop {
            // SAFETY: the caller's promise.
            match unsafe { self.transfer(progress, parts) } {
                Err(error) if error.kind() == ErrorKind::PeerLost => change = self.mend()?,
                outcome => return outcome.map(|()| change),
            }
            if change.detached {
                return Ok(change);
            }
        }
    }

    unsafe fn transfer(&mut self, progress: &mut u64, parts: &[Part]) -> Result<()> {
        let bytes = parts.iter().map(Part::bytes).fold(0, usize::saturating_add);
        let mut staged = Vec::new();
        let has_room = self.size() == 1 || staged.try_reserve_exact(bytes).is_ok();
        let (source, most) = self.elect(*progress, parts, has_room)?;
        if self.size() > 1 {
            let parts = parts.iter().filter(|part| part.count > 0);
            if self.rank() == source {
                // SAFETY: the caller's promise.
                let view =
                    |part: &Part| unsafe { std::slice::from_raw_parts(part.data, part.bytes()) };
                parts.clone().for_each(|part| staged.extend_from_slice(view(part)));
            }
            staged.resize(bytes, 0);
            self.broadcast_bytes(&mut staged, source)?;
            let mut rest = &staged[..];
            for part in parts.filter(|_| self.rank() != source) {
                let piece;
                (piece, rest) = rest.split_at(part.bytes());
                // SAFETY: the caller's promise, and `staged` is our own.
                unsafe { part.data.copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
            }
        }
        (*progress, self.state.holds_state) = (most, true);
        Ok(())
    }

    /// The source and its progress. All ranks get the same errors, which leave the group whole.
    fn elect(&mut self, progress: u64, parts: &[Part], has_room: bool) -> Result<(usize, u64)> {
        let words = parts.iter().flat_map(|part| [part.count as u64, part.dtype as u64]);
        let shape = crate::call::digest(words) >> 33;
        if let Some((_, [(one, _), (other, _)])) =
            self.disagreement(Motion::SyncState, &[shape as usize])?
        {
            let message = format!(
                "the state of rank {one} differs from that of rank {other} in the number, lengths or types of its parts"
            );
            return Err(Error::new(ErrorKind::Mismatch, message));
        }
        let (holds, from_last) = (self.state.holds_state, (self.size() - self.rank()) as u64);
        let ballot = |applies: bool, value: u64| if applies { value } else { 0 };
        let mut ballots = [ballot(holds, progress), ballot(!has_room, from_last)];
        self.vote(Motion::SyncState, &mut ballots)?;
        let [most, cramped] = ballots;
        if cramped > 0 {
            let rank = self.size() - cramped as usize;
            let message = format!("rank {rank} has no memory for a second copy of the state");
            return Err(Error::new(ErrorKind::System, message).blaming(rank));
        }
        let mut source = [ballot(holds && progress == most, from_last)];
        self.vote(Motion::SyncState, &mut source)?;
        let lost = "every rank that held the job's state is gone, and only newcomers are left";
        match source {
            [0] => Err(Error::new(ErrorKind::StateLost, lost)),
            [from_last] => Ok((self.size() - from_last as usize, most)),
        }
    }
}
