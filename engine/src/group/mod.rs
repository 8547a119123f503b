//! A rank's side of a group. This file has what it holds, and how it breaks and ends.
//!
//! | What | Where |
//! |---|---|
//! | Calls | `calls`, `haste` for small ones, `request` in the background, `abort` |
//! | Membership | `change` has the verbs, `views` the moves between views, `state` what follows them |
//! | Agreeing on a few numbers | `vote`, and with it `tree` and `subgroup` |
//! | For other threads | `seat`, `place`, `counters`, `peer_store` |
//! | Thresholds | `tuning` |

#![allow(unsafe_code)]

mod abort;
mod calls;
mod change;
mod counters;
mod haste;
mod peer_store;
mod place;
mod request;
mod seat;
mod state;
mod subgroup;
mod tree;
mod tuning;
mod views;
mod vote;

use std::collections::HashMap;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use ringfold_transport::cuda::{Device, Memory};
use ringfold_transport::fork::Generation;

pub use self::abort::AbortHandle;
pub use self::change::Change;
pub use self::counters::Gauge;
pub use self::place::Place;
pub use self::request::Request;
pub(crate) use self::seat::Seat;
pub use self::state::Part;
use crate::fusion::{GradientSet, SetOptions, TensorSpec};
use crate::lane::{Circle, Lane};
use crate::membership::{Cause, Lodging, Path, Paths, Scope, Tenure, View};
use crate::settings::Settings;
use crate::store::Server;
use crate::{Error, ErrorKind, Rank, Result};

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
