//! The way into the short cut, which small blocking calls in one host try first.

use ringfold_transport::cuda;

use super::Group;
use super::calls::is_on_device;
use crate::execute::Brief;
use crate::reduce::DType;
use crate::{Collective, Span};

impl Group {
    /// Returns true if it has made a call that has no options. If not, it may have begun it, and
    /// [`Self::run_in_full`] must follow with the same call.
    ///
    /// # Safety
    /// That of [`Self::run`].
    #[inline(always)]
    pub unsafe fn hasten(
        &mut self,
        collective: Collective,
        dtype: DType,
        input: Span,
        output: Span,
    ) -> bool {
        use Collective::*;
        // Each closure has a type of its own, and so a copy of the path with only its own branches.
        // SAFETY: the caller's promise.
        unsafe {
            match collective {
                Barrier => self.dash(|| Barrier, dtype, input, output),
                Allreduce(op) => self.dash(move || Allreduce(op), dtype, input, output),
                Vote(motion) => self.dash(move || Vote(motion), dtype, input, output),
                Broadcast(root) => self.dash(move || Broadcast(root), dtype, input, output),
                ReduceScatter(op) => self.dash(move || ReduceScatter(op), dtype, input, output),
                AllGather => self.dash(|| AllGather, dtype, input, output),
                AllToAll => self.dash(|| AllToAll, dtype, input, output),
                _ => false,
            }
        }
    }

    #[inline(never)]
    unsafe fn dash(
        &mut self,
        collective: impl FnOnce() -> Collective,
        dtype: DType,
        input: Span,
        output: Span,
    ) -> bool {
        if !self.generation.is_current() || self.state.broken.is_some() {
            return false;
        }
        let place = (self.rank(), self.size());
        let Some(brief) = Brief::new(collective(), dtype, [input, output], place) else {
            return false;
        };
        if brief.count > 0
            && cuda::is_loaded()
            && is_on_device(brief.buffers.input, brief.buffers.output)
        {
            return false;
        }
        // SAFETY: the caller's promise. Only we submit tasks to the lane.
        unsafe { self.state.lane.hasten(&brief) }
    }
}
