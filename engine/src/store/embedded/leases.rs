//! Finds the clients that have fallen silent. Time in which the server did not run is not counted.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ringfold_transport::control::ConnectionId;

use super::BEATS_PER_LEASE;

/// A client that asks for less would only keep the server busy.
const BEAT_MIN: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Leases {
    /// How much more silence each is allowed.
    left: HashMap<ConnectionId, Duration>,
    /// The interval between sweeps, and when the next is due.
    sweep: Option<(Duration, Instant)>,
}

impl Leases {
    pub(super) fn renew(&mut self, client: ConnectionId, lease: Duration, now: Instant) {
        let beat = (lease / BEATS_PER_LEASE).clamp(BEAT_MIN, Duration::from_secs(60));
        if self.sweep.is_none_or(|(interval, _)| beat < interval) {
            self.sweep = Some((beat, now + beat));
        }
        self.left.insert(client, lease);
    }

    pub(super) fn end(&mut self, client: ConnectionId) {
        self.left.remove(&client);
    }

    pub(super) fn next_sweep(&self) -> Option<Instant> {
        self.sweep.map(|(_, due)| due)
    }

    pub(super) fn expired(&mut self, now: Instant) -> Vec<ConnectionId> {
        let Some((interval, _)) = self.sweep.filter(|&(_, due)| now >= due) else {
            return Vec::new();
        };
        self.sweep = (!self.left.is_empty()).then_some((interval, now + interval));
        let spent = self
            .left
            .extract_if(|_, left| std::mem::replace(left, left.saturating_sub(interval)).is_zero());
        spent.map(|(client, _)| client).collect()
    }
}
