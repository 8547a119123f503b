//! A short cut through the plans in which a rank sends at most one message to each peer, and then
//! takes at most one from each.
//!
//! For a few bytes, describing a call and interpreting its plan took longer than moving them between
//! cores. This sends and expects the very same messages, so a peer cannot tell. If one of them is late
//! or wrong, the executor takes over where this left off, and does all the waiting and reporting.

mod limits;

use std::mem::MaybeUninit;
use std::slice;

use ringfold_transport::{LocalLinks, Tag};

pub(super) use self::limits::Limits;
use super::Buffers;
use crate::plan::TRADERS_MAX;
use crate::reduce::{Form, Operand, Reducer};
use crate::{Call, Rank};

/// With more, an all-to-all starts to receive before it has sent everything.
const RANKS_MAX: usize = TRADERS_MAX;

/// A valid call, whose messages all have one length.
#[derive(Clone, Copy)]
pub(crate) struct Brief {
    pub(crate) call: Call,
    pub(crate) pattern: Pattern,
    pub(crate) buffers: Buffers,
    /// The elements of a message.
    pub(crate) count: usize,
    /// Their size.
    pub(crate) bytes: usize,
    pub(crate) reducer: Option<Reducer>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Pattern {
    Barrier,
    Allreduce,
    Broadcast(Rank),
    ReduceScatter,
    AllGather,
    AllToAll,
}

/// How many sends were made, before something was not ready.
pub(crate) type Outcome = Result<(), usize>;

/// One rank's way through a call.
struct Dash<'a> {
    brief: &'a Brief,
    links: LocalLinks<'a>,
    rank: Rank,
    size: usize,
    /// By reference, since its address gets out. That of the rest must not, or it could not stay in registers.
    tag: &'a Tag,
}

impl Brief {
    /// # Safety
    /// That of [`Executor::start`](super::Executor::start).
    #[inline(always)]
    pub(super) unsafe fn run(&self, links: LocalLinks<'_>, rank: Rank, tag: &Tag) -> Outcome {
        let is_pairwise = self.pattern == Pattern::AllToAll;
        let tag = &if is_pairwise { self.call.tag_for_part(tag, self.count) } else { *tag };
        let mut dash = Dash { brief: self, size: links.count() + 1, links, rank, tag };
        // SAFETY: the caller's promise.
        unsafe {
            match self.pattern {
                Pattern::Broadcast(root) if root != rank => dash.receive(root).ok_or(0usize)?,
                Pattern::Broadcast(_) => dash.show()?,
                Pattern::Barrier | Pattern::Allreduce | Pattern::AllGather => {
                    dash.show()?;
                    dash.collect(self.buffers.input).ok_or(1usize)?;
                }
                Pattern::ReduceScatter | Pattern::AllToAll => {
                    dash.deal()?;
                    dash.collect(self.buffers.input.add(rank * self.bytes)).ok_or(dash.size - 1)?;
                }
            }
        }
        dash.links.finish();
        Ok(())
    }
}

/// Each of these has the safety conditions of [`Brief::run`].
impl Dash<'_> {
    /// Sends the input to all.
    #[inline(always)]
    unsafe fn show(&mut self) -> Outcome {
        // SAFETY: it is one message long.
        let input = unsafe { slice::from_raw_parts(self.brief.buffers.input, self.brief.bytes) };
        if self.links.send(0..self.size - 1, self.tag, input) { Ok(()) } else { Err(0) }
    }

    /// Sends each peer its part of the input, in the order of the plan.
    #[inline(always)]
    unsafe fn deal(&mut self) -> Outcome {
        let (Brief { buffers, bytes, .. }, mut peer) = (*self.brief, self.rank);
        for sent in 0..self.size - 1 {
            peer = if peer + 1 < self.size { peer + 1 } else { 0 };
            // SAFETY: it has a part for each rank.
            let part = unsafe { slice::from_raw_parts(buffers.input.add(peer * bytes), bytes) };
            let link = self.link(peer);
            if !self.links.send(link..link + 1, self.tag, part) {
                return Err(sent);
            }
        }
        Ok(())
    }

    #[inline(always)]
    unsafe fn receive(&mut self, root: Rank) -> Option<()> {
        let (Brief { buffers, bytes, .. }, link) = (*self.brief, self.link(root));
        self.links.anticipate(link..link + 1, bytes);
        // SAFETY: the output is one message long, and that is read before it is released.
        unsafe {
            buffers.output.copy_from_nonoverlapping(self.links.look(link, self.tag, bytes)?, bytes)
        };
        self.links.release(link);
        Some(())
    }

    /// Reduces all ranks' parts, or puts them in their places, unless one is missing.
    #[inline(always)]
    unsafe fn collect(&mut self, ours: *const u8) -> Option<()> {
        let Brief { pattern, buffers: Buffers { output, .. }, count, bytes, reducer, .. } =
            *self.brief;
        let is_copied = matches!(pattern, Pattern::AllGather | Pattern::AllToAll);
        // SAFETY: the output has a part for each rank. Our own two are the same memory, or disjoint.
        let put = |rank: Rank, part: *const u8| unsafe {
            output.add(rank * bytes).copy_from_nonoverlapping(part, bytes);
        };
        // While the others' are on their way.
        if is_copied && ours != output.wrapping_add(self.rank * bytes) {
            put(self.rank, ours);
        }
        self.links.anticipate(0..self.size - 1, bytes);
        let mut room = [MaybeUninit::uninit(); RANKS_MAX];
        let operands = &mut room[..self.size];
        operands[self.rank].write(Operand { data: ours, form: Form::Element });
        for link in 0..self.size - 1 {
            let (peer, data) =
                (link + usize::from(link >= self.rank), self.links.look(link, self.tag, bytes)?);
            if is_copied {
                put(peer, data);
            } else {
                operands[peer].write(Operand { data, form: Form::Element });
            }
        }
        if let Some(reducer) = reducer {
            // SAFETY: each operand has been written, and no message has been released.
            unsafe {
                let operands = slice::from_raw_parts(operands.as_ptr().cast(), self.size);
                reducer.reduce(operands, &[output], Form::Element, count);
            }
        }
        for link in 0..self.size - 1 {
            self.links.release(link);
        }
        Some(())
    }

    #[inline(always)]
    fn link(&self, peer: Rank) -> usize {
        peer - usize::from(peer > self.rank)
    }
}
