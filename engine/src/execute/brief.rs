//! A short cut through the plans in which a rank sends at most one message to each peer, and then
//! takes at most one from each.
//!
//! For a few bytes, interpreting a plan took longer than moving them between cores. This sends and
//! expects the very same messages, so a peer cannot tell. If one of them is late or wrong, the
//! executor takes over where this left off, and does all the waiting and reporting.

use std::slice;

use ringfold_transport::{Flock, Tag};

use super::{Buffers, Work};
use crate::plan::{Algorithm, Division, LEAD, Parts};
use crate::reduce::{Form, Operand};
use crate::{Call, Rank};

/// Messages of this size are one chunk of each such plan.
const BYTES_MAX: usize = 4 << 10;
/// With more, an all-to-all starts to receive before it has sent everything.
pub(super) const RANKS_MAX: usize = LEAD + 1;

/// A call that might take the short cut.
pub(super) struct Brief<'a> {
    pub(super) flock: Flock<'a>,
    pub(super) rank: Rank,
    /// One for each rank.
    pub(super) operands: &'a mut [Operand],
    pub(super) work: &'a Work,
}

/// How many of the plan's first steps were done, before something was not ready.
type Outcome = Result<(), usize>;

impl Brief<'_> {
    /// For a call on one array.
    ///
    /// # Safety
    /// That of [`Executor::start`](super::Executor::start).
    #[inline(always)]
    pub(super) unsafe fn whole(mut self, algorithm: Algorithm, tag: &Tag) -> Outcome {
        let Work { call, buffers: Buffers { input, output }, .. } = *self.work;
        let bytes = Some(call.bytes()).filter(|&bytes| bytes <= BYTES_MAX).ok_or(0usize)?;
        // SAFETY: the caller's promise, and a message is read before it is released.
        unsafe {
            match (algorithm, call.collective.root()) {
                (Algorithm::FlatBroadcast, Some(root)) if root != self.rank => {
                    let link = self.link(root);
                    let theirs = self.flock.look(link, tag, bytes).ok_or(0usize)?;
                    output.copy_from_nonoverlapping(theirs, bytes);
                    self.flock.release(link);
                }
                (Algorithm::FlatBroadcast, _) => self.show(tag, input, bytes)?,
                (Algorithm::OneRound | Algorithm::FlatBarrier, _) => {
                    self.show(tag, input, bytes)?;
                    self.collect(tag, input, bytes).ok_or(1usize)?;
                    self.reduce(call.count);
                    self.flock.release_all();
                }
                _ => return Err(0),
            }
        }
        self.flock.finish();
        Ok(())
    }

    /// For a call whose parts are all of one length.
    ///
    /// # Safety
    /// That of [`Self::whole`].
    pub(super) unsafe fn in_parts(
        mut self,
        algorithm: Algorithm,
        parts: &Parts,
        tag: &Tag,
    ) -> Outcome {
        let Work { call, buffers: Buffers { input, output }, .. } = *self.work;
        let count = match (algorithm, &parts.input, &parts.output) {
            (Algorithm::FlatReduceScatter, &Division::Even(count), _)
            | (Algorithm::FlatAllGather, _, &Division::Even(count))
            | (Algorithm::PairwiseAllToAll, &Division::Even(count), Division::Even(_)) => count,
            _ => return Err(0),
        };
        let bytes = count * call.dtype.bytes(Form::Element);
        if bytes > BYTES_MAX {
            return Err(0);
        }
        let pairwise = Tag { call: Call { count, ..call }.signature(), ..*tag };
        let (rank, size) = (self.rank, self.operands.len());
        // An all-to-all has a step after each send, which waits for the next tick.
        let (tag, stride) = if call.is_pairwise() { (&pairwise, 2) } else { (tag, 1) };
        // SAFETY: the caller's promise, and a message is read before it is released. A rank's own
        // parts are the same memory, or disjoint.
        unsafe {
            let (ours, steps) = if algorithm == Algorithm::FlatAllGather {
                self.show(tag, input, bytes).map(|()| (input, 1))?
            } else {
                for (done, peer) in (rank + 1..size).chain(0..rank).enumerate() {
                    let part = slice::from_raw_parts(input.add(peer * bytes), bytes);
                    self.flock
                        .hand(self.link(peer), tag, part)
                        .then_some(())
                        .ok_or(done * stride)?;
                }
                (input.add(rank * bytes), (size - 1) * stride)
            };
            self.collect(tag, ours, bytes).ok_or(steps)?;
            self.reduce(count);
            for (peer, part) in
                self.operands.iter().enumerate().filter(|_| self.work.reducer.is_none())
            {
                output.add(peer * bytes).copy_from(part.data, bytes);
            }
        }
        self.flock.release_all();
        self.flock.finish();
        Ok(())
    }

    #[inline(always)]
    unsafe fn show(&mut self, tag: &Tag, data: *const u8, bytes: usize) -> Outcome {
        // SAFETY: the caller's promise.
        self.flock.show(tag, unsafe { slice::from_raw_parts(data, bytes) }).then_some(()).ok_or(0)
    }

    /// Finds every rank's operand.
    #[inline(always)]
    fn collect(&mut self, tag: &Tag, ours: *const u8, bytes: usize) -> Option<()> {
        self.operands[self.rank].data = ours;
        for link in 0..self.operands.len() - 1 {
            self.operands[link + usize::from(link >= self.rank)].data =
                self.flock.look(link, tag, bytes)?;
        }
        Some(())
    }

    /// If the call is a reduction.
    #[inline(always)]
    unsafe fn reduce(&self, count: usize) {
        if let Some(reducer) = self.work.reducer {
            // SAFETY: the caller's promise.
            unsafe {
                reducer.reduce(self.operands, &[self.work.buffers.output], Form::Element, count)
            };
        }
    }

    #[inline(always)]
    fn link(&self, peer: Rank) -> usize {
        peer - usize::from(peer > self.rank)
    }
}
