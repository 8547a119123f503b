//! Brings every rank's state to that of the most advanced.

use super::{Change, Group};
use crate::reduce::{DType, Form};
use crate::{Error, ErrorKind, Motion, Result, device};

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
            staged.resize(bytes, 0);
            let is_source = self.rank() == source;
            // SAFETY: the caller's promise, and `staged` is our own.
            let read = |part: &Part, copy: &mut [u8]| unsafe { device::read(part.data, copy) };
            // SAFETY: as above.
            let write = |part: &Part, copy: &mut [u8]| unsafe { device::write(copy, part.data) };
            if is_source {
                each_part(parts, &mut staged, read).map_err(|why| self.refuse(why))?;
            }
            self.broadcast_bytes(&mut staged, source)?;
            if !is_source {
                each_part(parts, &mut staged, write).map_err(|why| self.refuse(why))?;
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

/// Pairs each part that is not empty with its place in a copy of them all.
fn each_part(
    parts: &[Part],
    mut all: &mut [u8],
    copy: impl Fn(&Part, &mut [u8]) -> Result<(), String>,
) -> Result<(), String> {
    parts.iter().enumerate().filter(|(_, part)| part.count > 0).try_for_each(|(index, part)| {
        let place = all.split_off_mut(..part.bytes()).expect("there is room for all");
        copy(part, place).map_err(|why| format!("cannot copy part {index} of the state: {why}"))
    })
}
