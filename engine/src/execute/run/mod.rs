//! Runs the steps of one plan on real memory.
//!
//! This file runs those of a call on two plain arrays. `parts`, `packed` and `gpudirect` each do so for
//! another kind of call, and `trade` makes one step of two.

mod gpudirect;
mod packed;
mod parts;
mod trade;
mod workspace;

use std::ops::Range;
use std::{ptr, slice};

use ringfold_transport::shm::Stores;
use ringfold_transport::{CallMemory, Channel, Stop, Tag};

pub(super) use self::workspace::Workspace;
use super::plans::Prepared;
use super::{Buffers, Work};
use crate::plan::{Action, Buffer, Cut, Layout, Plan, Slice, Source, Step};
use crate::reduce::{DType, Form, Operand};
use crate::{Call, Collective};

/// A call of this size exposes its buffers to its wires. That costs a message to each peer and, for
/// a send that borrows, the wait for an acknowledgement, where a smaller call is better off copying.
const EXPOSED_BYTES_MIN: usize = 64 << 10;

/// A place in a plan. All the state of a run is here, so it can stop at any step.
pub(super) struct Run {
    buffers: Buffers,
    bytes: usize,
    dtype: DType,
    layout: Layout,
    /// How results are copied to the output.
    stores: Stores,
    /// Whether it is a pipeline over plain arrays.
    may_trade: bool,
    tick: usize,
    step: usize,
}

/// What the steps of one call share.
pub(super) struct Context<'a> {
    pub(super) channel: &'a mut Channel,
    pub(super) workspace: &'a mut Workspace,
    pub(super) tag: &'a Tag,
    pub(super) work: &'a Work,
}

/// The elements that a step works on in this tick.
struct Extent {
    input_start: usize,
    output_start: usize,
    count: usize,
    /// Where they are in the scratch, if partials are kept there.
    scratch_start: Option<usize>,
}

impl Extent {
    #[inline]
    fn of(&Slice { input_start, output_start, count, .. }: &Slice) -> Self {
        Self { input_start, output_start, count, scratch_start: None }
    }

    fn is_in_scratch(&self, buffer: Buffer) -> bool {
        buffer == Buffer::Partial && self.scratch_start.is_some()
    }
}

impl Run {
    /// The call is the work's own, or a barrier that comes before it.
    ///
    /// # Safety
    /// The work's buffers hold the call's elements, and are ours until the last use of the run.
    #[inline]
    pub(super) unsafe fn new(prepared: &Prepared, call: &Call, work: &Work) -> Self {
        let (shape, limit) = (&prepared.plan.shape, prepared.limit);
        let layout = match work.parts.as_ref().filter(|_| shape.cut != Cut::Whole) {
            None => Layout::new(shape, limit, call.dtype, call.count),
            Some(parts) => Layout::of_parts(shape, limit, call.dtype, parts.longest()),
        };
        let is_plain = work.pieces.is_none() && work.narrow.is_none() && work.role.is_none();
        let may_trade = is_plain && layout.chunks > 1;
        let is_streamed = may_trade
            && work.footprint(prepared.place.1).is_some_and(|bytes| bytes > prepared.stream_bytes);
        Self {
            buffers: work.buffers,
            bytes: call.bytes(),
            dtype: call.dtype,
            layout,
            stores: if is_streamed { Stores::Streamed } else { Stores::Cached },
            may_trade,
            tick: 0,
            step: 0,
        }
    }

    /// For the first so many sends, which have been made by other means. Nothing else comes before
    /// them in the first tick.
    pub(super) fn skip_sends(&mut self, plan: &Plan, sends: usize) {
        let steps = plan.steps.iter().enumerate();
        let made = steps.filter(|(_, step)| matches!(step.action, Action::Send { .. })).take(sends);
        self.step = made.last().map_or(0, |(index, _)| index + 1);
    }

    /// Changes whenever a step is done.
    #[inline]
    pub(super) fn position(&self) -> (usize, usize) {
        (self.tick, self.step)
    }

