//! Runs a plan whose blocks are slices of parts.

use ringfold_transport::{CallMemory, LinkError, Stop};

use super::{Context, EXPOSED_BYTES_MIN, Extent, Run};
use crate::execute::plans::Prepared;
use crate::plan::{Cut, Parts, Step};
use crate::reduce::Form;
use crate::{Call, Collective, Rank};

impl Run {
    /// Like [`Run::advance`], and kept apart so that an allreduce pays nothing for it.
    #[inline(never)]
    pub(super) fn advance_in_parts(
        &mut self,
        prepared @ Prepared { plan, remote, .. }: &Prepared,
        context: &mut Context<'_>,
    ) -> Result<bool, Stop> {
        let (cut, parts) = (plan.shape.cut, context.work.parts.as_ref().expect("a call in parts"));
        if !remote.is_empty() && self.position() == (0, 0) {
            expose(prepared, parts, context)?;
        }
        self.proceed(plan, context, |run, step, chunk, context| {
            let Some(slice) = parts.slice(cut, &run.layout, step, chunk) else { return Ok(()) };
            match cut {
                Cut::Pairs => {
                    run.perform_for_pair(step, &Extent::of(&slice), slice.part_count, context)
                }
                _ => run.perform(step, &Extent::of(&slice), context),
            }
        })
    }

    fn perform_for_pair(
        &self,
        step: &Step,
        extent: &Extent,
        count: usize,
        Context { channel, workspace, tag, work }: &mut Context<'_>,
    ) -> Result<(), Stop> {
        let tag = &work.call.tag_for_part(tag, count);
        let mut outcome =
            self.perform(step, extent, &mut Context { channel, workspace, tag, work });
        if let Err(Stop::Failed(_, error)) = &mut outcome
            && let LinkError::Unexpected(found) = &mut **error
            && found.sequence == tag.sequence
        {
            found.call = Call { count, ..work.call }.contrast(found.call);
        }
        outcome
    }
}

/// Both ends of a link decide this alike, from lengths that both know.
fn expose(prepared: &Prepared, parts: &Parts, context: &mut Context<'_>) -> Result<(), Stop> {
    let Prepared { plan, remote, place: (_, size), .. } = prepared;
    let Context { channel, workspace, tag, work } = context;
    let (width, longest) = (work.call.dtype.bytes(Form::Element), parts.longest());
    let count = |peer: Rank| match plan.shape.cut {
        Cut::Pairs => parts.input.part(peer).len().max(parts.output.part(peer).len()),
        _ => longest,
    };
    workspace.exposed.clear();
    workspace
        .exposed
        .extend(remote.iter().filter(|&&peer| count(peer) * width >= EXPOSED_BYTES_MIN));
    let span = |start: usize, count: usize| start..start + count * width;
    let input = span(work.buffers.input.addr(), parts.input.count(*size));
    // Only in an all-gather do the peers know where their data goes in our output.
    let output = match work.call.collective {
        Collective::AllGather => span(work.buffers.output.addr(), work.call.count),
        _ => 0..0,
    };
    // SAFETY: the buffers are ours until the channel has finished or is cancelled.
    unsafe { channel.expose(&workspace.exposed, tag, &CallMemory { input, output }) }
}
