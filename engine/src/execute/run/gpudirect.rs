//! Runs a plan on device memory. Every message goes from NIC to NIC, straight to its place.
//!
//! The call is an all-to-all of even parts, or an all-gather or a broadcast in place. So nothing is
//! reduced, and a sender always knows that place. Each rank leaves its own part where it is.

use std::slice;

use ringfold_transport::{CallMemory, Stop};

use super::{Context, Run};
use crate::execute::Buffers;
use crate::execute::plans::Prepared;
use crate::plan::{Action, Buffer};
use crate::reduce::Form;

impl Run {
    #[cold]
    pub(super) fn advance_on_device(
        &mut self,
        &Prepared { ref plan, ref remote, place: (rank, size), .. }: &Prepared,
        context: &mut Context<'_>,
    ) -> Result<bool, Stop> {
        let work = context.work;
        let (Buffers { input, output }, parts) = (work.buffers, work.parts.as_ref());
        let width = work.call.dtype.bytes(Form::Element);
        let count = parts.map_or(work.call.count, |parts| parts.output.count(size));
        let span = |start: usize| start..start + count * width;
        let from = if work.call.is_pairwise() { input.addr() } else { output.addr() };
        let memory = CallMemory { input: span(from), output: span(output.addr()) };
        // SAFETY: the buffers are ours until the channel has finished or is cancelled.
        unsafe { context.channel.expose(remote, context.tag, &memory) }?;

        self.proceed(plan, context, |run, step, chunk, Context { channel, tag, .. }| {
            let (input_start, start, length) = match parts {
                None => {
                    let elements = run.layout.elements(chunk, &step.blocks);
                    (elements.start, elements.start, elements.len())
                }
                Some(parts) => match parts.slice(plan.shape.cut, &run.layout, step, chunk) {
                    Some(slice) => (slice.input_start, slice.output_start, slice.count),
                    None => return Ok(()),
                },
            };
            let (ours, bytes) = (output.wrapping_add(start * width), length * width);
            // SAFETY: these lie in the exposed buffers, of which a wire takes only the address.
            unsafe {
                match &step.action {
                    Action::Send { from: Buffer::Input, to } => {
                        let part = count / size;
                        let place = (rank * part + input_start % part) * width;
                        let payload = slice::from_raw_parts(input.add(input_start * width), bytes);
                        channel.send_borrowed(to, tag, payload, Some(place))
                    }
                    Action::Send { to, .. } => {
                        let payload = slice::from_raw_parts(ours, bytes);
                        channel.send_borrowed(to, tag, payload, Some(start * width))
                    }
                    Action::Receive { from, .. } => {
                        channel.receive(*from, tag, slice::from_raw_parts_mut(ours, bytes))
                    }
                    Action::Copy => Ok(()),
                    Action::Lend { .. } | Action::Reduce { .. } => unreachable!("only GPUs reduce"),
                }
            }
        })
    }
}
