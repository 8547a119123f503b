//! Two steps in one pass: a receive from a local peer, and a send back to it.

use std::slice;

use ringfold_transport::Tag;
use ringfold_transport::shm::Trade;

use super::{Context, Extent, Run};
use crate::plan::{Action, Buffer, Cut, Plan, Step};
use crate::reduce::Form;

impl Run {
    /// Does the step in hand and the next, if they are such a pair and nothing holds them up.
    #[inline]
    pub(super) fn trade(&self, plan: &Plan, index: usize, context: &mut Context<'_>) -> bool {
        let Some([receive, send]) = plan.steps[index..].first_chunk() else { return false };
        let Action::Receive { from: peer, into: Buffer::Output } = receive.action else {
            return false;
        };
        let lend = match &send.action {
            &Action::Lend { from: Buffer::Input, to } if to == peer => true,
            Action::Send { from: Buffer::Input, to } if *to == [peer] => false,
            _ => return false,
        };
        let find = |step| self.find(plan, step, context);
        // With one stage they would be of one chunk, and in place the same memory.
        let Some(((into, expected), (from, tag))) =
            find(receive).zip(find(send)).filter(|_| receive.stage != send.stage)
        else {
            return false;
        };
        let mut memory = |buffer, extent| {
            let start = self.address(buffer, extent, &mut context.workspace.scratch);
            (start, self.bytes(extent, Form::Element))
        };
        let ((target, wanted), (source, given)) =
            (memory(Buffer::Output, &into), memory(Buffer::Input, &from));
        // SAFETY: both lie in the call's buffers, and slices of different chunks do not overlap.
        let (target, source) = unsafe {
            (slice::from_raw_parts_mut(target, wanted), slice::from_raw_parts(source, given))
        };
        let (receive, send) = ((&expected, target), (&tag, source));
        wanted == given
            && context.channel.trade(peer, Trade { receive, send, lend, stores: self.stores })
    }

    /// What a step works on in this tick, and the tag of its message, unless it is not due.
    fn find(&self, plan: &Plan, step: &Step, context: &Context<'_>) -> Option<(Extent, Tag)> {
        let (Context { tag, work, .. }, chunk) = (context, self.chunk(step)?);
        let Some(parts) = work.parts.as_ref().filter(|_| plan.shape.cut != Cut::Whole) else {
            return Some((self.extent(plan, step, chunk), **tag));
        };
        let slice = parts.slice(plan.shape.cut, &self.layout, step, chunk)?;
        let is_pairwise = plan.shape.cut == Cut::Pairs;
        let tag = if is_pairwise { work.call.tag_for_part(tag, slice.part_count) } else { **tag };
        Some((Extent::of(&slice), tag))
    }
}
