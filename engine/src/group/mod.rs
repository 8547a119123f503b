//! A rank's side of a group: it checks a call, numbers it and sees it through.
//!
//! | What | Where |
//! |---|---|
//! | Calls | Here, in `haste` if they are small, and in `request` if they run in the background |
//! | Membership | `change` has the verbs, `views` the moves between views, `state` what follows them |
//! | Agreeing on a few numbers | `vote`, and with it `tree` and `subgroup` |
//! | For other threads | `seat`, `counters`, and the peer store in `shelf` |
//! | Thresholds | `tuning` |

#![allow(unsafe_code)]

mod change;
mod counters;
mod haste;
mod place;
mod request;
mod seat;
mod shelf;
mod state;
mod subgroup;
mod tree;
mod tuning;
mod views;
mod vote;

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use ringfold_transport::cuda::{self, Device, Memory};
use ringfold_transport::fork::Generation;

pub use self::change::Change;
pub use self::counters::Gauge;
pub use self::place::Place;
pub use self::request::Request;
pub(crate) use self::seat::Seat;
pub use self::state::Part;
use crate::device::{Station, find_gpu};
use crate::execute::Work;
use crate::fusion::{GradientSet, SetOptions, TensorSpec};
use crate::lane::{Circle, Lane};
use crate::membership::{Alarm, Cause, Lodging, Path, Paths, Scope, Strand, Tenure, View};
use crate::settings::Settings;
use crate::store::Server;
use crate::{Call, Collective, Errand, Error, ErrorKind, Rank, Result, Span};

/// The whole group or a subgroup. Dropping it leaves that. In a forked child it is inert.
pub struct Group {
    generation: Generation,
    /// A child must not drop this: its threads and mappings are not there.
    state: ManuallyDrop<Box<State>>,
}

struct State {
    circle: Arc<Circle>,
    /// That of its collectives.
    lane: Arc<Lane>,
    seat: Arc<Seat>,
    host_ranks: Vec<Rank>,
    paths: Paths,
    /// By their ranks' digest, how many subgroups have been made in this epoch.
    offspring: HashMap<u64, u64>,
    /// The error that broke the group.
    broken: Option<Error>,
    /// Whether this rank's model is the job's: it is a founder, or has had a `sync_state`.
    holds_state: bool,
    settings: Arc<Settings>,
    /// A subgroup has none, nor has a group of one with no coordinator, or a rank that is out.
    tenure: Option<Tenure>,
    lodging: Option<Lodging>,
    server: Option<Server>,
}

/// The lane of a send or a receive, and the station of a call on device memory.
type Route = (Option<Arc<Lane>>, Option<Arc<Station>>);

impl Group {
    /// Our rank.
    #[inline]
    pub fn rank(&self) -> Rank {
        self.view().rank
    }

    /// The number of ranks.
    #[inline]
    pub fn size(&self) -> usize {
        self.view().members.len()
    }

    /// Our place among the ranks of our host.
    pub fn local_rank(&self) -> usize {
        self.state.host_ranks.partition_point(|&rank| rank < self.rank())
    }

    /// The number of ranks on our host, whether or not they use its shared memory.
    pub fn local_size(&self) -> usize {
        self.state.host_ranks.len()
    }

    /// The number of the current view.
    pub fn epoch(&self) -> u64 {
        self.view().epoch
    }

    /// What carries data to another rank.
    pub fn path(&self, peer: Rank) -> Option<Path> {
        let is_in = self.state.tenure.is_some() || self.state.is_subgroup();
        (is_in && peer != self.rank() && peer < self.size())
            .then(|| self.state.paths.get(self.view(), peer))
    }

    #[inline]
    fn view(&self) -> &View {
        &self.state.circle.view
    }

    /// Lets another thread end this group's calls.
    pub fn abort_handle(&self) -> AbortHandle {
        AbortHandle { generation: self.generation, alarm: Arc::clone(&self.state.lane.alarm) }
    }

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

