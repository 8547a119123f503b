//! The ways to make a call: each checks it, finds its lane, and sees it through or starts it.

use std::sync::Arc;

use ringfold_transport::cuda;

use super::{Group, Request, State};
use crate::device::{Station, find_gpu};
use crate::execute::Work;
use crate::lane::Lane;
use crate::membership::{Cause, Strand};
use crate::{Call, Collective, Errand, Error, Rank, Result, Span};

/// The lane of a send or a receive, and the station of a call on device memory.
type Route = (Option<Arc<Lane>>, Option<Arc<Station>>);

impl Group {
    /// A call with no buffers.
    #[inline]
    pub fn barrier(&mut self) -> Result<()> {
        // SAFETY: there are no elements.
        unsafe { self.call(&Call::BARRIER, std::ptr::null(), std::ptr::null_mut()) }
    }

    /// Runs a collective on this thread. A broadcast passes its buffer twice.
    ///
    /// # Safety
    /// Unless they are null or overlap in part, which is refused, `input` can be read and `output`
    /// written for the call's elements, and nothing else uses `output` until this returns.
    #[inline(always)]
    pub unsafe fn call(&mut self, call: &Call, input: *const u8, output: *mut u8) -> Result<()> {
        let span = |data| Span { data, count: call.count };
        // SAFETY: the caller's promise.
        unsafe {
            match self.hasten(call.collective, call.dtype, span(input.cast_mut()), span(output)) {
                true => Ok(()),
                false => self.call_in_full(call, input, output),
            }
        }
    }

    #[inline(never)]
    unsafe fn call_in_full(
        &mut self,
        call: &Call,
        input: *const u8,
        output: *mut u8,
    ) -> Result<()> {
        if cuda::is_loaded() && call.count > 0 && is_on_device(input, output) {
            let span = |data| Span { data, count: call.count };
            let errand =
                Errand::new(call.collective, call.dtype, span(input.cast_mut()), span(output));
            // SAFETY: the caller's promise.
            return unsafe { self.run_in_full(&errand) };
        }
        let state = self.usable()?;
        let work = crate::errand::flat(call, input, output, state.circle.view.members.len());
        let work = work.map_err(|reason| self.refuse(reason))?;
        // SAFETY: the caller's promise. Only we submit tasks to the lane.
        unsafe { self.state.lane.call(&work) }.map_err(|error| self.state.break_with(error))
    }

    /// Runs any call on this thread.
    ///
    /// # Safety
    /// That of [`Self::call`], for each of the errand's spans.
    pub unsafe fn run(&mut self, errand: &Errand) -> Result<()> {
        let Errand { collective, dtype, input, output, .. } = *errand;
        // SAFETY: the caller's promise.
        unsafe {
            match errand.is_plain() && self.hasten(collective, dtype, input, output) {
                true => Ok(()),
                false => self.run_in_full(errand),
            }
        }
    }

    /// The same, without a try at the short cut.
    ///
    /// # Safety
    /// That of [`Self::run`].
    pub unsafe fn run_in_full(&mut self, errand: &Errand) -> Result<()> {
        self.usable()?;
        let work = errand.prepare(self.rank(), self.size());
        let work = match work {
            Ok(ref work) => work,
            Err(reason) => return Err(self.refuse(reason)),
        };
        let (pair, station) = self.route(errand, work)?;
        let lane = pair.as_ref().unwrap_or(&self.state.lane);
        // SAFETY: as in `call`.
        let outcome = unsafe {
            match station {
                None => lane.call(work),
                Some(station) => station
                    .start(Arc::clone(lane), work, errand.stream.unwrap_or_default())
                    .and_then(|request| request.wait()),
            }
        };
        outcome.map_err(|error| self.state.break_with(error))
    }

    /// Starts any call, which then goes on in the background.
    ///
    /// # Safety
    /// That of [`Self::run`], until the request has a result.
    pub unsafe fn start(&mut self, errand: &Errand) -> Result<Request> {
        self.usable()?;
        let work =
            errand.prepare(self.rank(), self.size()).map_err(|reason| self.refuse(reason))?;
        let (pair, station) = self.route(errand, &work)?;
        let lane = pair.unwrap_or_else(|| Arc::clone(&self.state.lane));
        // SAFETY: the caller's promise.
        let request = unsafe {
            match station {
                None => Request::start(lane, work),
                Some(station) => station.start(lane, &work, errand.stream.unwrap_or_default()),
            }
        };
        request.map_err(|error| self.state.break_with(error))
    }

    #[inline]
    fn route(&mut self, errand: &Errand, work: &Work) -> Result<Route> {
        let gpu = find_gpu(errand, work, self.rank(), &self.state.circle.era.terms.gpu);
        let gpu = gpu.map_err(|reason| self.refuse(reason))?;
        let pair = match errand.collective {
            Collective::Send(peer) => Some([self.rank(), peer]),
            Collective::Receive(peer) => Some([peer, self.rank()]),
            _ => None,
        };
        let State { circle, lane, .. } = &**self.state;
        let strand = |pair: [Rank; 2]| Strand::Messages(pair.map(|it| circle.view.members[it].id));
        let pair = pair.map(|pair| circle.lane(strand(pair), None).map(|(lane, _)| lane));
        let routed = pair.transpose().and_then(|pair| {
            let equip = |gpu| pair.as_ref().unwrap_or(lane).equip(gpu, circle);
            gpu.map(equip).transpose().map(|station| (pair, station))
        });
        routed.map_err(|error| self.state.break_with(error))
    }

    /// Fails the next call for a reason that a binding found, so that the peers are not left waiting.
    #[cold]
    pub fn refuse(&mut self, reason: String) -> Error {
        let state = match self.usable() {
            Ok(state) => state,
            Err(error) => return error,
        };
        state.lane.declare(Cause::Refused(reason.clone()));
        let error = Error::invalid(reason).blaming(state.circle.view.rank);
        state.break_with(error)
    }
}

#[cold]
pub(super) fn is_on_device(input: *const u8, output: *const u8) -> bool {
    cuda::is_device_only(output) || (input != output && cuda::is_device_only(input))
}
