//! The lanes of one epoch: what they share, and how they all end before the next.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringfold_transport::Channel;
use ringfold_transport::shm::{Peer, Pool};

use super::{Lane, Runner};
use crate::counters::Accounts;
use crate::device::Binding;
use crate::execute::Pace;
use crate::membership::{Cause, Intercom, LaneId, MemberId, Plea, Scope, View};
use crate::plan::{Forced, Tuning};
use crate::thread::lock;
use crate::trace::Trace;

/// For how long the end of an epoch waits for a GPU to get past the calls that have failed.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(5);

/// What all lanes of an epoch have in common.
pub(crate) struct Terms {
    /// The view of the whole group.
    pub(crate) world: Arc<View>,
    pub(crate) intercom: Intercom,
    pub(crate) accounts: Arc<Accounts>,
    pub(crate) trace: Option<Arc<Trace>>,
    pub(crate) runner: Arc<Runner>,
    pub(crate) gpu: Arc<Binding>,
    pub(crate) pace: Pace,
    pub(crate) forced: Forced,
    pub(crate) tuning: Tuning,
    pub(crate) timeout: Duration,
}

/// One member in one epoch.
pub(crate) struct Era {
    pub(crate) terms: Terms,
    pub(super) registry: Mutex<Registry>,
    /// Held while lanes that have left the registry still have their channels.
    closing: Mutex<()>,
}

/// The lanes that are open, and the shared memory that more would use.
#[derive(Default)]
pub(super) struct Registry {
    pub(super) pool: Option<Arc<Pool>>,
    pub(super) peers: BTreeMap<MemberId, Arc<Peer>>,
    pub(super) lanes: BTreeMap<LaneId, Arc<Lane>>,
    /// Why no more lanes can open.
    pub(super) ended: Option<Cause>,
}

impl Era {
    pub(crate) fn new(terms: Terms) -> Arc<Self> {
        Arc::new(Self { terms, registry: Mutex::default(), closing: Mutex::default() })
    }

    /// Ends these lanes, and tells their other members how far we got.
    pub(crate) fn close(&self, scope: Scope) {
        let _closing = lock(&self.closing);
        let mut registry = lock(&self.registry);
        if registry.ended.is_some() {
            return;
        }
        let closed: Vec<_> =
            registry.lanes.values().filter(|it| scope.covers(it.id)).cloned().collect();
        registry.lanes.retain(|&id, _| !scope.covers(id));
        drop(registry);
        // First, so that a peer that works on our buffers hears that it must let go.
        self.terms.intercom.post(Plea::Close(scope));
        for lane in closed {
            lane.halt(Cause::Closed);
            drop(lock(&lane.crew).driver.links.take());
        }
    }

    pub(crate) fn has_side_lanes(&self) -> bool {
        lock(&self.registry).lanes.len() > 1
    }

    /// Fails all that is in flight or comes later. The links stay open, so no peer takes this for a loss.
    pub(crate) fn halt(&self, cause: &Cause) {
        let mut registry = lock(&self.registry);
        registry.ended = Some(cause.clone());
        let lanes: Vec<_> = registry.lanes.values().cloned().collect();
        drop(registry);
        lanes.iter().for_each(|lane| lane.halt(cause.clone()));
    }

    /// After `halt`: closes every channel but that of the whole group, which it returns.
    pub(crate) fn dismantle(&self) -> Option<Channel> {
        let _closing = lock(&self.closing);
        let mut registry = lock(&self.registry);
        let empty = Registry { ended: registry.ended.clone(), ..Registry::default() };
        let Registry { lanes, .. } = std::mem::replace(&mut *registry, empty);
        drop(registry);
        let deadline = Instant::now() + DRAIN_TIMEOUT;
        for lane in lanes.values() {
            lane.drain(deadline.saturating_duration_since(Instant::now()));
        }
        let channels = lanes.into_values().filter_map(|lane| {
            let links = lock(&lane.crew).driver.links.take()?;
            (lane.id == LaneId::WORLD).then_some(links.executor.channel)
        });
        channels.fold(None, |_, world| Some(world))
    }
}