    /// This rank's GPU. The first one that it uses or names stays that for good.
    pub fn gpu(&self, ordinal: Option<usize>) -> Result<Device> {
        self.check_process()?;
        self.state.circle.era.terms.gpu.choose(ordinal).map(|gpu| gpu.device)
    }

    /// Zeroes on that GPU.
    pub fn allocate(&self, bytes: usize, ordinal: Option<usize>) -> Result<Memory> {
        crate::device::allocate(self.gpu(ordinal)?, bytes)
    }

    /// How its collectives on device memory travel, once it has made one in this epoch.
    pub fn device_path(&self) -> Option<&'static str> {
        self.state.lane.station.get()?.path()
    }

    /// Registers tensors whose gradients are reduced together. No other rank takes part.
    pub fn gradient_set(
        &mut self,
        tensors: Vec<TensorSpec>,
        options: SetOptions,
    ) -> Result<GradientSet> {
        self.check_process()?;
        let binding = &self.state.circle.era.terms.gpu;
        let gpu = options.is_on_device.then(|| binding.choose(None)).transpose()?;
        GradientSet::new(&self.state.seat, tensors, options, gpu)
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

    #[inline(always)]
    fn usable(&mut self) -> Result<&mut State> {
        self.check_process()?;
        match &self.state.broken {
            None => Ok(&mut self.state),
            Some(error) if error.kind() == ErrorKind::Detached => Err(error.clone()),
            Some(error) => Err(error.clone().prefixed("an earlier call broke the group: ")),
        }
    }

    #[inline]
    fn check_process(&self) -> Result<()> {
        check_process(self.generation)
    }
}

#[cold]
fn is_on_device(input: *const u8, output: *const u8) -> bool {
    cuda::is_device_only(output) || (input != output && cuda::is_device_only(input))
}

#[inline]
pub(crate) fn check_process(generation: Generation) -> Result<()> {
    let forked = "this group belongs to the process that this one was forked from";
    generation.is_current().then_some(()).ok_or_else(|| Error::invalid(forked))
}

impl State {
    fn is_subgroup(&self) -> bool {
        self.circle.id != 0
    }

    #[cold]
    fn break_with(&mut self, error: Error) -> Error {
        tracing::info!("rank {}: {error}", self.circle.view.rank);
        if error.is_final() {
            // The others keep memory away from us until we have let go of it.
            self.leave(if error.kind() == ErrorKind::Detached {
                &Cause::Detached
            } else {
                &Cause::Evicted
            });
        }
        self.broken.insert(error).clone()
    }

    fn leave(&mut self, cause: &Cause) {
        let era = &self.circle.era;
        if self.is_subgroup() {
            return era.close(Scope::Group(self.circle.id));
        }
        // The goodbye comes first, so that the peers do not take the closing links for a crash.
        self.tenure = None;
        era.halt(cause);
        drop(era.dismantle());
        era.terms.runner.stop();
        era.terms.trace.iter().for_each(|trace| trace.close());
        self.lodging = None;
    }
}

impl Drop for State {
    fn drop(&mut self) {
        if self.broken.is_none() {
            self.circle.flush_sends();
        }
        self.leave(&Cause::Closed);
        self.circle.era.terms.gpu.sweep();
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if self.generation.is_current() {
            // SAFETY: not used again.
            unsafe { ManuallyDrop::drop(&mut self.state) }
        }
    }
}

/// Ends a group's calls from another thread.
#[derive(Clone)]
pub struct AbortHandle {
    generation: Generation,
    alarm: Arc<Alarm>,
}

impl AbortHandle {
    /// Fails the call in progress and every later one, on all ranks, until they `recover`. It never
    /// blocks.
    pub fn abort(&self) {
        if self.generation.is_current() {
            self.alarm.abort();
        }
    }
}

impl std::fmt::Debug for AbortHandle {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("AbortHandle").finish_non_exhaustive()
    }
}