    /// Runs until a step blocks or the plan is finished, and says which. A call of many chunks
    /// also returns after each tick. `after_reducing` can veto going on from a reduction.
    #[inline]
    pub(super) fn advance(
        &mut self,
        prepared @ Prepared { plan, remote, .. }: &Prepared,
        context: &mut Context<'_>,
        after_reducing: impl Fn(&Channel) -> Result<(), Stop>,
    ) -> Result<bool, Stop> {
        if context.work.role.as_ref().is_some_and(|role| role.is_gpudirect) {
            return self.advance_on_device(prepared, context);
        } else if plan.shape.cut != Cut::Whole {
            return self.advance_in_parts(prepared, context);
        }
        let is_packed = context.work.pieces.is_some() || context.work.narrow.is_some();
        if self.bytes >= EXPOSED_BYTES_MIN {
            // A peer's elements may be in one array, and it then waits to hear of ours.
            let span = |start: usize| if is_packed { 0..0 } else { start..start + self.bytes };
            let Buffers { input, output } = self.buffers;
            let is_sent_results = !matches!(context.work.call.collective, Collective::Reduce(..));
            let output = if is_sent_results { span(output as usize) } else { 0..0 };
            let memory = CallMemory { input: span(input as usize), output };
            // SAFETY: the buffers are ours until the channel has finished or is cancelled.
            unsafe { context.channel.expose(remote, context.tag, &memory) }?;
        }
        self.proceed(plan, context, |run, step, chunk, context| {
            let extent = &run.extent(plan, step, chunk);
            match is_packed {
                true => run.perform_packed(step, extent, context)?,
                false => run.perform(step, extent, context)?,
            }
            match step.action {
                Action::Reduce { .. } => after_reducing(context.channel),
                _ => Ok(()),
            }
        })
    }

    /// Has `perform` do each step that is due, on its chunk.
    #[inline(always)]
    fn proceed(
        &mut self,
        plan: &Plan,
        context: &mut Context<'_>,
        perform: impl Fn(&Self, &Step, usize, &mut Context<'_>) -> Result<(), Stop>,
    ) -> Result<bool, Stop> {
        let ticks = self.layout.chunks + plan.shape.stages - 1;
        while self.tick < ticks {
            while let Some(step) = plan.steps.get(self.step) {
                match self.chunk(step) {
                    Some(_) if self.may_trade && self.trade(plan, self.step, context) => {
                        self.step += 1
                    }
                    Some(chunk) => perform(self, step, chunk, context)?,
                    None => {}
                }
                self.step += 1;
            }
            (self.tick, self.step) = (self.tick + 1, 0);
            if self.tick < self.layout.chunks {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// The one that a step works on in this tick, if any.
    #[inline]
    fn chunk(&self, step: &Step) -> Option<usize> {
        Some(self.tick.wrapping_sub(step.stage)).filter(|&chunk| chunk < self.layout.chunks)
    }

    #[inline]
    fn extent(&self, plan: &Plan, step: &Step, chunk: usize) -> Extent {
        let Range { start, end } = self.layout.elements(chunk, &step.blocks);
        let scratch_start = self.layout.scratch_start(&plan.shape, chunk, step.blocks.start);
        Extent { input_start: start, output_start: start, count: end - start, scratch_start }
    }

    #[inline(always)]
    fn perform(&self, step: &Step, extent: &Extent, context: &mut Context<'_>) -> Result<(), Stop> {
        let Context { channel, workspace, tag, .. } = context;
        let mut memory = |buffer| {
            (
                self.address(buffer, extent, &mut workspace.scratch),
                self.bytes(extent, buffer.form()),
            )
        };
        match &step.action {
            Action::Send { from, to } => {
                let (start, bytes) = memory(*from);
                // A checked plan sends from the output only what may land in the peers' at once.
                let place = (*from == Buffer::Output).then(|| self.offset(extent));
                // SAFETY: an extent lies inside the call's buffers, which are ours until the channel
                // is flushed or cancelled. We reclaim whatever we write to before that.
                unsafe {
                    channel.send_borrowed(to, tag, slice::from_raw_parts(start, bytes), place)
                }
            }
            Action::Lend { from, to } => {
                let (start, bytes) = memory(*from);
                // SAFETY: an extent lies inside the call's buffers, which are ours.
                channel.lend(*to, tag, unsafe { slice::from_raw_parts(start, bytes) })
            }
            Action::Receive { from, into } => {
                let (start, bytes) = memory(*into);
                channel.reclaim(ptr::slice_from_raw_parts(start, bytes))?;
                // SAFETY: as above. No wire borrows it now, and a checked plan never writes to the input.
                let target = unsafe { slice::from_raw_parts_mut(start, bytes) };
                channel.receive_with(*from, tag, target, self.stores)
            }
            Action::Copy => {
                let ((input, _), (output, bytes)) = (memory(Buffer::Input), memory(Buffer::Output));
                if input != output {
                    channel.reclaim(ptr::slice_from_raw_parts(output, bytes))?;
                    // SAFETY: as above, and the rank's own parts are the same memory or disjoint.
                    let (output, input) = unsafe {
                        (
                            slice::from_raw_parts_mut(output, bytes),
                            slice::from_raw_parts(input, bytes),
                        )
                    };
                    self.stores.copy(output, input);
                }
                Ok(())
            }
            Action::Reduce { sources, into, write_back } => {
                self.reduce(sources, *into, *write_back, extent, context)
            }
        }
    }

    #[inline(always)]
    fn reduce(
        &self,
        sources: &[Source],
        into: Buffer,
        write_back: bool,
        extent: &Extent,
        context: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let Context { channel, workspace, tag, work } = context;
        let Workspace { scratch, operands, targets, peers, .. } = workspace;
        operands.clear();
        targets.clear();
        targets.push(self.address(into, extent, scratch));
        for &source in sources {
            operands.push(match source {
                Source::Own(buffer) => {
                    Operand { data: self.address(buffer, extent, scratch), form: buffer.form() }
                }
                Source::Message(peer, form) => {
                    let data = channel.peek(peer, tag, self.bytes(extent, form))?.cast::<u8>();
                    if write_back {
                        channel.check_room(peer)?;
                        targets.push(data);
                    }
                    Operand { data, form }
                }
                Source::Peer(peer) => {
                    let (Buffers { input, output }, offset) = (peers[peer], self.offset(extent));
                    if write_back {
                        targets.push(output.wrapping_add(offset));
                    }
                    Operand { data: input.wrapping_add(offset), form: Form::Element }
                }
            });
        }
        channel.reclaim(ptr::slice_from_raw_parts(targets[0], self.bytes(extent, into.form())))?;
        let reducer = work.reducer.as_ref().expect("only reductions reduce");
        // SAFETY: each pointer is to the extent's elements in a buffer of ours, in a message not
        // yet released, or in a buffer on offer. Two of them are equal or do not overlap.
        unsafe { reducer.reduce(operands, targets, into.form(), extent.count) };
        for peer in sources.iter().filter_map(Source::sender) {
            if write_back { channel.reply(peer, tag)? } else { channel.release(peer) }
        }
        Ok(())
    }

    #[inline]
    fn address(&self, buffer: Buffer, extent: &Extent, scratch: &mut Box<[u8]>) -> *mut u8 {
        let start = match (buffer, extent.scratch_start) {
            (Buffer::Input, _) => {
                let offset = extent.input_start * self.dtype.bytes(Form::Element);
                return self.buffers.input.wrapping_add(offset).cast_mut();
            }
            (Buffer::Output, _) | (Buffer::Partial, None) => {
                return self.buffers.output.wrapping_add(self.offset(extent));
            }
            (Buffer::Partial, Some(start)) => start,
            (Buffer::Bin(bin), _) => self.layout.bin_start(bin),
        };
        let offset = start * self.dtype.bytes(Form::Partial);
        assert!(offset + self.bytes(extent, Form::Partial) <= scratch.len());
        (&raw mut **scratch).cast::<u8>().wrapping_add(offset)
    }

    /// In the output.
    #[inline]
    fn offset(&self, extent: &Extent) -> usize {
        extent.output_start * self.dtype.bytes(Form::Element)
    }

    #[inline]
    fn bytes(&self, extent: &Extent, form: Form) -> usize {
        extent.count * self.dtype.bytes(form)
    }
}
